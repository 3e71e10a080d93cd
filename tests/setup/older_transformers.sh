#!/usr/bin/env bash
# A transformers without `loss_is_scaled_for_ga`, beside the current one, for tests/client/adapters.
set -euo pipefail
target="$1/older-transformers"
if [ ! -d "$target/transformers" ]; then
    "$1/bin/pip" install --quiet --no-deps --target "$target" transformers==5.12.0
    "$1/bin/pip" install --quiet --target "$target" "tokenizers==0.22.*" "huggingface-hub>=1.5,<2"
fi
