# `make up` writes the secrets to .env and starts this. There are no default secrets.
name: clipshift

x-clipshift: &clipshift
  build: .
  restart: unless-stopped
  stop_grace_period: 60s
  depends_on:
    queue: { condition: service_healthy }
    store: { condition: service_healthy }
  environment:
    CLIPSHIFT_API_KEY: ${CLIPSHIFT_API_KEY:?run make up}
    CLIPSHIFT_METRICS_KEY: ${CLIPSHIFT_METRICS_KEY:?run make up}
    CLIPSHIFT_CLASSIFY_KEY: ${CLIPSHIFT_CLASSIFY_KEY:-}
    CLIPSHIFT_MODEL: ${CLIPSHIFT_MODEL:-}
    CLIPSHIFT_REDIS_URL: redis://queue:6379
    CLIPSHIFT_STORE_URL: redis://store:6379
    CLIPSHIFT_REDIS_PASSWORD: ${REDIS_PASSWORD:?run make up}

x-redis: &redis
  image: redis:7.4-alpine
  restart: unless-stopped
  environment:
    REDISCLI_AUTH: ${REDIS_PASSWORD:?run make up}
  healthcheck:
    test: [CMD, redis-cli, -e, -p, "6379", ping]
    interval: 5s
    start_period: 2m

services:
  api:
    <<: *clipshift
    command: [api, --host, 0.0.0.0, --port, "8000"]
    ports: ["8000:8000"]
    healthcheck:
      test: [CMD, python, -c, "import httpx; httpx.get('http://127.0.0.1:8000/healthz').raise_for_status()"]
      interval: 10s

  worker:
    <<: *clipshift
    command: [worker, --host, 0.0.0.0, --metrics-port, "9101"]
    volumes: [models:/cache]
    healthcheck:
      test: [CMD, python, -c, "import httpx; httpx.get('http://127.0.0.1:9101/healthz').raise_for_status()"]
      interval: 10s
      start_period: 15m # the first start downloads the model

  # Holds pixels, so it never writes to disk.
  queue:
    <<: *redis
    command: [redis-server, --port, "6379", --requirepass, "${REDIS_PASSWORD}", --save, "",
              --appendonly, "no", --maxmemory, 2gb, --maxmemory-policy, noeviction]

  # Holds tasks. A write is on disk before it is acknowledged.
  store:
    <<: *redis
    command: [redis-server, --port, "6379", --requirepass, "${REDIS_PASSWORD}", --save, "",
              --appendonly, "yes", --appendfsync, always, --maxmemory, "${STORE_MEMORY:-4gb}",
              --maxmemory-policy, noeviction]
    volumes: [store:/data]

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    # A variable, so that a new key restarts it. During a rotation that is a list: it sends the first.
    environment:
      CLIPSHIFT_METRICS_KEY: ${CLIPSHIFT_METRICS_KEY:?run make up}
    entrypoint:
      - sh
      - -c
      - printenv CLIPSHIFT_METRICS_KEY | cut -d, -f1 > /run/secrets/metrics_key && exec prometheus "$$@"
      - prometheus
    command: [--config.file=/etc/prometheus/prometheus.yml, --storage.tsdb.path=/prometheus,
              "--web.listen-address=0.0.0.0:9090"]
    ports: ["127.0.0.1:9090:9090"]
    tmpfs: [/run/secrets]
    volumes: [./deploy/prometheus:/etc/prometheus:ro, prometheus:/prometheus]
    healthcheck:
      test: [CMD, promtool, query, instant, "http://127.0.0.1:9090", up]
      interval: 10s

  grafana:
    image: grafana/grafana:12.1.0
    restart: unless-stopped
    depends_on: [prometheus]
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?run make up}
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - grafana:/var/lib/grafana
      - ./deploy/grafana/provisioning:/etc/grafana/provisioning:ro
      - ./deploy/grafana/dashboards:/var/lib/grafana/dashboards:ro
    healthcheck:
      test: [CMD, wget, -q, --spider, "http://127.0.0.1:3000/api/health"]
      interval: 10s

volumes:
  models:
  store:
  prometheus:
  grafana:
