"""No fault changes any rank's stream. `tests/simulate.py` runs more seeds."""

import inspect
import textwrap

import pytest

from seqfeed.net.reader import Reader
from seqfeed_service.coordinator.buffer import ResultBuffer
from seqfeed_service.coordinator.division import Division
from seqfeed_service.coordinator.reads import ReadScheduler
from seqfeed_service.coordinator.session import Session
from simulation.cluster import simulate
from simulation.library import Library

SEEDS = range(200)


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    with Library(tmp_path_factory.mktemp("simulation")).installed() as library:
        yield library


@pytest.mark.long
@pytest.mark.parametrize("first", SEEDS[::20])
def test_faults_never_change_the_stream(library, first):
    for seed in range(first, first + 20):
        simulate(library, seed)


def test_a_seed_replays(library):
    for seed in range(5):
        first, second = (simulate(library, seed).network for _ in range(2))
        assert (first.now_s, first.random.getstate()) == (second.now_s, second.random.getstate())


@pytest.mark.long
@pytest.mark.parametrize(
    ("owner", "method", "right", "wrong", "symptom"),
    [
        (
            Reader,
            "on_message",
            "number == self._received",
            "number <= self._received",
            "differs|credit",
        ),
        (Reader, "_accept", "message.stop", "message.first", "differs"),
        (Session, "give_up_pending", "delivery.first + delivery.skip", "0", "differs"),
        (Session, "_has_room", "self.credit.empty or", "True or", "more than its credit"),
        (Reader, "_on_status", "or status.sent > self._received", "", "stuck"),
        (ResultBuffer, "_take_back", "session.give_up_pending()", "pass", "over budget"),
        (Division, "enter", "left.first > left.last", "True", "blocks left out"),
        (ReadScheduler, "on_read", "job.ledger.enter(key, facts)", "pass", "stuck"),
        (Session, "_extend", "last and last.awaits_carry and", "False and", "differs"),
    ],
)
def test_a_planted_bug_is_caught(library, monkeypatch, owner, method, right, wrong, symptom):
    function = getattr(owner, method)
    source, made = textwrap.dedent(inspect.getsource(function)), {}
    assert source.count(right) == 1
    exec(source.replace(right, wrong), function.__globals__, made)
    monkeypatch.setattr(owner, method, made[method])
    with pytest.raises(AssertionError, match=symptom):
        [simulate(library, seed) for seed in SEEDS]
