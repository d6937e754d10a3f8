# The next host waits until no Longhorn volume is missing a replica.
apiVersion: haulout.dev/v1alpha1
kind: HealthGate
metadata:
  name: longhorn
spec:
  resource:
    apiVersion: longhorn.io/v1beta2
    kind: Volume
    namespace: longhorn-system
    selector: {}
    # The robustness of a volume that is not attached is "unknown".
    expression: object.status.state != 'attached' || object.status.robustness == 'healthy'
  passingSeconds: 60
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: haulout-gate-longhorn
  labels:
    haulout.dev/aggregate-to-gates: "true"
rules:
  - apiGroups: [longhorn.io]
    resources: [volumes]
    verbs: [get, list, watch]
