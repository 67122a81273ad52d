#!/bin/sh
# A worker for the pool `cpu` or `gpu`. WORKER_RUNS is how many flow runs it takes at once: one for each GPU.
set -eu
pool=${1:?cpu or gpu}
: "${OCUFLOW_REPOSITORY:?}" "${PREFECT_API_URL:?}" "${MLFLOW_TRACKING_URI:?}"
export PREFECT_API_AUTH_STRING="ocuflow:${PREFECT_PASSWORD:?}"
export MLFLOW_TRACKING_USERNAME=ocuflow MLFLOW_TRACKING_PASSWORD="${MLFLOW_PASSWORD:?}"
export DO_NOT_TRACK=1 AWS_EC2_METADATA_DISABLED=true
if [ -n "${OCUFLOW_RECORDS:-}" ] && [ -n "${POSTGRES_ADDRESS:-}" ]; then
  export OCUFLOW_RECORDS_URL="postgresql://ocuflow:${POSTGRES_PASSWORD:?}@$POSTGRES_ADDRESS/records"
fi

if [ "$pool" = cpu ]; then # the pools and the schedule, as committed
  workspace=$(mktemp -d)
  git clone --quiet ${OCUFLOW_BRANCH:+--branch "$OCUFLOW_BRANCH"} "$OCUFLOW_REPOSITORY" "$workspace"
  (cd "$workspace" && ocuflow deploy)
  rm -rf "$workspace"
fi
exec prefect worker start --pool "$pool" --type process --install-policy never --limit "${WORKER_RUNS:-1}" \
  ${WORKER_HEALTH:+--with-healthcheck}
