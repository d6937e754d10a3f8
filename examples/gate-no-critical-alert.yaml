# No host starts while a critical alert is firing. Add this URL to the chart's controller.prometheusURLs.
apiVersion: haulout.dev/v1alpha1
kind: HealthGate
metadata:
  name: no-critical-alert
spec:
  prometheus:
    url: http://prometheus.monitoring:9090
    # Haulout's own alerts are left out, or a halted rollout would hold its own rollback.
    query: ALERTS{severity="critical", alertstate="firing", alertname!~"Haulout.*"}
  passingSeconds: 120
