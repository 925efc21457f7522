# Add this to `rule_files`, and scrape /metrics on port 8501. The job may have any name.
groups:
  - name: nightgate
    rules:
      - alert: NightgateDown
        # A target counts as ours by its job's name, or because it lately had our metrics.
        expr: |
          up{job="nightgate"} == 0
            or (up == 0 and on (job, instance) last_over_time(nightgate_manager_up[1d]))
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.instance }} does not answer."

      - alert: NightgateAbsent
        # A pod that vanishes takes its `up` with it, so nothing is left to be 0.
        expr: absent(nightgate_manager_up)
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "No nightgate server is being scraped."

      - alert: NightgateNoModel
        expr: min by (model) (nightgate_model_available) == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "A server has no version of {{ $labels.model }} to answer with."

      - alert: NightgateRequestsFailing
        expr: |
          sum by (model_name) (rate(:tensorflow:serving:request_count{status=~"INTERNAL|UNKNOWN|UNAVAILABLE|DEADLINE_EXCEEDED"}[5m]))
            / sum by (model_name) (rate(:tensorflow:serving:request_count[5m])) > 0.01
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "Over 1% of requests to {{ $labels.model_name }} fail on the server's side."

      - alert: NightgateSlow
        # The histogram is in microseconds.
        expr: histogram_quantile(0.99, sum by (model_name, le) (rate(:tensorflow:serving:request_latency_bucket[5m]))) > 500000
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Over 1% of requests to {{ $labels.model_name }} take more than half a second."

      - alert: NightgateVersionBlocked
        expr: max by (model) (nightgate_newest_version_blocked) == 1
        labels: { severity: warning }
        annotations:
          summary: "The newest version of {{ $labels.model }} is not served. `nightgate status` says why."

      - alert: NightgateModelAlert
        expr: max by (model, kind) (nightgate_alert) == 1
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.model }} has a {{ $labels.kind }} alert. Its sanity report has the details."

      - alert: NightgateGateDown
        expr: nightgate_manager_up == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.instance }} answers, but neither checks nor loads new versions."

      - alert: NightgateReplicasDisagree
        expr: max by (model) (nightgate_live_version) != min by (model) (nightgate_live_version)
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "Servers answer with different versions of {{ $labels.model }}."
