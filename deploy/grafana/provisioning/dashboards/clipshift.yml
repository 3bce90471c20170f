apiVersion: 1

providers:
  - name: clipshift
    type: file
    options:
      path: /var/lib/grafana/dashboards
