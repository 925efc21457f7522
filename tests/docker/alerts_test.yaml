# For `promtool test rules`: no alert fires on a healthy server, and each fires on a broken one.
rule_files: [../../docker/prometheus/alerts.yaml]
tests:
  - name: healthy
    interval: 1m
    input_series:
      - { series: 'up{job="nightgate"}', values: 1x20 }
      - { series: nightgate_manager_up, values: 1x20 }
      - { series: 'nightgate_model_available{model="m"}', values: 0 1x19 }
      - { series: 'nightgate_newest_version_blocked{model="m"}', values: 0x20 }
      - { series: 'nightgate_live_version{model="m",instance="a"}', values: 1x5 2x15 }
      - { series: 'nightgate_live_version{model="m",instance="b"}', values: 1x6 2x14 }
      - { series: ':tensorflow:serving:request_count{model_name="m",status="OK"}', values: 0+1000x20 }
      - { series: ':tensorflow:serving:request_count{model_name="m",status="INTERNAL"}', values: 0+1x20 }
      - { series: ':tensorflow:serving:request_count{model_name="m",status="INVALID_ARGUMENT"}', values: 0+500x20 }
      - { series: ':tensorflow:serving:request_latency_bucket{model_name="m",le="2000"}', values: 0+1000x20 }
      - { series: ':tensorflow:serving:request_latency_bucket{model_name="m",le="+Inf"}', values: 0+1000x20 }
    promql_expr_test:
      - { expr: ALERTS, eval_time: 20m, exp_samples: [] }

  - name: broken
    interval: 1m
    input_series:
      - { series: 'up{job="nightgate"}', values: 0x20 }
      - { series: nightgate_manager_up, values: 0x20 }
      - { series: 'nightgate_model_available{model="m"}', values: 0x20 }
      - { series: 'nightgate_newest_version_blocked{model="m"}', values: 1x20 }
      - { series: 'nightgate_alert{model="m",kind="stale"}', values: 1x20 }
      - { series: 'nightgate_live_version{model="m",instance="a"}', values: 1x20 }
      - { series: 'nightgate_live_version{model="m",instance="b"}', values: 2x20 }
      - { series: ':tensorflow:serving:request_count{model_name="m",status="OK"}', values: 0+1000x20 }
      - { series: ':tensorflow:serving:request_count{model_name="m",status="INTERNAL"}', values: 0+50x20 }
      - { series: ':tensorflow:serving:request_latency_bucket{model_name="m",le="700000"}', values: 0+900x20 }
      - { series: ':tensorflow:serving:request_latency_bucket{model_name="m",le="+Inf"}', values: 0+1000x20 }
    promql_expr_test:
      - expr: count(count by (alertname) (ALERTS{alertstate="firing"}))
        eval_time: 20m
        exp_samples: [{ labels: "{}", value: 8 }]

  - name: a server in a job of another name stops answering, and so does a stranger
    interval: 1m
    input_series:
      - { series: 'up{job="pods",instance="a"}', values: 1x5 0x15 }
      - { series: 'nightgate_manager_up{job="pods",instance="a"}', values: 1x5 stale }
      - { series: 'up{job="pods",instance="b"}', values: 1x20 }
      - { series: 'nightgate_manager_up{job="pods",instance="b"}', values: 1x20 }
      - { series: 'up{job="pods",instance="stranger"}', values: 0x20 }
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{ labels: '{alertname="NightgateDown",instance="a"}', value: 1 }]

  - name: every pod vanishes
    interval: 1m
    input_series:
      - { series: 'up{job="pods",instance="a"}', values: 1x5 stale }
      - { series: 'nightgate_manager_up{job="pods",instance="a"}', values: 1x5 stale }
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{ labels: '{alertname="NightgateAbsent"}', value: 1 }]
