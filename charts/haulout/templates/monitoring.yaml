{{- $labels := merge (include "haulout.labels" (list . "monitoring") | fromYaml) .Values.monitoring.labels }}
{{- if .Values.monitoring.podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: haulout
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- toYaml $labels | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "haulout.selector" "controller" | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
{{- end }}
{{- if .Values.monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: haulout
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- toYaml $labels | nindent 4 }}
spec:
  {{- $alerts := .Files.Get "files/alerts.yaml" | fromYaml }}
  {{- with $docs := trimSuffix "/" .Values.monitoring.docsURL }}
  {{- range (first $alerts.groups).rules }}
  {{- $_ := set .annotations "runbook_url" (print $docs "/monitoring.md#" (lower .alert)) }}
  {{- end }}
  {{- end }}
  {{- toYaml $alerts | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: haulout-dashboard
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- merge $labels (dict "grafana_dashboard" "1") | toYaml | nindent 4 }}
data:
  {{- (.Files.Glob "files/dashboard.json").AsConfig | nindent 2 }}
{{- end }}
