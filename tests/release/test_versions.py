"""Workers and a coordinator of different versions refuse each other, and both say why."""

import os

import pytest

import seqfeed
from support import release
from support.jobs import pairs_job
from support.processes import run_seqfeed, serving


@pytest.mark.long
@pytest.mark.parametrize("older", ["worker", "coordinator"])
def test_the_release_and_this_version_refuse_each_other(tmp_path, older):
    environments = {"worker": os.environ, "coordinator": os.environ}
    environments[older] = release.unpack_release(tmp_path)
    versions = {"worker": seqfeed.__version__, "coordinator": seqfeed.__version__, older: "0.1.0"}
    reason = "it runs seqfeed {worker}, and the coordinator {coordinator}".format(**versions)
    with serving(pairs_job(tmp_path), workers=0, env=environments["coordinator"]) as service:
        worker = run_seqfeed("worker", service.address, "--workers", 1, env=environments["worker"])
        assert reason in service.log()
    assert (worker.returncode, reason in worker.stderr) == (1, True)
    assert "Traceback" not in worker.stderr


def test_the_public_names_are_where_they_were():
    from seqfeed.api import connect, local
    from seqfeed.batch import Batch, Segment, in_order
    from seqfeed.errors import AuthError, DataError, Error, JobError, StateError, Unavailable
    from seqfeed.loader import Loader

    errors = [AuthError, DataError, Error, JobError, StateError, Unavailable]
    for each in [connect, local, Batch, Segment, in_order, Loader, *errors]:
        assert getattr(seqfeed, each.__name__) is each
