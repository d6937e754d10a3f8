apiVersion: apps/v1
kind: DaemonSet
metadata:
  annotations:
    deprecated.daemonset.template.generation: "3"
    weave.works/kured-node-lock: '{"maxOwners":2,"locks":[]}'
  creationTimestamp: "2026-03-02T09:14:55Z"
  generation: 3
  name: kured
  namespace: ops
  resourceVersion: "88121"
  uid: 0b0d6a52-52a4-4d0e-9d43-7d4f1d1c8a11
spec:
  revisionHistoryLimit: 10
  selector:
    matchLabels: {app.kubernetes.io/name: kured}
  template:
    metadata:
      creationTimestamp: null
      labels: {app.kubernetes.io/name: kured}
    spec:
      containers:
        - name: kured
          image: registry.example/kured:1.23.0
          command: [/usr/bin/kured]
          args:
            - --ds-name=kured
            - --ds-namespace=ops
            - --alert-filter-regexp=^(Watchdog|InfoInhibitor)$
            - --alert-firing-only=true
            - --blocking-pod-selector=runtime=long,tier notin (dev, test)
            - --end-time=5am
            - --force-reboot
            - --drain-timeout=45m
            - --prometheus-url=http://prometheus.monitoring:9090
            - --reboot-days=sa
            - --reboot-days=su
            - --reboot-sentinel=/sentinel/please-reboot
            - --start-time=01:30
            - --time-zone=Europe/Berlin
            - --concurrency=2
          env:
            - name: KURED_NODE_ID
              valueFrom:
                fieldRef: {apiVersion: v1, fieldPath: spec.nodeName}
            - name: KURED_LOCK_RELEASE_DELAY
              value: 10m
          resources: {}
          securityContext: {privileged: true}
          terminationMessagePath: /dev/termination-log
          volumeMounts:
            - {mountPath: /sentinel, name: sentinel, readOnly: true}
      dnsPolicy: ClusterFirst
      hostPID: true
      nodeSelector: {kubernetes.io/os: linux, pool: general}
      schedulerName: default-scheduler
      tolerations:
        - {effect: NoSchedule, key: node-role.kubernetes.io/control-plane}
      volumes:
        - name: sentinel
          hostPath: {path: /var/lib/patching, type: Directory}
status:
  numberReady: 12
