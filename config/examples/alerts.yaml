# Prometheus alert rules for Berth. They expect the scrape job to be named berth; see docs/http.md.
groups:
  - name: berth
    rules:
      - alert: BerthSchedulerDown
        expr: up{job="berth"} == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The scheduler does not answer. Running jobs go on, but none starts.

      - alert: BerthSchedulerRestarting
        expr: changes(berth_start_time_seconds[30m]) >= 3
        labels: {severity: warning}
        annotations:
          summary: The scheduler keeps starting again. Its log says why.

      - alert: BerthSchedulerDiskFull
        expr: berth_disk_full == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: The scheduler's disk is full, so it takes no jobs.

      - alert: BerthStoreDamaged
        expr: berth_store_damaged == 1
        labels: {severity: critical}
        annotations:
          summary: The scheduler's store is damaged. berth doctor says how to restore it.

      - alert: BerthStoreSlow
        expr: histogram_quantile(0.99, rate(berth_store_sync_seconds_bucket[10m])) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: The scheduler's disk syncs slowly, which delays every submission and start.

      - alert: BerthStartsSlow
        expr: histogram_quantile(0.5, rate(berth_start_latency_seconds_bucket[15m])) > 10
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Most tasks take over 10 s from their assignment to their start.

      - alert: BerthNodeOffline
        expr: berth_node_online == 0 unless berth_node_drained == 1
        for: 3m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} is offline. Its work is given up after lost_after."

      - alert: BerthNodeFaulty
        expr: berth_node_faulty == 1 and berth_node_online == 1
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.node }} cannot start or isolate jobs, so it takes none. berth doctor says why."

      - alert: BerthNodeDiskFull
        expr: berth_node_disk_full == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "The disk of {{ $labels.node }} is full, so it starts nothing."

      - alert: BerthNodeNotIsolated
        expr: berth_node_isolated == 0 and berth_node_online == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Jobs on {{ $labels.node }} can open each other's devices. Run berth doctor there."

      - alert: BerthNodeRestarting
        expr: increase(berth_node_recoveries_total[30m]) >= 3
        labels: {severity: warning}
        annotations:
          summary: "The manager of {{ $labels.node }} keeps starting again."

      - alert: BerthDeviceRulesRepaired
        expr: increase(berth_node_rule_repairs_total[15m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Something changed the device rules of a job on {{ $labels.node }}. They are repaired."

      - alert: BerthDeviceUnhealthy
        expr: berth_device_healthy == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.device }} of {{ $labels.node }} is unhealthy. berth devices says why."

      - alert: BerthDeviceHeldButIdle
        expr: berth_device_utilization_ratio < 0.02 and berth_device_held_ratio == 1
        for: 2h
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.device }} of {{ $labels.node }} is held, and has done nothing for 2 hours."
