# Each of these pods is evicted only once its replacement is available on another node.
# Select only Deployments that may run two copies at once.
apiVersion: haulout.dev/v1alpha1
kind: DrainRule
metadata:
  name: surge-frontends
spec:
  drain:
    behavior: Surge
  pods:
    - selector:
        matchLabels:
          tier: frontend
