# A trial on one machine, with no authentication: docker compose -f deploy/compose.yaml up --build
x-hushstream: &hushstream
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  read_only: true
  tmpfs: [/tmp]
  restart: unless-stopped
  depends_on:
    topic: { condition: service_completed_successfully }

services:
  kafka:
    image: &kafka apache/kafka:4.3.1
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: PLAINTEXT://:9092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: PLAINTEXT://kafka:9092
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    healthcheck:
      test: /opt/kafka/bin/kafka-topics.sh --bootstrap-server kafka:9092 --list
      interval: 10s
      timeout: 20s
      retries: 12

  topic:
    image: *kafka
    command: >-
      /opt/kafka/bin/kafka-topics.sh --bootstrap-server kafka:9092
      --create --if-not-exists --topic visits --partitions 6 --config retention.ms=3600000
    depends_on:
      kafka: { condition: service_healthy }

  worker:
    <<: *hushstream
    command: serve /pipelines/clinic.toml --brokers kafka:9092 --listen 0.0.0.0:9464
    volumes: ["./pipelines:/pipelines:ro"]
    ports: ["127.0.0.1:9464-9465:9464"]
    deploy:
      replicas: 2

  feeder:
    <<: *hushstream
    # The public RAND rows, over and over. Repeating real people's events would void their privacy.
    entrypoint: [sh, -c]
    command:
      - >-
        python /repository/scripts/example_data.py clinic --endless |
        hushstream produce /repository/deploy/pipelines/clinic.toml - --brokers kafka:9092 --events-per-second 1000
    init: true
    volumes: ["..:/repository:ro"]

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes: ["./prometheus:/etc/prometheus:ro"]
    ports: ["127.0.0.1:9090:9090"]

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /var/lib/grafana/dashboards/hushstream.json
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboards:/var/lib/grafana/dashboards:ro
    ports: ["127.0.0.1:3000:3000"]
