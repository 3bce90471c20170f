# For `promtool test rules`. Each alert fires in the first case, and none in the second.
rule_files: [../../deploy/prometheus/alerts.yml]

tests:
  - name: everything is wrong
    interval: 1m
    input_series:
      - { series: 'up{job="clipshift-api"}', values: 0x40 }
      - { series: 'up{job="clipshift-worker"}', values: 0x40 }
      - { series: clipshift_workers, values: 0x40 }
      - { series: 'clipshift_backend_up{backend="store"}', values: 0x40 }
      - { series: 'clipshift_requests_total{route="/classify", status="200"}', values: 0+80x40 }
      - { series: 'clipshift_requests_total{route="/classify", status="429"}', values: 0+10x40 }
      - { series: 'clipshift_requests_total{route="/classify", status="503"}', values: 0+10x40 }
      - { series: 'clipshift_request_seconds_bucket{route="/classify", le="30.0"}', values: 0+80x40 }
      - { series: 'clipshift_request_seconds_bucket{route="/classify", le="60.0"}', values: 0+90x40 }
      - { series: 'clipshift_request_seconds_bucket{route="/classify", le="+Inf"}', values: 0+100x40 }
      - { series: 'clipshift_task_learner_lag_images{task="t"}', values: 3000x40 }
      - { series: 'clipshift_task_withheld{task="t", reason="collapsed"}', values: 1x40 }
      - { series: 'clipshift_task_holdout_accuracy{task="t"}', values: 0.6x40 }
      - { series: 'clipshift_task_holdout_zero_shot_accuracy{task="t"}', values: 0.7x40 }
      - { series: 'clipshift_task_agreement{task="t"}', values: 0.3x40 }
    promql_expr_test:
      - expr: count(count by (alertname) (ALERTS{alertstate="firing"}))
        eval_time: 35m
        exp_samples: [{ value: 11 }]
    alert_rule_test:
      - alertname: ClipshiftServerErrors
        eval_time: 35m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations: { summary: 10% of requests fail. See errors by code. }

  - name: all is well, but for a failing probe and one replica of two
    interval: 1m
    input_series:
      - { series: 'up{job="clipshift-api", instance="a"}', values: 0x40 }
      - { series: 'up{job="clipshift-api", instance="b"}', values: 1x40 }
      - { series: 'up{job="clipshift-worker"}', values: 1x40 }
      - { series: clipshift_workers, values: 1x40 }
      - { series: 'clipshift_backend_up{backend="store"}', values: 1x40 }
      - { series: 'clipshift_requests_total{route="/classify", status="200"}', values: 0+98x40 }
      - { series: 'clipshift_requests_total{route="/classify", status="429"}', values: 0+1x40 }
      - { series: 'clipshift_requests_total{route="/classify", status="503"}', values: 0+1x40 }
      - { series: 'clipshift_requests_total{route="/readyz", status="503"}', values: 0+50x40 }
      - { series: 'clipshift_request_seconds_bucket{route="/classify", le="30.0"}', values: 0+99x40 }
      - { series: 'clipshift_request_seconds_bucket{route="/classify", le="+Inf"}', values: 0+100x40 }
      - { series: 'clipshift_task_learner_lag_images{task="t"}', values: 64x40 }
      - { series: 'clipshift_task_holdout_accuracy{task="t"}', values: 0.8x40 }
      - { series: 'clipshift_task_holdout_zero_shot_accuracy{task="t"}', values: 0.7x40 }
      - { series: 'clipshift_task_agreement{task="t"}', values: 0.8x40 }
    promql_expr_test:
      - { expr: ALERTS, eval_time: 35m, exp_samples: [] }
