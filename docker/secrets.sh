#!/bin/sh
# Write new secrets to a file that only its owner can read: docker/.env, or the path given.
set -eu
file=${1:-$(dirname "$0")/.env}
if [ -e "$file" ]; then
  echo "$file exists, and the volumes may depend on its secrets; nothing was changed" >&2
  exit 1
fi
umask 077
for name in POSTGRES_PASSWORD AWS_ACCESS_KEY_ID AWS_SECRET_ACCESS_KEY MLFLOW_PASSWORD MLFLOW_SECRET_KEY PREFECT_PASSWORD; do
  echo "$name=$(od -An -N20 -tx1 /dev/urandom | tr -d ' \n')"
done >"$file"
echo "Wrote $file. Add OCUFLOW_REPOSITORY=<the git URL of your workspace> to it."
