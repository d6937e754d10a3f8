# Prometheus rules. Leaving out instance and pod keeps an alert's timer running across a change of leader.
# `make generate` writes each description and runbook_url, from docs/monitoring.md.
groups:
  - name: haulout
    rules:
      - alert: HauloutRolloutHalted
        expr: max without (instance, pod) (haulout_pool_halted) == 1
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: A bad release has halted the rollout of pool {{ $labels.pool }}.
          description: |-
            Hosts failed on a release, and it is quarantined. No more hosts will start to update to it, but the hosts that failed may be out of service. `kubectl get quarantinedreleases -o yaml` has the evidence. Give the pool a fixed release, or go back with `haulout undo POOL`. If the release was not at fault, run `haulout quarantine --lift RELEASE`. See A halted rollout (docs/halted.md).

            A `packages` pool has no undo, and also halts when reboots for other packages fail or clear no signal. See When a kernel is bad (docs/packages.md).
          runbook_url: "{{ $externalURL }}/alerts?search=HauloutRolloutHalted"
      - alert: HauloutPoolStalled
        expr: max without (instance, pod) (haulout_pool_stalled unless haulout_pool_halted == 1) == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Only a person can unblock pool {{ $labels.pool }}.
          description: |-
            For 15 minutes the pool has been unable to continue without a person, and the cause is not a halted rollout. The `Stalled` condition names the cause. See Rollouts (docs/rollouts.md).

            - If dead hosts use up the budget, repair them, delete them or give them the label `haulout.dev/skip`.
            - If a host failed, run `haulout retry POOL`.
            - If the spec is invalid, correct it.
            - If something cannot be read (docs/rollouts.md), correct it or restore access to it.
            - If maintenance is overdue, ask whoever has the node.
            - If the rollout is paused, run `haulout resume POOL`.
            - If another upgrade has held the rollout for too long, wait for that upgrade to end, or run `haulout expedite POOL`.
          runbook_url: "{{ $externalURL }}/alerts?search=HauloutPoolStalled"
      - alert: HauloutRolloutPendingLong
        expr: max without (instance, pod) (haulout_pool_pending_rollout_age_seconds) > 7 * 86400
        for: 5m
        labels:
          severity: info
        annotations:
          summary: A rollout has waited for the owner of pool {{ $labels.pool }} for over a week.
          description: |-
            A change, usually the platform's, has waited a week for the pool's owner. `haulout pending` shows it and its reason. `haulout approve POOL` approves the change, which reboots the pool's hosts. If `haulout pending` says that an undo backed the change out, correct the pool's spec instead. See Pending rollouts (docs/pending.md).
          runbook_url: "{{ $externalURL }}/alerts?search=HauloutRolloutPendingLong"
      - alert: HauloutRebootNeededLong
        expr: max without (instance, pod) (haulout_pool_reboot_needed_age_seconds) > 7 * 86400
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A host of pool {{ $labels.pool }} has waited for a reboot for over a week.
          description: |-
            A package host (docs/packages.md) has asked for a reboot for a week, so it still runs code that its updates were to replace. `haulout status POOL` lists the hosts and their packages, and `haulout explain NODE` says what holds one.

            - If it waits for a window, or for another pool, `haulout expedite POOL` lets it go now.
            - If its package manager never finishes, or was interrupted, fix that on the host.
            - If its next kernel is quarantined, install a newer one or remove that one.
            - If it has had its reboot and still asks, clear the signal on the host.
          runbook_url: "{{ $externalURL }}/alerts?search=HauloutRebootNeededLong"
      - alert: HauloutDrainBlocked
        expr: >-
          max without (instance, pod)
          (haulout_pool_longest_drain_seconds > 1800 or haulout_pool_given_back_hosts > 0)
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A drain in pool {{ $labels.pool }} is not finishing.
          description: |-
            A drain has run for over 30 minutes, or Haulout gave a host back (uncordoned it without a reboot). `haulout explain NODE` names the pods and PodDisruptionBudgets in the way. Fix the workload or its PodDisruptionBudget, or write a DrainRule (docs/drains.md) that says how its pods should leave. Haulout tries a host three times. After that it waits until the pod or PodDisruptionBudget changes, or until you run `haulout retry POOL`.
          runbook_url: "{{ $externalURL }}/alerts?search=HauloutDrainBlocked"
      - alert: HauloutGateNotPassing
        expr: max without (instance, pod, result) (haulout_health_gate{result="Passing"}) == 0
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: HealthGate {{ $labels.gate }} has not passed for an hour, so it holds updates and reboots.
          description: |-
            A HealthGate has failed or been unknown for an hour, so no update or requested reboot starts in its pools. Repairs go on. `kubectl get healthgates -o wide` shows what it saw. If it fails, fix the workload, or wait for its rebuild to end. If it is unknown, the reason names what is missing, such as a permission or a way to reach Prometheus. To go on without it, delete it. See Health gates (docs/gates.md).
          runbook_url: "{{ $externalURL }}/alerts?search=HauloutGateNotPassing"
      - alert: HauloutRepairHeldLong
        expr: >-
          max without (instance, pod, reason) (haulout_pool_repair_held)
          and max without (instance, pod, state) (haulout_pool_hosts{state="Unhealthy"}) > 0
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: Pool {{ $labels.pool }} has had unhealthy hosts, and its repairs held, for an hour.
          description: |-
            For an hour the pool has had unhealthy hosts while its repairs were held. The `RepairHeld` condition says why. `TooManyUnhealthy` points at a shared cause, such as the network, which a reboot would not fix. If an upgrade holds the repairs, check whether that upgrade is stuck. That hold ends by itself after `health.upgradeHoldSeconds`. `Paused` means that `health.paused` is set. See Repairs (docs/repairs.md).
          runbook_url: "{{ $externalURL }}/alerts?search=HauloutRepairHeldLong"
      - alert: HauloutMaintenanceOverdue
        expr: max without (instance, pod) (haulout_maintenance_overdue) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A node has been in maintenance for longer than expected, and still uses the budget.
          description: |-
            Someone has had a node for longer than they expected. It stays cordoned and uses the budget, so updates and repairs of other hosts may be waiting. `haulout maintenance list` shows the node and the reason. Ask whoever has it before you touch it, because they may still be at work.

            - If the work is done, run `haulout maintenance end NODE`.
            - If it needs more time, run `haulout maintenance start` with a new reason, and then end the old request by its name.
            - If the request is `Returning`, the work has ended and the node is not healthy. Fix the node, or delete it.
          runbook_url: "{{ $externalURL }}/alerts?search=HauloutMaintenanceOverdue"
      - alert: HauloutDeletionBlocked
        expr: max without (instance, pod) (haulout_pool_deletion_blocked) == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The deletion of pool {{ $labels.pool }} cannot go on.
          description: |-
            A deleted pool cannot finish or undo its rollout. The `Deleting` condition names the cause and what you can do: resume the pool, retry or skip a host, or set `deletion.policy: Abandon`. Do not remove the finalizer, which would leave nodes cordoned. See Deleting a pool (docs/deletion.md).
          runbook_url: "{{ $externalURL }}/alerts?search=HauloutDeletionBlocked"
      - alert: HauloutRelaySilent
        expr: max without (instance, pod, signal) (haulout_upgrade_signal_silent) == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: An upgrade signal's heartbeat has expired, so updates and repairs are held.
          description: |-
            An UpgradeSignal's heartbeat Lease has expired, so its state counts as `Unknown`, which holds updates and repairs. In the management cluster, see whether the relay (docs/hosted.md) runs, and whether its token for the tenant is still valid. If the relay was removed permanently, delete its UpgradeSignals.
          runbook_url: "{{ $externalURL }}/alerts?search=HauloutRelaySilent"
      - alert: HauloutNotificationsFailing
        expr: sum without (instance, pod, result) (increase(haulout_notifications_total{result!="Sent"}[1h])) > 0
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: A notification from Haulout was not delivered in the last hour.
          description: |-
            A notification was not delivered in the last hour, and will not be sent again. Rollouts and repairs are not affected. The leader's log says that the Secret cannot be read, or gives the line of the URL that failed. If notifications were `Dropped`, a receiver is too slow. See Notifications (docs/notifications.md).
          runbook_url: "{{ $externalURL }}/alerts?search=HauloutNotificationsFailing"
      - alert: HauloutNoLeader
        expr: absent(haulout_leader == 1)
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: No Haulout controller leads, so nothing is updated or repaired.
          description: |-
            No controller has been the leader for 5 minutes, or Prometheus is not scraping any controller. Nothing new starts, and a host in a slot stays cordoned. See `kubectl get pods --namespace haulout-system`, the pods' logs and `haulout check`. A new leader carries on where the last one stopped.
          runbook_url: "{{ $externalURL }}/alerts?search=HauloutNoLeader"
      - alert: HauloutControllerImpaired
        expr: max without (instance, pod) (haulout_plan_errors + haulout_unreadable_inputs) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The Haulout controller cannot read an input, or has met a bug.
          description: |-
            This alert has two possible causes:

            - The controller cannot read something that it needs, so the work that depends on it waits. Run `haulout check` to find missing permissions and CRDs.
            - A bug has stopped one pool, while the other pools continue. Report the traceback from the leader's log.
          runbook_url: "{{ $externalURL }}/alerts?search=HauloutControllerImpaired"
