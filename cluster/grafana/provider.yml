apiVersion: 1
providers:
  - {name: vda_dist, type: file, options: {path: /etc/grafana/dashboards}}
