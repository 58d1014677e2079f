# For 'promtool test rules'. Each rule has a series that makes it fire, and one that does not.
rule_files: [../../config/examples/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="berth",instance="bad"}', values: 0x130}
      - {series: 'up{job="berth",instance="good"}', values: 1x130}
      - {series: 'up{job="other",instance="good"}', values: 0x130}
      - {series: 'berth_start_time_seconds{instance="bad"}', values: 0+60x130}
      - {series: 'berth_start_time_seconds{instance="good"}', values: 0x110 1x20}
      - {series: 'berth_store_damaged{instance="bad"}', values: 1x130}
      - {series: 'berth_store_damaged{instance="good"}', values: 0x130}
      - {series: 'berth_disk_full{instance="bad"}', values: 1x130}
      - {series: 'berth_disk_full{instance="good"}', values: 0x130}
      - {series: 'berth_store_sync_seconds_bucket{instance="bad",le="0.25"}', values: 0+90x130}
      - {series: 'berth_store_sync_seconds_bucket{instance="bad",le="1"}', values: 0+100x130}
      - {series: 'berth_store_sync_seconds_bucket{instance="bad",le="+Inf"}', values: 0+100x130}
      - {series: 'berth_store_sync_seconds_bucket{instance="good",le="0.25"}', values: 0+100x130}
      - {series: 'berth_store_sync_seconds_bucket{instance="good",le="+Inf"}', values: 0+100x130}
      - {series: 'berth_start_latency_seconds_bucket{instance="bad",le="10"}', values: 0+1x130}
      - {series: 'berth_start_latency_seconds_bucket{instance="bad",le="60"}', values: 0+9x130}
      - {series: 'berth_start_latency_seconds_bucket{instance="bad",le="+Inf"}', values: 0+9x130}
      - {series: 'berth_start_latency_seconds_bucket{instance="good",le="10"}', values: 0+8x130}
      - {series: 'berth_start_latency_seconds_bucket{instance="good",le="+Inf"}', values: 0+9x130}
      - {series: 'berth_node_online{instance="bad",node="gone"}', values: 0x130}
      - {series: 'berth_node_online{instance="bad",node="open"}', values: 1x130}
      - {series: 'berth_node_online{instance="good",node="serviced"}', values: 0x130}
      - {series: 'berth_node_drained{instance="good",node="serviced"}', values: 1x130}
      - {series: 'berth_node_isolated{instance="bad",node="open"}', values: 0x130}
      - {series: 'berth_node_isolated{instance="good",node="serviced"}', values: 0x130}
      - {series: 'berth_node_faulty{instance="bad",node="open"}', values: 1x130}
      - {series: 'berth_node_faulty{instance="good",node="serviced"}', values: 1x130}
      - {series: 'berth_node_disk_full{instance="bad"}', values: 1x130}
      - {series: 'berth_node_disk_full{instance="good"}', values: 0x130}
      - {series: 'berth_node_recoveries_total{instance="bad"}', values: 0+1x130}
      - {series: 'berth_node_recoveries_total{instance="good"}', values: 5x110 6x20}
      - {series: 'berth_node_rule_repairs_total{instance="bad"}', values: 0x120 1x10}
      - {series: 'berth_node_rule_repairs_total{instance="good"}', values: 4x130}
      - {series: 'berth_device_healthy{instance="bad"}', values: 0x130}
      - {series: 'berth_device_healthy{instance="good"}', values: 1x130}
      - {series: 'berth_device_utilization_ratio{instance="bad"}', values: 0x130}
      - {series: 'berth_device_held_ratio{instance="bad"}', values: 1x130}
      - {series: 'berth_device_utilization_ratio{instance="good"}', values: 0x130}
      - {series: 'berth_device_held_ratio{instance="good"}', values: 0x130}
    promql_expr_test:
      - expr: count by (instance) (count by (instance, alertname) (ALERTS{alertstate="firing"}))
        eval_time: 125m
        exp_samples: [{labels: '{instance="bad"}', value: 14}]
