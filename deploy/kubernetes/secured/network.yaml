# Metrics need no token, and the API speaks plain HTTP, so each is open to one namespace only.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: lineage
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: lineage}
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: monitoring}
      ports: [{port: metrics}]
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: ingress}
      ports: [{port: http}]
