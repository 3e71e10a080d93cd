"""deploy/slurm/train.sbatch under a real Slurm of one node, in namespaces of its own."""

import os
import shutil
import sys
import tempfile
from itertools import islice
from pathlib import Path

import pytest

from support.far_trainer import digests
from support.jobs import ROOT, pairs_job, reference
from support.namespaces import Switch, needs_namespaces, new_host

pytestmark = [
    pytest.mark.slow,
    needs_namespaces,
    pytest.mark.skipif(not shutil.which("slurmctld"), reason="needs tests/setup/deploy.sh"),
]

CONFIGURATION = """
ClusterName=test
SlurmctldHost=localhost(127.0.0.1)
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
MpiDefault=none
MailProg=/bin/true
SlurmdParameters=config_overrides
NodeName=localhost NodeAddr=127.0.0.1 CPUs=8
PartitionName=all Nodes=localhost Default=YES
"""
# When this ends, the kernel ends every process in its namespace.
CLUSTER = """
hostname localhost
mungekey --create --keyfile munge.key
munged --force --key-file $PWD/munge.key --socket $PWD/munge.socket --pid-file $PWD/munge.pid \
    --log-file $PWD/munge.log --seed-file $PWD/munge.seed
slurmctld -D &
slurmd -D &
until [ "$(sinfo --noheader --format=%t)" = idle ]; do sleep 0.2; done
sbatch --wait --output=job.log --ntasks-per-node=2 "$@"
"""
TRAINER = """
import os, itertools, pathlib, seqfeed
from support.far_trainer import digests

address, key_file = os.environ["SEQFEED_ADDRESS"], os.environ["SEQFEED_KEY_FILE"]
with seqfeed.connect(address, key_file=key_file) as loader:
    seen = " ".join(itertools.islice(digests(loader), 30))
pathlib.Path("rank-" + os.environ["SLURM_PROCID"]).write_text(seen)
"""


def test_the_batch_script_feeds_each_task_its_rank(tmp_path):
    job = pairs_job(tmp_path)
    with tempfile.TemporaryDirectory(dir="/tmp") as name, new_host() as host, new_host() as bridge:
        folder = Path(name)
        Switch(bridge).plug(host, "10.77.0.1")  # Slurm resolves no name with loopback alone.
        (folder / "slurm.conf").write_text(CONFIGURATION.format(folder=folder))
        paths = filter(None, [str(ROOT / "tests"), os.environ.get("PYTHONPATH")])
        env = os.environ | {
            "SLURM_CONF": str(folder / "slurm.conf"),
            "HOME": name,
            "HOSTNAME": "localhost",
            "WORKERS": "1",
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "PYTHONPATH": os.pathsep.join(paths),
        }
        ran = host.run(
            *("unshare", "--uts", "--pid", "--kill-child", "--mount-proc", "bash", "-ec", CLUSTER),
            *("cluster", ROOT / "deploy/slurm/train.sbatch", job, sys.executable, "-c", TRAINER),
            cwd=folder,
            env=env,
        )
        told = ran.stderr + "".join(log.read_text() for log in folder.glob("job.log"))
        assert ran.returncode == 0, told
        for rank in range(2):
            with reference(job, rank, 2) as expected:
                seen = (folder / f"rank-{rank}").read_text().split()
                assert seen == list(islice(digests(expected), 30))
        assert not list(folder.glob(".seqfeed-*")), "the key was left behind"
