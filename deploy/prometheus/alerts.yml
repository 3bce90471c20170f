# Every API replica reports the same queue and task gauges, hence the max() and min() around them.
groups:
  - name: clipshift-serving
    rules:
      - alert: ClipshiftApiDown
        expr: absent(up{job="clipshift-api"} == 1)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: No API replica can be scraped. Check the API's log and the metrics key.

      - alert: ClipshiftNoWorkers
        expr: max(clipshift_workers) == 0
        for: 3m
        labels: { severity: critical }
        annotations:
          summary: No worker is answering. Check the workers' logs.

      - alert: ClipshiftWorkerUnreachable
        expr: up{job="clipshift-worker"} == 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: The worker {{ $labels.instance }} cannot be scraped. Check its log.

      - alert: ClipshiftBackendDown
        expr: min by (backend) (clipshift_backend_up) == 0
        for: 1m
        labels: { severity: critical }
        annotations:
          summary: The {{ $labels.backend }} does not answer. Check its Redis.

      - alert: ClipshiftServerErrors
        expr: |
          sum(rate(clipshift_requests_total{status=~"5..", route!~"/healthz|/readyz|/metrics"}[5m]))
            / sum(rate(clipshift_requests_total{route!~"/healthz|/readyz|/metrics"}[5m])) > 0.05
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests fail. See errors by code."

      - alert: ClipshiftOverloaded
        expr: |
          sum(rate(clipshift_requests_total{status="429"}[5m]))
            / sum(rate(clipshift_requests_total{route!~"/healthz|/readyz|/metrics"}[5m])) > 0.05
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests are turned away. Add workers."

      - alert: ClipshiftSlowAnswers
        expr: |
          histogram_quantile(0.95, sum by (le) (
            rate(clipshift_request_seconds_bucket{route=~"/classify|.*/hf"}[5m])
          )) > 30
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: One classification in twenty takes over 30 seconds. Add workers.

  - name: clipshift-learning
    rules:
      - alert: ClipshiftLearnerBehind
        expr: max by (task) (clipshift_task_learner_lag_images) > 2000
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.task }} learns slower than images arrive. Raise CLIPSHIFT_LEARNER_SHARE."

      - alert: ClipshiftUpdatesWithheld
        expr: max by (task, reason) (clipshift_task_withheld) == 1
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.task }} publishes no updates ({{ $labels.reason }}). Read its status."

      - alert: ClipshiftWorseThanZeroShot
        expr: |
          max by (task) (clipshift_task_holdout_zero_shot_accuracy - clipshift_task_holdout_accuracy)
            > 0.05
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.task }} is worse than zero-shot on its holdout. Restore or reset it."

      - alert: ClipshiftFarFromZeroShot
        expr: min by (task) (clipshift_task_agreement) < 0.4
        for: 30m
        labels: { severity: info }
        annotations:
          summary: "{{ $labels.task }} overrules zero-shot on most images. Check some answers."
