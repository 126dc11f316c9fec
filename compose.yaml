# docker compose up --build                          the pipeline, and a demo that checks it
# docker compose --profile tests run --build tests   the test suite, against the same servers
name: inorder

x-inorder: &inorder
  build:
    context: .
    target: runtime
  init: true
  environment: &settings
    INORDER_KAFKA: kafka:19092
    INORDER_DATABASE: postgresql://inorder:${POSTGRES_PASSWORD:-inorder}@postgres:5432/inorder
  depends_on:
    kafka: { condition: service_healthy }
    postgres: { condition: service_healthy }

x-worker: &worker
  <<: *inorder
  depends_on:
    migrate: { condition: service_completed_successfully }
  deploy:
    replicas: 2
  restart: unless-stopped
  stop_grace_period: 30s
  healthcheck: &healthcheck
    test:
      - CMD
      - python
      - -c
      - import urllib.request; urllib.request.urlopen("http://127.0.0.1:9100/readyz", timeout=3)
    interval: 5s
    timeout: 5s
    retries: 6
    start_period: 60s

x-api: &api
  <<: *worker
  command: inorder api --host 0.0.0.0 --port 8000
  environment:
    <<: *settings
    # Anyone can read these defaults. Set your own before you publish a port beyond loopback.
    INORDER_READ_TOKEN: ${INORDER_READ_TOKEN:-local-read-token}
    INORDER_WRITE_TOKEN: ${INORDER_WRITE_TOKEN:-local-write-token}
  deploy:
    replicas: 1
  healthcheck:
    <<: *healthcheck
    test:
      - CMD
      - python
      - -c
      - import urllib.request; urllib.request.urlopen("http://127.0.0.1:8000/readyz", timeout=3)

services:
  kafka:
    image: apache/kafka:4.4.0
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: CONTROLLER://:29093,HOST://:9092,INTERNAL://:19092
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:${KAFKA_PORT:-9092},INTERNAL://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: CONTROLLER:PLAINTEXT,HOST:PLAINTEXT,INTERNAL:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INTERNAL
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:29093
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_LOG_DIRS: /var/lib/kafka/data
    ports:
      - 127.0.0.1:${KAFKA_PORT:-9092}:9092
    volumes:
      - kafka:/var/lib/kafka/data
    restart: unless-stopped
    healthcheck:
      test: /opt/kafka/bin/kafka-topics.sh --bootstrap-server kafka:19092 --list
      interval: 10s
      timeout: 20s
      retries: 6
      start_period: 60s

  postgres:
    image: postgres:18.6
    command: -c max_connections=200 -c shared_buffers=512MB -c max_wal_size=4GB -c jit=off
    environment:
      POSTGRES_USER: inorder
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-inorder}
    shm_size: 256mb
    ports:
      - 127.0.0.1:${POSTGRES_PORT:-5432}:5432
    volumes:
      - postgres:/var/lib/postgresql
    restart: unless-stopped
    healthcheck:
      # Over TCP, because the server that the image runs while it sets up has only a socket file.
      test: pg_isready --host 127.0.0.1 --username inorder
      interval: 2s
      timeout: 5s
      retries: 30

  migrate:
    <<: *inorder
    command: inorder migrate

  processor:
    <<: *worker
    command: inorder processor --metrics-port 9100

  sink:
    <<: *worker
    command: inorder sink --metrics-port 9100

  api-1: *api
  api-2: *api

  nginx:
    image: nginx:1.28
    ports:
      - 127.0.0.1:${API_PORT:-8000}:8000
    volumes:
      - ./deploy/nginx.conf:/etc/nginx/conf.d/default.conf:ro
    restart: unless-stopped
    # nginx looks the replicas up once, so it starts again when one of them is replaced.
    depends_on:
      api-1: { condition: service_healthy, restart: true }
      api-2: { condition: service_healthy, restart: true }

  demo:
    <<: *inorder
    command: inorder demo --external
    depends_on:
      processor: { condition: service_healthy }
      sink: { condition: service_healthy }

  tests:
    <<: *inorder
    profiles: [tests]
    build:
      context: .
      target: tests
    command: pytest

volumes:
  kafka:
  postgres:
