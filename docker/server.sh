#!/bin/sh
# `ocuflow serve` in a clone of the workspace, behind accounts. With arguments, it runs that ocuflow command instead.
set -eu
: "${OCUFLOW_REPOSITORY:?}" "${MLFLOW_TRACKING_URI:?}" "${OCUFLOW_RECORDS:?}"
export MLFLOW_TRACKING_USERNAME=ocuflow MLFLOW_TRACKING_PASSWORD="${MLFLOW_PASSWORD:?}"
export OCUFLOW_RECORDS_URL="postgresql://ocuflow:${POSTGRES_PASSWORD:?}@${POSTGRES_ADDRESS:?}/records"
export AWS_EC2_METADATA_DISABLED=true
home=${OCUFLOW_WORKDIR:-$HOME}

if [ $# -gt 0 ]; then
  [ -f dvc.yaml ] || [ ! -d "$home/workspace" ] || cd "$home/workspace" # unless it is started in a workspace
  [ -z "${PREFECT_PASSWORD:-}" ] || export PREFECT_API_AUTH_STRING="ocuflow:$PREFECT_PASSWORD"
  exec ocuflow "$@"
fi

# The app hides the model's answer on test patients, whom the latest retraining has recorded. While this clone is
# behind, a grade may be wasted, but no test label can suffer: `validate` decides for itself which grades count.
pulled=
refresh() {
  git fetch --quiet --prune origin || return
  latest=$(git rev-parse --quiet --verify origin/ocuflow/retrain || git rev-parse origin/HEAD) || return
  [ "$latest" != "$pulled" ] || return 0
  git checkout --quiet --force --detach "$latest" || return
  identities=$(sed -n 's|.*path: \(work/identities/.*\)|\1|p' dvc.lock 2>/dev/null | sort -u)
  [ -z "$identities" ] || dvc pull --quiet --force $identities || return
  rm -rf .dvc/cache # whose earlier versions may have a forgotten patient
  pulled=$latest
}
refresh_or_warn() {
  refresh || echo "The record of identities could not be pulled; the next try is in a minute." >&2
}

[ -d "$home/workspace" ] || git clone --quiet "$OCUFLOW_REPOSITORY" "$home/workspace"
cd "$home/workspace"
git remote set-url origin "$OCUFLOW_REPOSITORY"
git fetch --quiet origin && git remote set-head origin "${OCUFLOW_BRANCH:---auto}" >/dev/null || true
refresh_or_warn
model=${OCUFLOW_MODEL:-$(ocuflow first-task)}

# The server does not start without an account. The first is for a device, and its token stays out of the log.
if [ ! -s "$home/camera.token" ] && [ -z "$(ocuflow accounts list)" ]; then
  (umask 077 && ocuflow accounts add camera --predict-only >"$home/camera.token")
  echo "The account camera may send photographs. Its token is in $home/camera.token."
fi

(while sleep 60 && kill -0 $$ 2>/dev/null; do refresh_or_warn; done) &
exec ocuflow serve "$model" --wait --require-token --host "${BIND:-127.0.0.1}" --port "${SERVER_PORT:-8000}"
