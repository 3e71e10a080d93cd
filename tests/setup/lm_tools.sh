#!/usr/bin/env bash
# The real writers of token files, and TRL for its chat templates, for tests/service/{formats,chat}.
# Their own pins would replace NumPy and transformers, so they go into a folder without those.
set -euo pipefail
target="$1/lm-tools"
if [ ! -d "$target/streaming" ]; then
    "$1/bin/pip" install --quiet --no-deps --target "$target" trl==1.20.0 megatron-core==0.16.1 \
        brotli catalogue cramjam pillow python-snappy zstd mosaicml-streaming==0.13.0
fi
