apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: lineage-projector
spec:
  scaleTargetRef: {name: lineage-projector}
  # Never 0: projectors also report the pipeline's health.
  minReplicaCount: 1
  maxReplicaCount: 0  # replaced by PARTITIONS
  advanced:
    horizontalPodAutoscalerConfig:
      behavior:
        # Each change of size rebalances the group.
        scaleDown: {stabilizationWindowSeconds: 600}
  triggers:
    - type: kafka
      metadata:
        # With no topic named, KEDA takes those that the group has offsets for.
        bootstrapServersFromEnv: LINEAGE_KAFKA_BOOTSTRAP_SERVERS
        consumerGroupFromEnv: LINEAGE_NAME
        lagThreshold: "20000"
        offsetResetPolicy: earliest
        # More replicas do not help a partition that waits for Neo4j.
        excludePersistentLag: "true"
        # The protocol to speak. The default, 1.0.0, is older than Kafka 4 supports.
        version: 3.6.0
