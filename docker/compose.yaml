# Run `sh docker/secrets.sh` once, then `docker compose -f docker/compose.yaml up --detach`.
# With NVIDIA GPUs, add COMPOSE_PROFILES=gpu to docker/.env. The guide is docs/cluster.md.
name: ocuflow

x-secret-s3: &s3
  AWS_ACCESS_KEY_ID: ${AWS_ACCESS_KEY_ID:?run docker/secrets.sh}
  AWS_SECRET_ACCESS_KEY: ${AWS_SECRET_ACCESS_KEY:?run docker/secrets.sh}
  AWS_ENDPOINT_URL: http://s3:8333

x-database: &database
  POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?run docker/secrets.sh}
  POSTGRES_ADDRESS: postgres:5432

x-records: &records
  <<: *database
  OCUFLOW_RECORDS: /srv/records
  OCUFLOW_SAMPLE_CLEARED: ${OCUFLOW_SAMPLE_CLEARED:-0.1}

x-worker-environment: &worker-environment
  <<: *s3
  MLFLOW_PASSWORD: ${MLFLOW_PASSWORD:?run docker/secrets.sh}
  PREFECT_PASSWORD: ${PREFECT_PASSWORD:?run docker/secrets.sh}
  MLFLOW_TRACKING_URI: http://mlflow:5000
  PREFECT_API_URL: http://prefect:4200/api
  OCUFLOW_REPOSITORY: ${OCUFLOW_REPOSITORY:?add the git URL of your workspace to docker/.env}
  OCUFLOW_BRANCH: ${OCUFLOW_BRANCH:-}
  OCUFLOW_WEBHOOK_URL: ${OCUFLOW_WEBHOOK_URL:-}
  WORKER_HEALTH: "1"

x-health: &health
  interval: 10s
  retries: 6
  start_period: 2m

x-ocuflow: &ocuflow
  build: { context: .., dockerfile: docker/Dockerfile }
  init: true
  logging: { driver: local } # which rotates its files
  restart: unless-stopped

x-worker: &worker
  <<: *ocuflow
  depends_on:
    mlflow: { condition: service_healthy }
    prefect: { condition: service_healthy }
  shm_size: 8gb # loader processes pass batches through it
  healthcheck:
    <<: *health
    test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://localhost:8080/health')"]

services:
  postgres:
    image: postgres:17
    restart: unless-stopped
    environment: { <<: *database, POSTGRES_USER: ocuflow }
    volumes:
      - postgres:/var/lib/postgresql/data
      - ./databases.sql:/docker-entrypoint-initdb.d/databases.sql:ro
    healthcheck:
      <<: *health
      test: [CMD, pg_isready, --host=127.0.0.1, --username=ocuflow, --dbname=records]

  s3:
    image: chrislusf/seaweedfs:4.18
    restart: unless-stopped
    entrypoint: [sh, /s3.sh]
    environment: { <<: *s3, S3_DATA: /data, BIND: 0.0.0.0 }
    ports: ["127.0.0.1:8333:8333"]
    volumes:
      - s3:/data
      - ./s3.sh:/s3.sh:ro
    healthcheck:
      <<: *health
      test: [CMD, wget, -q, -O, /dev/null, "http://127.0.0.1:8333/healthz"]

  mlflow:
    <<: *ocuflow
    command: [/opt/ocuflow/mlflow/server.sh]
    environment:
      <<: [*s3, *database]
      MLFLOW_PASSWORD: ${MLFLOW_PASSWORD:?run docker/secrets.sh}
      MLFLOW_SECRET_KEY: ${MLFLOW_SECRET_KEY:?run docker/secrets.sh}
      MLFLOW_PUBLIC_URL: ${MLFLOW_PUBLIC_URL:-}
      BIND: 0.0.0.0
    ports: ["127.0.0.1:5000:5000"]
    depends_on:
      postgres: { condition: service_healthy }
      s3: { condition: service_healthy }
    healthcheck:
      <<: *health
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://localhost:5000/health')"]

  prefect:
    <<: *ocuflow
    command: [/opt/ocuflow/docker/prefect.sh]
    environment:
      <<: *database
      PREFECT_PASSWORD: ${PREFECT_PASSWORD:?run docker/secrets.sh}
      BIND: 0.0.0.0
    ports: ["127.0.0.1:4200:4200"]
    depends_on:
      postgres: { condition: service_healthy }
    healthcheck:
      <<: *health
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://localhost:4200/api/health')"]

  server:
    <<: *ocuflow
    command: [/opt/ocuflow/docker/server.sh]
    environment:
      <<: [*s3, *records]
      MLFLOW_PASSWORD: ${MLFLOW_PASSWORD:?run docker/secrets.sh}
      MLFLOW_TRACKING_URI: http://mlflow:5000
      OCUFLOW_REPOSITORY: ${OCUFLOW_REPOSITORY:?add the git URL of your workspace to docker/.env}
      OCUFLOW_BRANCH: ${OCUFLOW_BRANCH:-}
      OCUFLOW_MODEL: ${OCUFLOW_MODEL:-}
      BIND: 0.0.0.0
    ports: ["127.0.0.1:8000:8000"]
    volumes: ["server:/home/ocuflow", "records:/srv/records"]
    stop_grace_period: 40s
    depends_on:
      postgres: { condition: service_healthy }
      mlflow: { condition: service_healthy }
    healthcheck: # /health would fail until there is a champion
      <<: *health
      test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://localhost:8000/sign-in')"]

  cpu-worker:
    <<: *worker
    command: [/opt/ocuflow/docker/worker.sh, cpu]
    environment:
      <<: [*worker-environment, *records]
      OCUFLOW_TRAIN_ON_CPU: ${OCUFLOW_TRAIN_ON_CPU:-1} # while the gpu pool has no worker
      WORKER_RUNS: "2"
    volumes: ["cpu-worker:/home/ocuflow", "records:/srv/records"]

  gpu-worker:
    <<: *worker
    profiles: [gpu]
    build: { context: .., dockerfile: docker/Dockerfile, args: { TORCH: cuda } }
    command: [/opt/ocuflow/docker/worker.sh, gpu]
    environment: { <<: *worker-environment, OCUFLOW_DEVICE: cuda, WORKER_RUNS: "${GPUS:-1}" }
    volumes: ["gpu-worker:/home/ocuflow"]
    deploy:
      resources:
        reservations:
          devices: [{ driver: nvidia, count: all, capabilities: [gpu] }]

volumes:
  postgres:
  s3:
  records:
  server:
  cpu-worker:
  gpu-worker:
