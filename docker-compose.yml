# Counterfoil on one machine, on Stellar's testnet, with Mailpit in place of a mail provider.
# Every port is published on loopback only. See docs/how-to/deployment.md before changing that.
name: counterfoil

x-image: &image
  image: counterfoil
  pull_policy: never
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-service: &service
  <<: *image
  restart: unless-stopped
  # A send that is on the wire gets 10 s for its reply.
  stop_grace_period: 30s
  env_file:
    - deploy/compose.env
    - { path: deploy/local.env, required: false }
  depends_on:
    migrate: { condition: service_completed_successfully }

x-health: &health
  interval: 15s
  timeout: 10s
  start_period: 60s

# This PostgreSQL has no TLS, and only the other containers can reach it.
x-database-urls:
  - &verifier-database
    COUNTERFOIL_VERIFIER_DATABASE_URL: postgresql://counterfoil_verifier:${VERIFIER_PASSWORD:-local-only-verifier}@postgres:5432/counterfoil?sslmode=disable
  - &receipts-database
    COUNTERFOIL_RECEIPTS_DATABASE_URL: postgresql://counterfoil_receipts:${RECEIPTS_PASSWORD:-local-only-receipts}@postgres:5432/counterfoil?sslmode=disable
  - &ingest-database
    COUNTERFOIL_INGEST_DATABASE_URL: postgresql://counterfoil_ingest:${INGEST_PASSWORD:-local-only-ingest}@postgres:5432/counterfoil?sslmode=disable

services:
  kafka:
    image: apache/kafka:4.3.2
    restart: unless-stopped
    ports: ["127.0.0.1:9094:9094"]
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      KAFKA_NODE_ID: "1"
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: INSIDE://:9092,CONTROLLER://:9093,HOST://:9094
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:9092,HOST://127.0.0.1:9094
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT,HOST:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: "1"
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: "1"
    healthcheck:
      <<: *health
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "kafka:9092"]

  postgres:
    image: postgres:18
    restart: unless-stopped
    volumes: ["postgres:/var/lib/postgresql"]
    environment:
      POSTGRES_DB: counterfoil
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-local-only-postgres}
    healthcheck:
      <<: *health
      # Over TCP, on which the image's temporary first server does not listen.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=postgres]

  mailpit:
    image: axllent/mailpit:v1.30.1
    restart: unless-stopped
    ports: ["127.0.0.1:8025:8025"]
    environment:
      MP_DISABLE_VERSION_CHECK: "true"
      MP_SMTP_DISABLE_RDNS: "true"

  roles:
    image: postgres:18
    user: postgres
    working_dir: /deploy
    volumes:
      - ./deploy/roles.sql:/deploy/roles.sql:ro
      - ./deploy/passwords.sql:/deploy/passwords.sql:ro
    command: [psql, --set=ON_ERROR_STOP=1, --file=roles.sql, --file=passwords.sql]
    environment:
      PGHOST: postgres
      PGUSER: postgres
      PGDATABASE: counterfoil
      PGPASSWORD: ${POSTGRES_PASSWORD:-local-only-postgres}
      VERIFIER_PASSWORD: ${VERIFIER_PASSWORD:-local-only-verifier}
      RECEIPTS_PASSWORD: ${RECEIPTS_PASSWORD:-local-only-receipts}
      INGEST_PASSWORD: ${INGEST_PASSWORD:-local-only-ingest}
    depends_on:
      postgres: { condition: service_healthy }

  migrate:
    <<: *service
    # Only here, since parallel builds of one tag can fail. The services wait for this container.
    build: { context: ., dockerfile: deploy/Dockerfile }
    pull_policy: build
    restart: "no"
    command: [migrate]
    environment:
      <<: [*verifier-database, *receipts-database, *ingest-database]
    depends_on:
      kafka: { condition: service_healthy }
      roles: { condition: service_completed_successfully }

  verifier:
    <<: *service
    command: [run, verifier]
    environment: *verifier-database
    ports: ["127.0.0.1:8101:8101"]
    healthcheck:
      <<: *health
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8101/healthz')"]

  receipts:
    <<: *service
    command: [run, receipts]
    environment: *receipts-database
    ports: ["127.0.0.1:8102:8102"]
    healthcheck:
      <<: *health
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8102/healthz')"]

  ingest:
    <<: *service
    command: [run, ingest]
    environment: *ingest-database
    ports: ["127.0.0.1:8103:8103"]
    healthcheck:
      <<: *health
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8103/healthz')"]

  console:
    <<: *service
    command: [run, console]
    ports: ["127.0.0.1:8100:8100"]
    healthcheck:
      <<: *health
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8100/healthz')"]

volumes:
  kafka:
  postgres:
