#!/bin/bash
# Fills the shared cache with one task for each CPU of a Ray cluster.
#
#   RAY_ADDRESS=head:6379 deploy/ray/prepare.sh /data/train.toml s3://bucket/seqfeed
#
# Every node needs seqfeed, and the job's files at the same paths.
set -euo pipefail

seqfeed prepare "${1:?give a job file}" --ray --shared-cache "${2:?give the shared cache}" \
    --cache "${SEQFEED_CACHE:-/tmp/seqfeed-cache}" --cache-size 4GB
