# An example to copy: TLS and a login for every service. Put in your own image and addresses.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

namespace: lineage

resources: [../base, namespace.yaml, network.yaml, keda-login.yaml]

components: [../components/keda, ../components/monitoring]

images:
  - {name: lineage-pipeline, newName: lineage-pipeline, newTag: 0.1.0}

configMapGenerator:
  - name: lineage
    behavior: merge
    literals:
      - PARTITIONS=8
      - LINEAGE_POSTGRES_URL=postgresql://lineage@postgres.data.svc:5432/lineage?sslmode=verify-full&sslrootcert=/etc/lineage/ca.crt
      - LINEAGE_KAFKA_BOOTSTRAP_SERVERS=kafka.data.svc:9093
      - LINEAGE_KAFKA_SECURITY_PROTOCOL=SASL_SSL
      - LINEAGE_KAFKA_SASL_MECHANISM=SCRAM-SHA-512
      - LINEAGE_KAFKA_USERNAME=lineage
      - LINEAGE_KAFKA_PASSWORD_FILE=/etc/lineage/kafka-password
      - LINEAGE_KAFKA_CA_FILE=/etc/lineage/ca.crt
      - LINEAGE_CONNECT_URL=https://connect.data.svc:8443
      - LINEAGE_CONNECT_USERNAME=lineage
      - LINEAGE_CONNECT_PASSWORD_FILE=/etc/lineage/connect-password
      - LINEAGE_CONNECT_CA_FILE=/etc/lineage/ca.crt
      # The path in this one is in Connect's pods.
      - LINEAGE_CONNECTOR_POSTGRES_URL=postgresql://postgres.data.svc:5432/lineage?sslmode=verify-full&sslrootcert=/mnt/lineage/ca.crt
      - LINEAGE_CONNECTOR_PASSWORD_FILE=/etc/lineage/connector-password
      - NEO4J_URI=bolt+s://neo4j.data.svc:7687
      - NEO4J_CA_FILE=/etc/lineage/ca.crt

patches:
  - target: {kind: ScaledObject}
    patch: |
      - {op: add, path: /spec/triggers/0/metadata/tls, value: enable}
      - {op: add, path: /spec/triggers/0/metadata/sasl, value: scram_sha512}
      - {op: add, path: /spec/triggers/0/authenticationRef, value: {name: lineage-kafka}}
