apiVersion: keda.sh/v1alpha1
kind: TriggerAuthentication
metadata:
  name: lineage-kafka
spec:
  secretTargetRef:
    - {parameter: password, name: lineage, key: kafka-password}
    - {parameter: ca, name: lineage, key: ca.crt}
  env:
    - {parameter: username, name: LINEAGE_KAFKA_USERNAME}
