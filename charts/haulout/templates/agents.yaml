{{- if .Values.controller.enabled }}
{{- range $driver := .Values.agent.drivers }}
{{- $component := print "agent-" $driver }}
{{- $entersHost := ne $driver "bottlerocket" }}
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: haulout-{{ $component }}
  namespace: {{ quote $.Release.Namespace }}
  labels:
    {{- include "haulout.labels" (list $ $component) | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "haulout.selector" $component | nindent 6 }}
  updateStrategy:
    rollingUpdate:
      maxUnavailable: 25%
  template:
    metadata:
      labels:
        {{- include "haulout.labels" (list $ $component) | nindent 8 }}
    spec:
      serviceAccountName: haulout-agent
      priorityClassName: {{ quote $.Values.agent.priorityClassName }}
      {{- include "haulout.pullSecrets" $ | nindent 6 }}
      nodeSelector:
        haulout.dev/managed: {{ $driver }}
      tolerations:
        - operator: Exists
      {{- if $entersHost }}
      hostPID: true
      # bootc needs the host's resolver and routes, and an image or a kernel that breaks the pod network
      # must not silence the agent. It opens no port.
      hostNetwork: true
      {{- end }}
      containers:
        - name: agent
          {{- include "haulout.image" $ | nindent 10 }}
          args:
            - agent
            - --driver={{ $driver }}
            - --namespace={{ $.Release.Namespace }}
            - --node-name=$(NODE_NAME)
            - --host-root=/host
            {{- if $entersHost }}
            - --enter-host
            {{- end }}
          env:
            - name: NODE_NAME
              valueFrom:
                fieldRef:
                  fieldPath: spec.nodeName
          resources:
            {{- toYaml $.Values.agent.resources | nindent 12 }}
          terminationMessagePolicy: FallbackToLogsOnError
          securityContext:
            runAsUser: 0
            runAsGroup: 0
            readOnlyRootFilesystem: true
      {{- if $entersHost }}
            privileged: true
          volumeMounts:
            - name: host
              mountPath: /host
              mountPropagation: HostToContainer
      volumes:
        - name: host
          hostPath:
            path: /
            type: Directory
      {{- else }}
            allowPrivilegeEscalation: false
            capabilities:
              drop: [ALL]
            seccompProfile:
              type: RuntimeDefault
            # Bottlerocket's policy keeps ordinary containers from its API socket. This is the weakest
            # label that may use it.
            seLinuxOptions:
              user: system_u
              role: system_r
              type: control_t
              level: s0
          volumeMounts:
            - name: api
              mountPath: /host/run/api.sock
            - name: boot-id
              mountPath: /host/proc/sys/kernel/random
              readOnly: true
            - name: state
              mountPath: /host/var/lib/haulout
      volumes:
        - name: api
          hostPath:
            path: /run/api.sock
            type: Socket
        - name: boot-id
          hostPath:
            path: /proc/sys/kernel/random
            type: Directory
        - name: state
          hostPath:
            path: /var/lib/haulout
            type: DirectoryOrCreate
      {{- end }}
{{- end }}
{{- end }}
