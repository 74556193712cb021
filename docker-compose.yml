# The whole pipeline on one machine. See docs/deploy.md.
name: lineage

x-postgres-password: &postgres-password ${PIPELINE_POSTGRES_PASSWORD:-local-postgres}
x-connector-password: &connector-password ${PIPELINE_CONNECTOR_PASSWORD:-local-connector}

x-lineage: &lineage
  build:
    context: .
    dockerfile: deploy/Dockerfile
  environment:
    LINEAGE_POSTGRES_URL: postgresql://lineage@postgres:5432/lineage
    LINEAGE_POSTGRES_PASSWORD: *postgres-password
    LINEAGE_KAFKA_BOOTSTRAP_SERVERS: kafka:9092
    LINEAGE_CONNECT_URL: http://connect:8083
    LINEAGE_CONNECTOR_PASSWORD: *connector-password
    NEO4J_URI: bolt://neo4j:7687
    NEO4J_PASSWORD: ${PIPELINE_NEO4J_PASSWORD:-local-neo4j}
  init: true
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  # On disk, since verify's scratch file grows with the tables.
  volumes: [/tmp]

x-checks: &checks
  interval: 10s
  timeout: 10s
  retries: 6
  start_period: 3m

services:
  postgres:
    image: postgres:18.6
    command: [postgres, -c, wal_level=logical, -c, max_slot_wal_keep_size=10GB]
    environment:
      POSTGRES_USER: lineage
      POSTGRES_PASSWORD: *postgres-password
    ports: ["127.0.0.1:${PIPELINE_POSTGRES_PORT:-5432}:5432"]
    volumes: ["postgres:/var/lib/postgresql"]
    shm_size: 256m
    restart: unless-stopped
    healthcheck:
      <<: *checks
      # Over TCP, since the server that creates the database listens on a socket only.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=lineage]

  # Kafka and Connect ask for no login, so they publish no port.
  kafka:
    image: apache/kafka:4.4.0
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://127.0.0.1:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@127.0.0.1:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    volumes: ["kafka:/var/lib/kafka/data"]
    restart: unless-stopped
    stop_grace_period: 30s
    healthcheck:
      <<: *checks
      test: [CMD, /opt/kafka/bin/kafka-topics.sh, --bootstrap-server, "kafka:9092", --list]
      interval: 30s  # each check starts a JVM
      timeout: 30s

  connect:
    image: quay.io/debezium/connect:3.7.1.Final
    environment:
      BOOTSTRAP_SERVERS: kafka:9092
      GROUP_ID: connect
      CONFIG_STORAGE_TOPIC: connect.configs
      OFFSET_STORAGE_TOPIC: connect.offsets
      STATUS_STORAGE_TOPIC: connect.statuses
      OFFSET_FLUSH_INTERVAL_MS: 5000
      # There is one worker, so nothing is gained by waiting for a lost one to return.
      CONNECT_SCHEDULED_REBALANCE_MAX_DELAY_MS: 0
      # The connector holds a reference, so the password is in no topic and no REST answer.
      CONNECT_CONFIG_PROVIDERS: env
      CONNECT_CONFIG_PROVIDERS_ENV_CLASS: org.apache.kafka.common.config.provider.EnvVarConfigProvider
      CONNECT_CONFIG_PROVIDERS_ENV_PARAM_ALLOWLIST_PATTERN: LINEAGE_CONNECTOR_PASSWORD
      LINEAGE_CONNECTOR_PASSWORD: *connector-password
    depends_on:
      kafka: {condition: service_healthy}
    restart: unless-stopped
    stop_grace_period: 30s
    healthcheck:
      <<: *checks
      test: [CMD, curl, --fail, --silent, "http://127.0.0.1:8083/health"]

  neo4j:
    image: neo4j:5.26.30-community
    environment:
      NEO4J_AUTH: neo4j/${PIPELINE_NEO4J_PASSWORD:-local-neo4j}
      NEO4J_server_memory_heap_max__size: 1g
      NEO4J_server_memory_pagecache_size: 1g
      NEO4J_dbms_usage__report_enabled: "false"
      NEO4J_client_allow__telemetry: "false"
    ports: ["127.0.0.1:7474:7474", "127.0.0.1:7687:7687"]
    volumes: ["neo4j:/data"]
    restart: unless-stopped
    stop_grace_period: 60s
    healthcheck:
      <<: *checks
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:7474/"]

  setup:
    <<: *lineage
    # With no count, it still passes after `lineage grow`.
    command: [setup]
    depends_on:
      postgres: {condition: service_healthy}
      connect: {condition: service_healthy}
      neo4j: {condition: service_healthy}

  projector:
    <<: *lineage
    command: [run]
    depends_on:
      setup: {condition: service_completed_successfully}
    restart: unless-stopped
    stop_grace_period: 60s
    healthcheck:
      <<: *checks
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:9464/readyz')"]

  api:
    <<: *lineage
    command: [serve, --host, 0.0.0.0]
    ports: ["127.0.0.1:8642:8642", "127.0.0.1:4317:4317"]
    depends_on:
      setup: {condition: service_completed_successfully}
    restart: unless-stopped
    healthcheck:
      <<: *checks
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8642/readyz')"]

  prometheus:
    profiles: [monitoring]
    image: prom/prometheus:v3.13.2
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./deploy/prometheus:/etc/prometheus:ro
      - prometheus:/prometheus
    restart: unless-stopped
    healthcheck:
      <<: *checks
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:9090/-/ready"]

  grafana:
    profiles: [monitoring]
    image: grafana/grafana:12.4.3
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${PIPELINE_GRAFANA_PASSWORD:-local-grafana}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/lineage.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./deploy/grafana/provisioning:/etc/grafana/provisioning:ro
      - ./deploy/grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    depends_on:
      prometheus: {condition: service_healthy}
    restart: unless-stopped
    healthcheck:
      <<: *checks
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:3000/api/health"]

volumes:
  postgres:
  kafka:
  neo4j:
  prometheus:
  grafana:
