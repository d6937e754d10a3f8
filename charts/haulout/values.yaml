image:
  # A placeholder. Build the Containerfile, push it, and name it here.
  repository: localhost/haulout
  # The chart's appVersion if empty.
  tag: ""
  # Wins over the tag.
  digest: ""
  pullPolicy: IfNotPresent
  # Names of Secrets for pulling Haulout's own image. A pool's image has `pullSecretRef`.
  pullSecrets: []

crds:
  # They are upgraded with the chart, and kept when it is uninstalled.
  enabled: true

controller:
  # False leaves out the agents, roles and CRDs too, for a release that is only a relay or a gate.
  enabled: true
  replicas: 2
  # The most slots that all pools may hold together: a number, or a percentage of the managed nodes.
  # If empty, the largest pool's budget or 25% of the managed nodes, whichever is more.
  maxUnavailable: ""
  # Keep a HostPool in step with each BootcNodePool.
  adoptBootcPools: false
  # How long NodeHealthChecks stay paused after an upgrade, and at most.
  nhcSettleSeconds: 300
  nhcMaxPauseSeconds: 14400
  # Where the medik8s operators keep their node Leases: their LEASE_NAMESPACE.
  nodeLeaseNamespace: medik8s-leases
  # The leader's own Lease.
  lease:
    # How long a standby waits for a silent leader.
    seconds: 15
    # How long a leader acts on one renewal: at most 80% of `seconds`. The API server must answer in half of it.
    deadlineSeconds: 10
    # How often the leader renews: at most a third of `deadlineSeconds`.
    renewSeconds: 2
  # A controller that is stuck for this long gives up the Lease, and is restarted.
  hangSeconds: 600
  # The only addresses that HealthGates may query, such as http://prometheus.monitoring:9090.
  prometheusURLs: []
  # A ConfigMap whose key ca.crt holds certificates to trust for registries.
  registryCAConfigMap: ""
  # Where tags are looked up instead, such as {quay.io/team: mirror.example:5000/team}.
  registryMirrors: {}
  # Registries and mirrors to reach without TLS, as HOST or HOST:PORT.
  plainHTTPRegistries: []
  # Send a pull secret's login to those too, unencrypted.
  plainHTTPLogins: false
  env: []
  podLabels: {}
  priorityClassName: system-cluster-critical
  nodeSelector:
    kubernetes.io/os: linux
  tolerations:
    - key: node-role.kubernetes.io/control-plane
      operator: Exists
      effect: NoSchedule
  resources:
    requests:
      cpu: 50m
      memory: 160Mi
    limits:
      memory: 512Mi

agent:
  # One DaemonSet each. It runs only on the nodes of pools with that driver.
  drivers: [bootc, bottlerocket, packages]
  priorityClassName: system-node-critical
  resources:
    requests:
      cpu: 10m
      memory: 64Mi
    limits:
      memory: 256Mi

relay:
  # In a management cluster: one release for each hosted cluster.
  enabled: false
  # NAMESPACE/NAME of the HostedCluster.
  hostedCluster: ""
  # A Secret whose key kubeconfig reaches the tenant.
  kubeconfigSecret: ""
  # Haulout's namespace in the tenant.
  tenantNamespace: haulout-system
  # In a tenant: the service account haulout-relay, to make that kubeconfig from.
  tenantAccount: false
  resources:
    requests:
      cpu: 10m
      memory: 96Mi
    limits:
      memory: 256Mi

upgradeGate:
  # In a management cluster, once: refuse a new release for a HostedCluster or NodePool that is not upgrade-ready.
  enabled: false

notifications:
  # A Secret whose key urls holds Apprise URLs, one a line. Nothing is sent if this is empty.
  secret: ""
  # What each title calls this cluster.
  clusterName: ""

monitoring:
  # These two need the Prometheus operator.
  podMonitor: false
  alerts: false
  # A ConfigMap for Grafana's sidecar.
  dashboard: false
  # For all three, to match your Prometheus's selectors.
  labels: {}
  # Where docs/ is served. The alerts link to monitoring.md there.
  # If empty, each links to itself in your Prometheus, where its description is the runbook.
  docsURL: ""
