apiVersion: 1
providers:
  - name: passerby
    options: {path: /etc/grafana/provisioning/dashboards}
