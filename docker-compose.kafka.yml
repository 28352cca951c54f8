# One broker and two workers, for a single machine:
#
#   export TIDEMEM_HTTP_TOKEN=$(openssl rand -hex 16)
#   docker compose -f docker-compose.kafka.yml up --build
name: tidemem

services:
  kafka:
    image: apache/kafka:4.3.1
    restart: unless-stopped
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_LISTENERS: HOST://:9092,NETWORK://:19092,CONTROLLER://:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,NETWORK://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,NETWORK:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: NETWORK
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    healthcheck:
      test: /opt/kafka/bin/kafka-topics.sh --bootstrap-server kafka:19092 --list
      interval: 10s
      start_period: 60s

  worker:
    build: .
    restart: unless-stopped
    command: >-
      worker --kafka kafka:19092 --data-dir /data --host 0.0.0.0 --port 6066
      --lm=${TIDEMEM_LM_URL:-}
    deploy:
      replicas: 2
    depends_on:
      kafka:
        condition: service_healthy
    ports: ["127.0.0.1:6066-6069:6066"]
    volumes: ["worker:/data"]
    environment:
      TIDEMEM_HTTP_TOKEN: ${TIDEMEM_HTTP_TOKEN:?choose a token for the workers' HTTP routes}
      TIDEMEM_LM_API_KEY:
    stop_grace_period: 65s
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import urllib.request; urllib.request.urlopen("http://127.0.0.1:6066/ready")
      interval: 10s
      start_period: 5m

  # With `--profile gpu`, also export TIDEMEM_LM_URL=http://vllm:8000/v1. Memory work waits
  # until it has loaded its model.
  vllm:
    profiles: [gpu]
    image: vllm/vllm-openai:v0.27.1
    command:
      - ${TIDEMEM_LM_MODEL:-Qwen/Qwen2.5-7B-Instruct}
      # Or a model may pad its JSON with whitespace up to the cap.
      - '--structured-outputs-config={"backend": "xgrammar", "disable_any_whitespace": true}'
    shm_size: 8gb
    ports: ["127.0.0.1:8000:8000"]
    volumes: ["models:/root/.cache/huggingface"]
    environment: [HF_TOKEN, VLLM_NO_USAGE_STATS=1]
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, count: 1, capabilities: [gpu] }]

volumes:
  kafka:
  worker:
  models:
