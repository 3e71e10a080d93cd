#!/usr/bin/env bash
# Lhotse and kaldiio, the real writers and readers of cuts and Kaldi folders, for the speech tests.
# They go into a folder of their own, so that their pins replace nothing in the environment.
set -euo pipefail
target="$1/speech-tools"
if [ ! -d "$target/lhotse" ]; then
    "$1/bin/pip" install --quiet --no-deps --target "$target" \
        audioread cytoolz intervaltree tabulate toolz kaldiio==2.18.1 lhotse==1.33.0
fi
