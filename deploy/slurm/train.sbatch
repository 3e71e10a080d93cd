#!/bin/bash
# Runs a trainer with a service of its own: a coordinator on the first node, workers on every node.
#
#   sbatch --nodes=4 --ntasks-per-node=8 deploy/slurm/train.sbatch train.toml python train.py
#
# The trainer takes its rank from Slurm, and connects with
#
#   seqfeed.connect(os.environ["SEQFEED_ADDRESS"], key_file=os.environ["SEQFEED_KEY_FILE"])
#
# WORKERS is the number of workers a node. SEQFEED_CACHE is each node's own cache, best on its disk.
# SEQFEED_SHARED_CACHE is a folder or URL that every node reaches; prepare.sbatch can fill it first.
#SBATCH --job-name=seqfeed
#SBATCH --cpus-per-task=4
set -euo pipefail

job=${1:?give a job file, then the command that trains}
: "${2:?give the command that trains}"
shift
workers=${WORKERS:-4}
export SEQFEED_SHARED_CACHE=${SEQFEED_SHARED_CACHE:-$HOME/seqfeed-shared}
port=$((20000 + SLURM_JOB_ID % 10000))

finish() {
    for pid in $(jobs -p); do kill "$pid" 2>/dev/null || true; done
    wait
    rm -rf "$secrets"
}
# Under the home folder, which every node sees.
secrets=$(mktemp -d "$HOME/.seqfeed-$SLURM_JOB_ID.XXXXXX")
trap finish EXIT

export SEQFEED_ADDRESS="tcp://$HOSTNAME:$port" SEQFEED_KEY_FILE="$secrets/key"
seqfeed keygen "$SEQFEED_KEY_FILE" >/dev/null

seqfeed serve "$job" --bind "tcp://0.0.0.0:$port" --workers 0 --key-file "$SEQFEED_KEY_FILE" &
srun --overlap --ntasks="$SLURM_JOB_NUM_NODES" --ntasks-per-node=1 --cpus-per-task="$workers" \
    seqfeed worker "$SEQFEED_ADDRESS" --workers "$workers" --key-file "$SEQFEED_KEY_FILE" &

# A mistake in the job file or the data ends the run here, before any trainer starts.
seqfeed status "$SEQFEED_ADDRESS" --wait --key-file "$SEQFEED_KEY_FILE"
srun --overlap --kill-on-bad-exit --cpus-per-task="${SLURM_CPUS_PER_TASK:-1}" "$@"
