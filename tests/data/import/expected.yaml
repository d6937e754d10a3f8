# From BootcNodePool/workers and NodeHealthCheck/worker-health
# WARNING: Haulout reads pull secrets only from its own namespace. Copy Secret bootc-operator/os-pull to haulout-system/os-pull, and keep the copy current.
# WARNING: NodeHealthCheck/worker-health: fencing can come later than under NodeHealthCheck. Nodes are fenced disruption.maxUnavailable at a time (1 by default), and the next waits until a fence succeeds or its step times out. A node that is reachable is first drained for up to 120 seconds
apiVersion: haulout.dev/v1alpha1
kind: HostPool
metadata:
  name: workers
spec:
  nodeSelector:
    matchLabels:
      node-role.kubernetes.io/worker: ''
  bootc:
    image: registry.example/os:stable
    pullSecretRef:
      name: os-pull
  disruption:
    maxUnavailable: 25%
    rebootPolicy: AllowSoftReboot
    drain:
      timeoutSeconds: 900
  deletion:
    thresholdPercent: 75
  health:
    unhealthyConditions:
    - type: Ready
      status: 'False'
      forSeconds: 150
    maxUnhealthy: 2
    repairs:
    - action: Template
      timeoutSeconds: 300
      templateRef:
        apiVersion: fence.example/v1
        kind: WatchdogTemplate
        namespace: fence
        name: watchdog
    - action: Template
      timeoutSeconds: 3600
      templateRef:
        apiVersion: fence.example/v1
        kind: PowerTemplate
        namespace: fence
        name: power-cycle
---
# From Brupop's Helm values
# WARNING: these values do not describe a rollout, and are not carried over: namespace
apiVersion: haulout.dev/v1alpha1
kind: HostPool
metadata:
  name: bottlerocket
spec:
  nodeSelector:
    matchLabels:
      bottlerocket.aws/updater-interface-version: 2.0.0
  bottlerocket:
    version: latest
  disruption:
    maxUnavailable: 3
    drain:
      loadBalancerWaitSeconds: 45
  rollout:
    windows:
    - start: 01:00
      end: 05:00
      days:
      - Sat
      - Sun
      timeZone: UTC
---
# From MachineDrainRule/keep-gpu-jobs in namespace blue
# WARNING: Machine and Cluster labels are not Node labels, so spec.machines is not carried over: [{"selector":{"matchLabels":{"cluster.x-k8s.io/deployment-name":"gpu"}}}]. Until you rewrite spec.nodes or label nodes drain-rule.haulout.dev/keep-gpu-jobs=true, the rule matches no node, and its pods fall to later rules or are evicted
apiVersion: haulout.dev/v1alpha1
kind: DrainRule
metadata:
  name: keep-gpu-jobs
spec:
  drain:
    behavior: WaitCompleted
  nodes:
  - selector:
      matchLabels:
        drain-rule.haulout.dev/keep-gpu-jobs: 'true'
---
# From MachineDrainRule/storage-last in namespace blue
apiVersion: haulout.dev/v1alpha1
kind: DrainRule
metadata:
  name: storage-last
spec:
  drain:
    behavior: Drain
    order: 100
  pods:
  - selector:
      matchLabels:
        app: storage
        tier: '1e3'
