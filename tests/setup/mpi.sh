#!/bin/bash
# The launchers of Open MPI and MPICH. Without root, their tests skip.
set -euo pipefail

if ! { command -v mpirun.openmpi && command -v mpirun.mpich; } >/dev/null &&
    [ "$(id -u)" = 0 ] && command -v apt-get >/dev/null; then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends openmpi-bin mpich
fi
