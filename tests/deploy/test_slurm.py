"""The scripts of deploy/slurm under a real Slurm of one node, in namespaces of its own."""

import sys
from itertools import islice

import pytest

from support.far_trainer import digests
from support.jobs import ROOT, pairs_job, read_epoch, reference
from support.namespaces import needs_namespaces
from support.slurm import after_running, needs_slurm
from support.streaming import noted, noting, numbers, streaming_job

pytestmark = [pytest.mark.slow, needs_namespaces, needs_slurm]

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
    sbatch = ("sbatch", "--wait", "--output=job.log", "--ntasks-per-node=2")
    script = (ROOT / "deploy/slurm/train.sbatch", job, sys.executable, "-c", TRAINER)
    with after_running(*sbatch, *script, WORKERS="1") as folder:
        for rank in range(2):
            with reference(job, rank, 2) as expected:
                seen = (folder / f"rank-{rank}").read_text().split()
                assert seen == list(islice(digests(expected), 30))
        assert not list(folder.glob(".seqfeed-*")), "the key was left behind"
        assert list(folder.glob("seqfeed-shared/*/blocks/*"))


def test_an_array_fills_the_shared_cache(tmp_path):
    job = streaming_job(tmp_path, prepare=[noting(tmp_path)])
    sbatch = ("sbatch", "--wait", "--output=job.log", "--array=1-2", "--cpus-per-task=1")
    with after_running(*sbatch, ROOT / "deploy/slurm/prepare.sbatch", job) as folder:
        assert len(noted(tmp_path)) == 165
        assert len(numbers(read_epoch(job, shared_cache=folder / "seqfeed-shared"))) == 165
    assert len(noted(tmp_path)) == 165
