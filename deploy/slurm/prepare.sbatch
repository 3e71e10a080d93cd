#!/bin/bash
# Fills the shared cache on CPU nodes, so that no GPU waits for it. Each task takes one part.
#
#   id=$(sbatch --parsable --array=0-31 deploy/slurm/prepare.sbatch train.toml)
#   sbatch --dependency=afterok:$id deploy/slurm/train.sbatch train.toml python train.py
#
# The array must have no gaps. SEQFEED_SHARED_CACHE is a folder or URL that every node reaches.
#SBATCH --job-name=seqfeed-prepare
#SBATCH --array=0-7
#SBATCH --cpus-per-task=4
set -euo pipefail

job=${1:?give a job file}
export SEQFEED_SHARED_CACHE=${SEQFEED_SHARED_CACHE:-$HOME/seqfeed-shared}
# A node's own cache is only passed through.
cache=$(mktemp -d)
trap 'rm -rf "$cache"' EXIT

part=$((SLURM_ARRAY_TASK_ID - SLURM_ARRAY_TASK_MIN))
seqfeed prepare "$job" --part "$part/$SLURM_ARRAY_TASK_COUNT" \
    --workers "${SLURM_CPUS_PER_TASK:-1}" --cache "$cache" --cache-size 4GB
