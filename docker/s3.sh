#!/bin/sh
# SeaweedFS with the bucket `ocuflow`. Only its S3 gateway has authentication, so only that leaves loopback.
set -eu
: "${AWS_ACCESS_KEY_ID:?}" "${AWS_SECRET_ACCESS_KEY:?}" "${S3_DATA:?}"
master=${S3_MASTER_PORT:-9333}
master_grpc=${S3_MASTER_PORT_GRPC:-19333}
(umask 077 && cat >"$S3_DATA/identities.json") <<END
{"identities": [{"name": "ocuflow", "actions": ["Admin", "Read", "List", "Tagging", "Write"],
  "credentials": [{"accessKey": "$AWS_ACCESS_KEY_ID", "secretKey": "$AWS_SECRET_ACCESS_KEY"}]}]}
END
(
  until echo s3.bucket.list | weed shell -master="127.0.0.1:$master.$master_grpc" 2>/dev/null | grep -q ocuflow; do
    echo s3.bucket.create -name ocuflow | weed shell -master="127.0.0.1:$master.$master_grpc" || true
    sleep 1
  done
) &
exec weed server -dir="$S3_DATA" -ip=127.0.0.1 -ip.bind=127.0.0.1 \
  -master.port="$master" -master.port.grpc="$master_grpc" -master.peers=none -master.telemetry=false \
  -master.volumeSizeLimitMB=1024 -volume.max=0 -volume.preStopSeconds=0 \
  -volume.port="${S3_VOLUME_PORT:-8080}" -volume.port.grpc="${S3_VOLUME_PORT_GRPC:-18080}" \
  -filer.port="${S3_FILER_PORT:-8888}" -filer.port.grpc="${S3_FILER_PORT_GRPC:-18888}" \
  -s3 -s3.config="$S3_DATA/identities.json" -s3.ip.bind="${BIND:-127.0.0.1}" -s3.port.iceberg=0 \
  -s3.port="${S3_PORT:-8333}" -s3.port.grpc="${S3_PORT_GRPC:-18333}"
