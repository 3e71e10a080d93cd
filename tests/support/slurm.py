"""A real Slurm of one node, in namespaces of its own."""

import os
import shutil
import sys
import tempfile
from contextlib import contextmanager
from pathlib import Path

import pytest

from support.jobs import ROOT
from support.namespaces import Switch, new_host

needs_slurm = pytest.mark.skipif(
    not shutil.which("slurmctld"), reason="needs tests/setup/deploy.sh"
)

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
"$@"
"""


@contextmanager
def after_running(*command, **variables):
    """The folder in which `command` ran to its end. It is also the home folder."""
    with tempfile.TemporaryDirectory(dir="/tmp") as name, new_host() as host, new_host() as bridge:
        folder = Path(name)
        Switch(bridge).plug(host, "10.77.0.1")  # Slurm resolves no name with loopback alone.
        (folder / "slurm.conf").write_text(CONFIGURATION.format(folder=folder))
        paths = filter(None, [str(ROOT / "tests"), os.environ.get("PYTHONPATH")])
        env = os.environ | {
            "SLURM_CONF": str(folder / "slurm.conf"),
            "HOME": name,
            "HOSTNAME": "localhost",
            "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
            "PYTHONPATH": os.pathsep.join(paths),
        }
        ran = host.run(
            *("unshare", "--uts", "--pid", "--kill-child", "--mount-proc", "bash", "-ec", CLUSTER),
            *("cluster", *command),
            cwd=folder,
            env=env | variables,
        )
        told = ran.stderr + "".join(log.read_text() for log in folder.glob("job.log"))
        assert ran.returncode == 0, told
        yield folder
