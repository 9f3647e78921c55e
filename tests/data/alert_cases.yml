# For `promtool test rules`. Each alert has a sick instance and a healthy one.
rule_files: [../../examples/monitoring/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'memhook_capacity_bytes{host="sick", device="cuda:0"}', values: 100x30}
      - {series: 'memhook_capacity_bytes{host="well", device="cuda:0"}', values: 100x30}
      - {series: 'memhook_scrape_peak_bytes{host="sick", device="cuda:0", layer="driver"}', values: 50x17 95 50x12}
      - {series: 'memhook_scrape_peak_bytes{host="well", device="cuda:0", layer="driver"}', values: 80x30}
      - {series: 'memhook_allocation_failures_total{host="sick", device="cuda:0", layer="torch"}', values: 0x15 1x15}
      - {series: 'memhook_allocation_failures_total{host="well", device="cuda:0", layer="torch"}', values: 1x30}
      - {series: 'memhook_finding_bytes{device="cuda:0", kind="leak", line="a.py:1"}', values: 1073741824x30}
      - {series: 'memhook_finding_bytes{device="cuda:0", kind="stray_context"}', values: 1073741824x30}
      - {series: 'memhook_follower_lag_seconds{instance="sick"}', values: 0+60x30}
      - {series: 'memhook_follower_lag_seconds{instance="well"}', values: 1x30}
    promql_expr_test:
      - expr: count by (alertname, host, kind, instance) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="GpuNearlyFull", host="sick"}', value: 1}
          - {labels: '{alertname="AllocationsFail", host="sick"}', value: 1}
          - {labels: '{alertname="MemoryKeepsGrowing", kind="leak"}', value: 1}
          - {labels: '{alertname="MemhookFiguresUnreliable", instance="sick"}', value: 1}
