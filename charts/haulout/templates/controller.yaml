{{- if .Values.controller.enabled }}
{{- $values := .Values.controller }}
{{- $notifications := .Values.notifications | default dict }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: haulout-controller
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "haulout.labels" (list . "controller") | nindent 4 }}
spec:
  replicas: {{ $values.replicas }}
  selector:
    matchLabels:
      {{- include "haulout.selector" "controller" | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "haulout.labels" (list . "controller") | nindent 8 }}
        {{- with $values.podLabels }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      serviceAccountName: haulout-controller
      priorityClassName: {{ quote $values.priorityClassName }}
      {{- include "haulout.pullSecrets" . | nindent 6 }}
      nodeSelector:
        {{- toYaml $values.nodeSelector | nindent 8 }}
      tolerations:
        {{- toYaml $values.tolerations | nindent 8 }}
      # Not required: an evicted replica must be able to join the other when only that node is left.
      affinity:
        podAntiAffinity:
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: kubernetes.io/hostname
                labelSelector:
                  matchLabels:
                    {{- include "haulout.selector" "controller" | nindent 20 }}
      containers:
        - name: controller
          {{- include "haulout.image" . | nindent 10 }}
          args:
            - controller
            - --namespace={{ .Release.Namespace }}
            - --metrics-address=:8080
            - --nhc-settle-seconds={{ int $values.nhcSettleSeconds }}
            - --nhc-max-pause-seconds={{ int $values.nhcMaxPauseSeconds }}
            {{- with $values.nodeLeaseNamespace }}
            - --node-lease-namespace={{ . }}
            {{- end }}
            {{- with $values.lease }}
            {{- if gt (mul 5 .deadlineSeconds) (mul 4 .seconds) }}
            {{- fail "controller.lease.deadlineSeconds is more than 80% of controller.lease.seconds" }}
            {{- end }}
            {{- if gt (mul 3 .renewSeconds) (int64 .deadlineSeconds) }}
            {{- fail "controller.lease.renewSeconds is more than a third of controller.lease.deadlineSeconds" }}
            {{- end }}
            - --lease-seconds={{ int .seconds }}
            - --lease-deadline-seconds={{ int .deadlineSeconds }}
            - --lease-renew-seconds={{ int .renewSeconds }}
            {{- end }}
            {{- with $values.hangSeconds }}
            - --hang-seconds={{ int . }}
            {{- end }}
            {{- with $values.maxUnavailable }}
            - --max-unavailable={{ . }}
            {{- end }}
            {{- if $values.adoptBootcPools }}
            - --adopt-bootc-pools
            {{- end }}
            {{- range $values.prometheusURLs }}
            - {{ printf "--prometheus-url=%s" . | quote }}
            {{- end }}
            {{- if $values.registryCAConfigMap }}
            - --registry-ca-file=/etc/haulout/registry/ca.crt
            {{- end }}
            {{- range $source, $mirror := $values.registryMirrors }}
            - {{ printf "--registry-mirror=%s=%s" $source $mirror | quote }}
            {{- end }}
            {{- range $values.plainHTTPRegistries }}
            - {{ printf "--plain-http-registry=%s" . | quote }}
            {{- end }}
            {{- if $values.plainHTTPLogins }}
            {{- if not $values.plainHTTPRegistries }}
            {{- fail "controller.plainHTTPLogins needs controller.plainHTTPRegistries" }}
            {{- end }}
            - --plain-http-logins
            {{- end }}
            {{- if $notifications.secret }}
            - --notification-urls-file=/etc/haulout/notifications/urls
            {{- with $notifications.clusterName }}
            - {{ printf "--cluster-name=%s" . | quote }}
            {{- end }}
            {{- end }}
          {{- with $values.env }}
          env:
            {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - name: metrics
              containerPort: 8080
          # A start on a busy node can take most of the minute that the liveness probe allows.
          startupProbe:
            httpGet:
              path: /healthz
              port: metrics
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet:
              path: /healthz
              port: metrics
            timeoutSeconds: 10
            failureThreshold: 6
          readinessProbe:
            httpGet:
              path: /readyz
              port: metrics
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            {{- toYaml $values.resources | nindent 12 }}
          {{- include "haulout.restricted" . | nindent 10 }}
          terminationMessagePolicy: FallbackToLogsOnError
      {{- if or $values.registryCAConfigMap $notifications.secret }}
          volumeMounts:
            {{- if $values.registryCAConfigMap }}
            - name: registry-ca
              mountPath: /etc/haulout/registry
              readOnly: true
            {{- end }}
            {{- if $notifications.secret }}
            - name: notifications
              mountPath: /etc/haulout/notifications
              readOnly: true
            {{- end }}
      volumes:
        {{- with $values.registryCAConfigMap }}
        - name: registry-ca
          configMap:
            name: {{ quote . }}
        {{- end }}
        {{- with $notifications.secret }}
        - name: notifications
          secret:
            secretName: {{ quote . }}
            # A missing Secret must not keep the controller from starting.
            optional: true
        {{- end }}
      {{- end }}
---
# One replica leaves at a time, so the other is there to finish the drain.
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: haulout-controller
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "haulout.labels" (list . "controller") | nindent 4 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "haulout.selector" "controller" | nindent 6 }}
{{- end }}
