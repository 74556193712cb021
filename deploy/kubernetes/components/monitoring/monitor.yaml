apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: lineage
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: lineage}
    matchExpressions:
      - {key: app.kubernetes.io/component, operator: In, values: [projector, api]}
  podMetricsEndpoints:
    - port: metrics
      interval: 15s
      relabelings:
        # The jobs' names that the alerts use.
        - action: replace
          sourceLabels: [__meta_kubernetes_pod_label_app_kubernetes_io_component]
          targetLabel: job
          replacement: lineage-$1
