apiVersion: 1
providers:
  - name: lineage
    type: file
    options:
      path: /etc/grafana/dashboards
