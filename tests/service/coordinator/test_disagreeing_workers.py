"""Ranks whose batches come from two builds of one window must not get two different windows."""

import pytest

from seqfeed.net.protocol import Delivery, Failed
from seqfeed_service.cache.cache import Cache
from seqfeed_service.worker.runner import Runner
from support.jobs import pairs_job
from support.rig import Rig

MODULE = """
import os

def shift(example, context):
    return example | {"src": example["src"] + int(os.environ["SHIFT"])}
"""


@pytest.mark.parametrize(("later_shift", "agree"), [("1", True), ("2", False)])
def test_a_late_rank_gets_its_batches_only_if_the_builds_agree(
    tmp_path, monkeypatch, later_shift, agree
):
    """The function changes no length, so both builds have as many batches."""
    (tmp_path / "mine.py").write_text(MODULE)
    with Rig(pairs_job(tmp_path, {"a": 20}, transform=[{"call": "mine:shift"}])) as rig:
        monkeypatch.setenv("SHIFT", "1")
        rig.join("a")
        rig.open("early", rank=0, world_size=2)
        rig.drain("a")
        assert rig.got("early", Delivery)

        # A worker remembers its last windows, so the second one needs a runner of its own.
        rig.kill("a")
        rig.runner.close()
        rig.runner = Runner(Cache(None))
        monkeypatch.setenv("SHIFT", later_shift)
        rig.join("b")
        rig.open("late", rank=1, world_size=2)
        rig.drain("b")

    assert bool(rig.got("late", Delivery)) == agree
    errors = [(each.kind, "not deterministic" in each.text) for each in rig.got("late", Failed)]
    assert errors == ([] if agree else [("DataError", True)])
