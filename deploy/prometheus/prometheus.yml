global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  - job_name: clipshift-api
    authorization:
      credentials_file: /run/secrets/metrics_key
    static_configs:
      - targets: ["api:8000"]

  # By DNS, so that `docker compose up --scale worker=N` finds every worker.
  - job_name: clipshift-worker
    authorization:
      credentials_file: /run/secrets/metrics_key
    dns_sd_configs:
      - { names: [worker], type: A, port: 9101 }
