#!/usr/bin/env bash
# The S3 server of tests/service/files/test_s3.py, from conda-forge. Without micromamba, that test skips.
set -euo pipefail
prefix="$1/seaweedfs"
if [ ! -x "$prefix/bin/weed" ] && command -v micromamba >/dev/null; then
    micromamba create --quiet --yes --prefix "$prefix" --channel conda-forge seaweedfs
fi
