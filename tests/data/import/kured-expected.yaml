# From DaemonSet/kured in namespace ops
# WARNING: kured left a node alone while such a pod ran. Haulout prefers other hosts, but then cordons the node, evicts its other pods, and waits in its slot until these have ended. It does not wait for DaemonSet or static pods, and a DrainRule with an earlier name wins
apiVersion: haulout.dev/v1alpha1
kind: DrainRule
metadata:
  name: kured-blocking
spec:
  drain:
    behavior: WaitCompleted
  nodes:
  - selector:
      matchLabels:
        kubernetes.io/os: linux
        pool: general
  pods:
  - selector:
      matchLabels:
        runtime: long
      matchExpressions:
      - key: tier
        operator: NotIn
        values:
        - dev
        - test
---
# From DaemonSet/kured in namespace ops
# WARNING: add http://prometheus.monitoring:9090 to the chart value controller.prometheusURLs. Until then, and while Prometheus has no data, the gate holds every reboot. Haulout's own alerts are left out, or they would hold it for ever
apiVersion: haulout.dev/v1alpha1
kind: HealthGate
metadata:
  name: kured-alerts
spec:
  poolSelector:
    matchLabels:
      import.haulout.dev/pool: kured
  prometheus:
    url: http://prometheus.monitoring:9090
    query: ALERTS{alertname!~"Haulout.*", alertname!~"(?s:.*)(?:^(Watchdog|InfoInhibitor)$)(?s:.*)", alertstate="firing"}
---
# From DaemonSet/kured in namespace ops
# WARNING: taints do not keep Haulout off a node. If one kept kured off some nodes, leave them out of nodeSelector, or label them haulout.dev/skip=true
# WARNING: as with kured, a pod with no controller is destroyed (unmanagedPods: Evict), and a node that someone has cordoned is rebooted (cordonedNodes: Proceed). Haulout's default for both is Wait
# WARNING: --force-reboot became onTimeout: DeletePods, which deletes pods past their PodDisruptionBudgets, but still reboots only when they are gone
# WARNING: kured looked at its window only before it began on a node. Haulout gives a host back if the window closes during its drain, so make sure that a drain fits
apiVersion: haulout.dev/v1alpha1
kind: HostPool
metadata:
  name: kured
  labels:
    import.haulout.dev/pool: kured
spec:
  nodeSelector:
    matchLabels:
      kubernetes.io/os: linux
      pool: general
  packages:
    sentinel:
      path: /var/lib/patching/please-reboot
  disruption:
    maxUnavailable: 2
    cordonedNodes: Proceed
    minReadySeconds: 600
    drain:
      timeoutSeconds: 2700
      unmanagedPods: Evict
      onTimeout: DeletePods
  rollout:
    windows:
    - days:
      - Sat
      - Sun
      start: 01:30
      end: 05:00
      timeZone: Europe/Berlin
