# Alert rules for `memhook run --metrics`. Name this file under `rule_files` in prometheus.yml.
groups:
  - name: memhook
    rules:
      - alert: GpuNearlyFull
        expr: >
          max_over_time(memhook_scrape_peak_bytes{layer="driver"}[5m])
          / ignoring (layer) memhook_capacity_bytes > 0.9
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.device }} on {{ $labels.host }} was {{ $value | humanizePercentage }} full"
      - alert: AllocationsFail
        expr: increase(memhook_allocation_failures_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Allocations in {{ $labels.device }} {{ $labels.layer }} on {{ $labels.host }} have failed"
      - alert: MemoryKeepsGrowing
        expr: memhook_finding_bytes{kind=~"leak|kept_graph"} > 256 * 1024 * 1024
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.line }} holds {{ $value | humanize1024 }}B on {{ $labels.device }}, and is growing"
      - alert: MemhookFiguresUnreliable
        expr: memhook_follower_lag_seconds > 60 or memhook_incomplete_processes > 0
        for: 5m
        labels: {severity: info}
        annotations:
          summary: "memhook on {{ $labels.instance }} is behind the job, or has lost events"
