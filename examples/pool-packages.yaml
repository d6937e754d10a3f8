# Debian, Ubuntu, RHEL or SUSE hosts, whose own tools install updates. Those that ask for a reboot get one.
apiVersion: haulout.dev/v1alpha1
kind: HostPool
metadata:
  name: debian
spec:
  nodeSelector:
    matchLabels:
      pool: debian
  packages: {}
  rollout:
    windows:
      - start: "02:00"
        end: "05:00"
