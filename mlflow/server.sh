#!/bin/sh
# The tracking server: PostgreSQL for records, S3 for artifacts, and a password for every request.
set -eu
: "${POSTGRES_PASSWORD:?}" "${MLFLOW_PASSWORD:?}" "${MLFLOW_SECRET_KEY:?}" "${AWS_ENDPOINT_URL:?}"
database=postgresql+psycopg2://ocuflow@${POSTGRES_ADDRESS:?}

MLFLOW_AUTH_CONFIG_PATH=$(mktemp)
sed "s|DATABASE|$database|" "$(dirname "$0")/auth.ini" >"$MLFLOW_AUTH_CONFIG_PATH"
export MLFLOW_AUTH_CONFIG_PATH PGPASSWORD="$POSTGRES_PASSWORD" MLFLOW_S3_ENDPOINT_URL="$AWS_ENDPOINT_URL"
export MLFLOW_AUTH_ADMIN_PASSWORD="$MLFLOW_PASSWORD" MLFLOW_FLASK_SERVER_SECRET_KEY="$MLFLOW_SECRET_KEY"
export DO_NOT_TRACK=1 MLFLOW_DISABLE_TELEMETRY=true MLFLOW_SERVER_ENABLE_JOB_EXECUTION=false

# MLflow refuses a Host or an Origin that it has not been told of, even its own UI's. A tunnel may have any port.
hosts="mlflow:*,localhost:*,127.0.0.1:*,${MLFLOW_SERVER_ALLOWED_HOSTS:-localhost}"
if [ -n "${MLFLOW_PUBLIC_URL:-}" ]; then
  origin=$(echo "${MLFLOW_PUBLIC_URL%/}" | tr '[:upper:]' '[:lower:]' | sed 's/:443$//')
  name=$(echo "$origin" | sed -nE 's|^https?://([^:/]+)(:[0-9]+)?$|\1|p')
  : "${name:?expected MLFLOW_PUBLIC_URL=https://HOST[:PORT], with no path}"
  hosts="$hosts,$name,$name:*"
  export MLFLOW_SERVER_CORS_ALLOWED_ORIGINS="$origin"
fi

exec mlflow server --app-name basic-auth --host "${BIND:-127.0.0.1}" --port "${MLFLOW_PORT:-5000}" \
  --workers "${MLFLOW_WORKERS:-2}" --allowed-hosts "$hosts" \
  --backend-store-uri "$database/mlflow" --artifacts-destination s3://ocuflow/mlflow
