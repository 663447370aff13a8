# NOT RUN: Docker was not available where this was written. A cluster on one machine, to try it. With
# PGPASSWORD, TERTULIA_OPERATOR_KEY and OPENAI_API_KEY set:
#   docker compose -f deploy/compose.yaml up --build
# Temporal's development server is not meant for production. See docs/deployment.md.
name: tertulia

x-tertulia: &tertulia
  build: { context: .., dockerfile: deploy/Dockerfile }
  init: true
  restart: unless-stopped
  stop_grace_period: 40s
  depends_on:
    postgres: { condition: service_healthy }
    temporal: { condition: service_healthy }

services:
  postgres:
    image: postgres:17
    environment:
      POSTGRES_USER: tertulia
      POSTGRES_PASSWORD: ${PGPASSWORD:?}
    volumes: ["store:/var/lib/postgresql/data"]
    healthcheck: { test: "pg_isready -h 127.0.0.1 -U tertulia", interval: 2s, retries: 30 }

  # It needs no volume: front ends queue any running turn again.
  temporal:
    image: temporalio/temporal:1.7.0
    command: server start-dev --headless --ip 0.0.0.0
    healthcheck: { test: ["CMD", "temporal", "operator", "cluster", "health"], interval: 2s, retries: 30 }

  front-end:
    <<: *tertulia
    command: >-
      serve /app/trip_guide.py:trip_guide --host 0.0.0.0
      --store postgresql://tertulia@postgres/tertulia --temporal temporal:7233
    environment:
      PGPASSWORD: ${PGPASSWORD:?}
      TERTULIA_OPERATOR_KEY: ${TERTULIA_OPERATOR_KEY:?}
      TERTULIA_API_KEYS: ${TERTULIA_API_KEYS:-}
    ports: ["127.0.0.1:8000-8001:8000"]
    deploy: { replicas: 2 }

  worker:
    <<: *tertulia
    command: >-
      worker /app/trip_guide.py:trip_guide
      --store postgresql://tertulia@postgres/tertulia --temporal temporal:7233
    environment:
      PGPASSWORD: ${PGPASSWORD:?}
      OPENAI_API_KEY: ${OPENAI_API_KEY:?}
    deploy: { replicas: 3 }

volumes:
  store:
