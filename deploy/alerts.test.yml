# Each rule meets a series that must fire it and one that must not.
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="inorder-sink", instance="a"}', values: 0x60}
      - {series: 'up{job="inorder-sink", instance="b"}', values: 1x60}
      - {series: 'up{job="other", instance="c"}', values: 0x60}
      - {series: 'inorder_up{stream="bad", instance="a"}', values: 0x60}
      - {series: 'inorder_up{stream="good", instance="a"}', values: 0x60}
      - {series: 'inorder_up{stream="good", instance="b"}', values: 1x60}
      - {series: 'inorder_stuck{stream="bad"}', values: 1x60}
      - {series: 'inorder_stuck{stream="good"}', values: 0x3 1 1 0x60}
      - {series: 'inorder_workers{stream="bad", stage="sink"}', values: 0x60}
      - {series: 'inorder_workers{stream="bad", stage="processor"}', values: 1x60}
      - {series: 'inorder_worker_ready{instance="a"}', values: 0x60}
      - {series: 'inorder_worker_ready{instance="b"}', values: 1x60}
      - {series: 'inorder_complete_through_timestamp_seconds{stream="bad"}', values: 0x60}
      - {series: 'inorder_reorder_hold_seconds{stream="bad"}', values: 6x60}
      - {series: 'inorder_complete_through_timestamp_seconds{stream="good"}', values: -3600+60x60}
      - {series: 'inorder_reorder_hold_seconds{stream="good"}', values: 3600x60}
      - {series: 'inorder_recent_events{stream="bad", outcome="dead"}', values: 1x60}
      - {series: 'inorder_recent_events{stream="good", outcome="dead"}', values: 0x60}
      - {series: 'inorder_recent_events{stream="bad", outcome="applied"}', values: 1000x60}
      - {series: 'inorder_recent_events{stream="bad", outcome="late"}', values: 11x60}
      - {series: 'inorder_recent_events{stream="good", outcome="applied"}', values: 1000x60}
      - {series: 'inorder_recent_events{stream="good", outcome="late"}', values: 10x60}
      - {series: 'inorder_recent_events{stream="quiet", outcome="applied"}', values: 3x60}
      - {series: 'inorder_recent_events{stream="quiet", outcome="late"}', values: 1x60}
    alert_rule_test:
      - alertname: InorderTargetDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, job: inorder-sink, instance: a}
            exp_annotations: {summary: Prometheus cannot scrape a.}
      - alertname: InorderUnreadable
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, stream: bad}
            exp_annotations: {summary: The API cannot read the state of bad; inorder status says why.}
      - alertname: InorderStuck
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, stream: bad}
            exp_annotations: {summary: bad is stuck; inorder status says why.}
      - alertname: InorderNoWorker
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: critical, stream: bad, stage: sink}
            exp_annotations: {summary: No sink runs for bad.}
      - alertname: InorderWorkerNotReady
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: a is held up; its /readyz says why.}
      - alertname: InorderTablesStale
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, stream: bad}
            exp_annotations: {summary: bad is over five minutes further behind than its window explains.}
      - alertname: InorderDeadLetters
        eval_time: 1m
        exp_alerts:
          - exp_labels: {severity: warning, stream: bad}
            exp_annotations: {summary: bad has new dead letters; see inorder dead-letters.}
      - alertname: InorderWindowTooShort
        eval_time: 35m
        exp_alerts:
          - exp_labels: {severity: info, stream: bad}
            exp_annotations: {summary: Over 1% of bad is late; inorder status advises a window.}
