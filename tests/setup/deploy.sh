#!/bin/bash
# Slurm, systemd's checker and the tools for network namespaces. Without root, their tests skip.
set -euo pipefail
PATH=$PATH:/usr/sbin

missing=0
for program in ip unshare nsenter systemd-analyze munged slurmctld slurmd sbatch; do
    command -v "$program" >/dev/null || missing=1
done
if [ "$missing" = 1 ] && [ "$(id -u)" = 0 ] && command -v apt-get >/dev/null; then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends \
        iproute2 util-linux systemd munge slurm-wlm
fi
