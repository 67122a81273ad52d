#!/bin/sh
# `ocuflow serve` in a clone of the workspace, behind accounts. With arguments, it runs that ocuflow command instead.
set -eu
: "${OCUFLOW_REPOSITORY:?}" "${MLFLOW_TRACKING_URI:?}" "${OCUFLOW_RECORDS:?}"
export MLFLOW_TRACKING_USERNAME=ocuflow MLFLOW_TRACKING_PASSWORD="${MLFLOW_PASSWORD:?}"
export OCUFLOW_RECORDS_URL="postgresql://ocuflow:${POSTGRES_PASSWORD:?}@${POSTGRES_ADDRESS:?}/records"
export AWS_EC2_METADATA_DISABLED=true
workspace=${OCUFLOW_WORKDIR:-$HOME}/workspace

if [ $# -gt 0 ]; then
  [ ! -d "$workspace" ] || cd "$workspace"
  exec ocuflow "$@"
fi

# The app must know the test patients, whom the latest retraining has recorded.
refresh() {
  git fetch --quiet --prune origin || return
  git checkout --quiet --force --detach "$(git rev-parse --quiet --verify origin/ocuflow/retrain || echo origin/HEAD)"
  identities=$(sed -n 's|.*path: \(work/identities/.*\)|\1|p' dvc.lock 2>/dev/null | sort -u)
  [ -z "$identities" ] || dvc pull --quiet --force $identities
}

[ -d "$workspace" ] || git clone --quiet "$OCUFLOW_REPOSITORY" "$workspace"
cd "$workspace"
git remote set-url origin "$OCUFLOW_REPOSITORY"
git remote set-head origin "${OCUFLOW_BRANCH:---auto}" >/dev/null || true
refresh || echo "The record of identities could not be pulled; the next try is in 10 minutes." >&2
(while sleep 600 && kill -0 $$ 2>/dev/null; do refresh || true; done) &
exec ocuflow serve "${OCUFLOW_MODEL:?add the task to serve to docker/.env}" --wait --require-token --host "${BIND:-127.0.0.1}" --port "${SERVER_PORT:-8000}"
