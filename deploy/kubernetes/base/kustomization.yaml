apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources: [setup.yaml, projector.yaml, api.yaml, verify.yaml]

labels:
  - pairs: {app.kubernetes.io/name: lineage}
    includeSelectors: true

patches:
  - path: pod.yaml
    target: {kind: Deployment|Job}

configMapGenerator:
  - name: lineage
    literals:
      # For setup, and the most replicas that KEDA starts.
      - PARTITIONS=4
      - LINEAGE_NAME=lineage
      - LINEAGE_POSTGRES_URL=postgresql://lineage@postgres:5432/lineage
      - LINEAGE_POSTGRES_PASSWORD_FILE=/etc/lineage/postgres-password
      - LINEAGE_KAFKA_BOOTSTRAP_SERVERS=kafka:9092
      - LINEAGE_CONNECT_URL=http://connect:8083
      - NEO4J_URI=bolt://neo4j:7687
      - NEO4J_PASSWORD_FILE=/etc/lineage/neo4j-password
