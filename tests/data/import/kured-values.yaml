configuration:
  alertFilterRegexp: ^(Watchdog|InfoInhibitor)$
  alertFiringOnly: true
  blockingPodSelector:
    - runtime=long,tier notin (dev, test)
  concurrency: 2
  drainTimeout: 45m
  forceReboot: true
  prometheusUrl: http://prometheus.monitoring:9090
  rebootDays: [sa, su]
  rebootSentinel: /var/lib/patching/please-reboot
  startTime: 01:30
  endTime: 5am
extraArgs:
  time-zone: Europe/Berlin
extraEnvVars:
  - name: KURED_LOCK_RELEASE_DELAY
    value: 10m
nodeSelector:
  pool: general
resources:
  limits: {memory: 64Mi}
