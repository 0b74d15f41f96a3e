# For the Prometheus Operator. Add the labels that your Prometheus selects PodMonitors by.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: vda
spec:
  selector:
    matchLabels:
      app.kubernetes.io/part-of: vda-dist
      ray.io/node-type: head
  podMetricsEndpoints:
    - port: vda-metrics
      interval: 15s
