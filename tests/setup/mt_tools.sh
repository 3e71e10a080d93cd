#!/usr/bin/env bash
# The real OpusTrainer and Marian, for tests/parity and benchmarks/opustrainer.py. OpusTrainer pins an
# old SentencePiece, so they get an environment of their own.
set -euo pipefail
target="$1/mt-tools"
if [ ! -x "$target/bin/pymarian" ]; then
    "$1/bin/python" -m venv "$target"
    "$target/bin/pip" install --quiet opustrainer==0.5 pymarian==1.12.42
fi
