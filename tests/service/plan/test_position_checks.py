"""Each check on a reader's plan, at its limit: what is within it is served."""

import msgpack
import pytest

from seqfeed.errors import StateError
from seqfeed.net.protocol import Failed, Opened
from seqfeed.state import Position, from_state
from seqfeed_service.job.schema import WINDOW_MAX
from seqfeed_service.plan.window_plan import WindowPlan
from support.jobs import pairs_job, reference
from support.rig import Rig

SORTED = {"order": "sorted"}


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    return pairs_job(tmp_path_factory.mktemp("job"), {"a": 60, "b": 40})


@pytest.fixture(scope="module")
def saved(job, tmp_path_factory):
    with reference(job, cache=tmp_path_factory.mktemp("cache")) as loader:
        next(iter(loader))
        return from_state(loader.state_dict())[0].plan


def edited(saved, lanes=None, arrangement=None, **keys):
    """The keys have the names under which plans are stored."""
    plan = msgpack.unpackb(saved) | keys
    if lanes:
        plan["window"] = {"lanes": lanes, "arrangement": arrangement}
    return msgpack.packb(plan)


def batch_group(*ranges, **keys):
    return {"ranges": ranges, "keep": sum(stop - start for _, start, stop in ranges)} | keys


def start(*offsets):
    return {"epoch": 0, "drawn": 0, "places": offsets}


def cuts(saved, count):
    return [{"rules": msgpack.unpackb(saved)["rules"], "consumed": 1}] * count


def refusal(job, window):
    """What a service says against the plan, or None if it accepts it."""
    with Rig(job) as rig:
        rig.join("worker")
        rig.open("reader", Position(0, window, 0), room_bytes=None, holds_back=True)
    if rig.got("reader", Opened):
        return None
    (failed,) = rig.got("reader", Failed)
    assert failed.kind == "StateError"
    return failed.text


@pytest.mark.parametrize(
    "keys",
    [
        {"ends": [60]},
        {"ends": [60, 40, 0]},
        {"start": start(0)},
        {"origin": start(0, 0, 0)},
        {"offset": -1},
        {"lanes": [batch_group((2, 0, 5))]},
        {"lanes": [batch_group((0, 5, 5))]},
        {"lanes": [batch_group((0, 0, 5), keep=6)]},
        {"lanes": [batch_group((0, 0, 5), span=(3, 2))], "arrangement": SORTED},
        {"lanes": [batch_group((0, 0, 5), span=(3, 6))], "arrangement": SORTED},
        {"lanes": [batch_group((0, 0, 5), span=(0, 5))]},
        {"lanes": [batch_group((0, 0, 2 * WINDOW_MAX + 1))]},
        {"legs": [{"ranges": []}]},
        {"legs": [{"ranges": [(2, 0, 5)]}]},
    ],
    ids=str,
)
def test_a_position_that_contradicts_itself_is_damaged(saved, keys):
    with pytest.raises(StateError, match="damaged"):
        WindowPlan.unpack(edited(saved, **keys))


@pytest.mark.parametrize(
    "keys",
    [
        {"origin": start(0, 0)},
        {"lanes": [batch_group((1, 4, 5))]},
        {"lanes": [batch_group((0, 0, 5), span=(0, 5))], "arrangement": SORTED},
        {"lanes": [batch_group((0, 0, 5), span=(5, 5))], "arrangement": SORTED},
        {"lanes": [batch_group((0, 0, 2 * WINDOW_MAX))]},
    ],
    ids=str,
)
def test_a_position_at_the_edge_of_what_is_sound_is_read(saved, keys):
    plan = WindowPlan.unpack(edited(saved, **keys))
    assert WindowPlan.unpack(plan.pack()) == plan


@pytest.mark.parametrize(
    "keys",
    [
        {"lanes": [batch_group((0, 0, 5)), batch_group((1, 0, 5)), batch_group((0, 5, 9))]},
        {"lanes": [batch_group((0, 0, 5), (0, 5, 9))]},
        {"legs": [{"ranges": [(1, 0, 5), (1, 5, 9)]}]},
    ],
    ids=str,
)
def test_a_service_refuses_a_position_that_draws_twice_from_one_source(job, saved, keys):
    assert "damaged" in refusal(job, edited(saved, **keys))


@pytest.mark.parametrize(("examples", "cuts_max"), [(10, 256), (1 << 20, 16)])
def test_a_window_may_be_cut_anew_16_times_and_a_small_one_256(job, saved, examples, cuts_max):
    groups = [batch_group((0, 0, examples))]
    assert refusal(job, edited(saved, groups, cuts=cuts(saved, cuts_max))) is None
    told = refusal(job, edited(saved, groups, cuts=cuts(saved, cuts_max + 1)))
    assert f"more than {cuts_max} times" in told


def test_a_window_from_a_job_with_longer_epochs_is_served_unless_it_is_huge(job, saved):
    assert refusal(job, edited(saved, [batch_group((0, 0, 500)), batch_group((1, 0, 500))])) is None
    assert "an epoch of this job has 100" in refusal(
        job, edited(saved, [batch_group((0, 0, 10**7))])
    )


def test_a_whole_epoch_is_never_too_much(tmp_path):
    job = pairs_job(tmp_path, {"a": 60}, epoch_size=10**7)
    with reference(job) as loader:
        next(iter(loader))
        saved = from_state(loader.state_dict())[0].plan
    assert refusal(job, edited(saved, [batch_group((0, 0, 10**7))])) is None
    assert "10,000,001 examples" in refusal(job, edited(saved, [batch_group((0, 0, 10**7 + 1))]))
