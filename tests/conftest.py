import os
import signal
import sys

import psutil
import pytest
from hypothesis import HealthCheck, settings

from support.processes import is_gone, wait_until

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")
# A shell's background job ignores Ctrl-C, and so would the processes that tests send it to.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def _isolated(tmp_path_factory, monkeypatch):
    """A cache of the test's own, no launcher's rank, and no process left behind."""
    monkeypatch.setenv("SEQFEED_CACHE", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.setattr(sys, "path", list(sys.path))
    for name in (
        "RANK",
        "WORLD_SIZE",
        "SLURM_PROCID",
        "SLURM_STEP_NUM_TASKS",
        "SEQFEED_SHARED_CACHE",
    ):
        monkeypatch.delenv(name, raising=False)
    me = psutil.Process(os.getpid())
    before = set(me.children(recursive=True))
    yield
    wait_until(lambda: all(map(is_gone, set(me.children(recursive=True)) - before)), timeout_s=10)
