apiVersion: v1
kind: Namespace
metadata:
  name: lineage
  labels:
    pod-security.kubernetes.io/enforce: restricted
