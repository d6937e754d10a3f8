# The next host waits until Ceph is healthy again. Do not set noout for the whole cluster: that is HEALTH_WARN.
apiVersion: haulout.dev/v1alpha1
kind: HealthGate
metadata:
  name: rook-ceph
spec:
  resource:
    apiVersion: ceph.rook.io/v1
    kind: CephCluster
    namespace: rook-ceph
    selector: {}
    expression: object.status.ceph.health == 'HEALTH_OK'
  # Rook refreshes this status every 60 seconds, so a shorter time could end on an OK from before the reboot.
  passingSeconds: 150
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: haulout-gate-rook-ceph
  labels:
    haulout.dev/aggregate-to-gates: "true"
rules:
  - apiGroups: [ceph.rook.io]
    resources: [cephclusters]
    verbs: [get, list, watch]
