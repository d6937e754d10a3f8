# Prometheus rules. Leaving out instance and pod keeps an alert's timer running across a change of leader.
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
          runbook_url: "docs/monitoring.md#hauloutrollouthalted"
      - alert: HauloutPoolStalled
        expr: max without (instance, pod) (haulout_pool_stalled unless haulout_pool_halted == 1) == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: Only a person can unblock pool {{ $labels.pool }}.
          runbook_url: "docs/monitoring.md#hauloutpoolstalled"
      - alert: HauloutRolloutPendingLong
        expr: max without (instance, pod) (haulout_pool_pending_rollout_age_seconds) > 7 * 86400
        for: 5m
        labels:
          severity: info
        annotations:
          summary: A rollout has waited for the owner of pool {{ $labels.pool }} for over a week.
          runbook_url: "docs/monitoring.md#hauloutrolloutpendinglong"
      - alert: HauloutRebootNeededLong
        expr: max without (instance, pod) (haulout_pool_reboot_needed_age_seconds) > 7 * 86400
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A host of pool {{ $labels.pool }} has waited for a reboot for over a week.
          runbook_url: "docs/monitoring.md#hauloutrebootneededlong"
      - alert: HauloutDrainBlocked
        expr: >-
          max without (instance, pod)
          (haulout_pool_longest_drain_seconds > 1800 or haulout_pool_given_back_hosts > 0)
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A drain in pool {{ $labels.pool }} is not finishing.
          runbook_url: "docs/monitoring.md#hauloutdrainblocked"
      - alert: HauloutGateNotPassing
        expr: max without (instance, pod, result) (haulout_health_gate{result="Passing"}) == 0
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: HealthGate {{ $labels.gate }} has not passed for an hour, so it holds updates and reboots.
          runbook_url: "docs/monitoring.md#hauloutgatenotpassing"
      - alert: HauloutRepairHeldLong
        expr: >-
          max without (instance, pod, reason) (haulout_pool_repair_held)
          and max without (instance, pod, state) (haulout_pool_hosts{state="Unhealthy"}) > 0
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: Pool {{ $labels.pool }} has had unhealthy hosts, and its repairs held, for an hour.
          runbook_url: "docs/monitoring.md#hauloutrepairheldlong"
      - alert: HauloutMaintenanceOverdue
        expr: max without (instance, pod) (haulout_maintenance_overdue) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: A node has been in maintenance for longer than expected, and still uses the budget.
          runbook_url: "docs/monitoring.md#hauloutmaintenanceoverdue"
      - alert: HauloutDeletionBlocked
        expr: max without (instance, pod) (haulout_pool_deletion_blocked) == 1
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The deletion of pool {{ $labels.pool }} cannot go on.
          runbook_url: "docs/monitoring.md#hauloutdeletionblocked"
      - alert: HauloutRelaySilent
        expr: max without (instance, pod, signal) (haulout_upgrade_signal_silent) == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: An upgrade signal's heartbeat has expired, so updates and repairs are held.
          runbook_url: "docs/monitoring.md#hauloutrelaysilent"
      - alert: HauloutNotificationsFailing
        expr: sum without (instance, pod, result) (increase(haulout_notifications_total{result!="Sent"}[1h])) > 0
        for: 1m
        labels:
          severity: warning
        annotations:
          summary: A notification from Haulout was not delivered in the last hour.
          runbook_url: "docs/monitoring.md#hauloutnotificationsfailing"
      - alert: HauloutNoLeader
        expr: absent(haulout_leader == 1)
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: No Haulout controller leads, so nothing is updated or repaired.
          runbook_url: "docs/monitoring.md#hauloutnoleader"
      - alert: HauloutControllerImpaired
        expr: max without (instance, pod) (haulout_plan_errors + haulout_unreadable_inputs) > 0
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: The Haulout controller cannot read an input, or has met a bug.
          runbook_url: "docs/monitoring.md#hauloutcontrollerimpaired"
