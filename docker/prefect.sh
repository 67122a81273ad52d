#!/bin/sh
# The Prefect server, on PostgreSQL and behind a password.
set -eu
export PREFECT_SERVER_DATABASE_CONNECTION_URL="postgresql+asyncpg://ocuflow:${POSTGRES_PASSWORD:?}@${POSTGRES_ADDRESS:?}/prefect"
export PREFECT_SERVER_API_AUTH_STRING="ocuflow:${PREFECT_PASSWORD:?}" PREFECT_SERVER_UI_API_URL=/api
export DO_NOT_TRACK=1 PREFECT_SERVER_ANALYTICS_ENABLED=false PREFECT_SERVER_UI_SHOW_PROMOTIONAL_CONTENT=false
# Prefect would copy its UI into its own installation, which is not ours to write.
export PREFECT_SERVER_UI_STATIC_DIRECTORY="${PREFECT_HOME:-$HOME/.prefect}/ui"
exec prefect server start --host "${BIND:-127.0.0.1}" --port "${PREFECT_PORT:-4200}"
