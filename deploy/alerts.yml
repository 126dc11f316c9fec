# Example Prometheus rules. Scrape the API, and each worker's --metrics-port, under job names that
# start with "inorder". Test changes with: promtool test rules deploy/alerts.test.yml
groups:
  - name: inorder
    rules:
      - alert: InorderTargetDown
        expr: up{job=~"inorder.*"} == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "Prometheus cannot scrape {{ $labels.instance }}."

      - alert: InorderUnreadable
        expr: max without (instance) (inorder_up) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The API cannot read the state of {{ $labels.stream }}; inorder status says why."

      - alert: InorderStuck
        expr: max without (instance) (inorder_stuck) == 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.stream }} is stuck; inorder status says why."

      - alert: InorderNoWorker
        expr: max without (instance) (inorder_workers) == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "No {{ $labels.stage }} runs for {{ $labels.stream }}."

      - alert: InorderWorkerNotReady
        expr: inorder_worker_ready == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is held up; its /readyz says why."

      # Event time, so this also fires while old events are being loaded.
      - alert: InorderTablesStale
        expr: >-
          max without (instance) (
            time() - inorder_complete_through_timestamp_seconds - inorder_reorder_hold_seconds
          ) > 300
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.stream }} is over five minutes further behind than its window explains."

      - alert: InorderDeadLetters
        expr: max without (instance, outcome) (inorder_recent_events{outcome="dead"}) > 0
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.stream }} has new dead letters; see inorder dead-letters."

      - alert: InorderWindowTooShort
        expr: >-
          max without (instance, outcome) (inorder_recent_events{outcome="late"})
          / (max without (instance, outcome) (inorder_recent_events{outcome="applied"}) >= 100)
          > 0.01
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "Over 1% of {{ $labels.stream }} is late; inorder status advises a window."
