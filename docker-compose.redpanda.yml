# Redpanda in Kafka's place: docker compose -f docker-compose.yml -f docker-compose.redpanda.yml up
services:
  kafka:
    image: docker.redpanda.com/redpandadata/redpanda:v26.2.1
    command:
      - redpanda
      - start
      - --mode=dev-container
      - --smp=1
      - --kafka-addr=0.0.0.0:9092
      - --advertise-kafka-addr=kafka:9092
    environment: !reset {}
    volumes: !override ["redpanda:/var/lib/redpanda/data"]
    healthcheck:
      test: [CMD, rpk, cluster, info]

volumes:
  redpanda:
