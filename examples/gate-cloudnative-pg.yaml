# The next host waits until every PostgreSQL cluster has all its instances, and none is changing its primary.
apiVersion: haulout.dev/v1alpha1
kind: HealthGate
metadata:
  name: cloudnative-pg
spec:
  resource:
    apiVersion: postgresql.cnpg.io/v1
    kind: Cluster
    # Leave hibernated clusters out with a label of your own: they have no ready instance.
    selector: {}
    # The operator omits readyInstances when it is 0.
    expression: >-
      has(object.status.readyInstances) && object.status.readyInstances >= object.spec.instances
      && object.status.currentPrimary == object.status.targetPrimary
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: haulout-gate-cloudnative-pg
  labels:
    haulout.dev/aggregate-to-gates: "true"
rules:
  - apiGroups: [postgresql.cnpg.io]
    resources: [clusters]
    verbs: [get, list, watch]
