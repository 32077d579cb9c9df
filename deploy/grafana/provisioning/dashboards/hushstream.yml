apiVersion: 1
providers:
  - name: hushstream
    type: file
    options:
      path: /var/lib/grafana/dashboards
