"""kured's DaemonSet or Helm values as a `packages` pool, with its rules, gate and notifications."""
