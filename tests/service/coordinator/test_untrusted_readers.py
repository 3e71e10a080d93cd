"""Whatever values a reader sends, the worst that follows is an error for that reader."""

import json
import math

import msgpack
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from seqfeed.net.protocol import Answer, Ask, Change, Credit, Delivery, Failed
from seqfeed.net.wire import size_bytes
from seqfeed.state import Position, from_state
from support.jobs import pairs_job, reference
from support.rig import Rig
from support.steering import documents_job

EDGES = [-1, 0, 1, 2, 3, 59, 65_536, 10**7, 2**31, 2**48 - 1, 2**62 - 1, 2**64 - 1, -(2**63), True]
numbers = st.sampled_from(EDGES)
texts = st.sampled_from(
    ["", "train", "sorted", "laplace", "polling", "os:getpid", "../a", "x" * 9999]
)
values = numbers | texts | st.sampled_from([None, 0.0, b"", [], [[]], {}, [0, 1, 2**40]])


@pytest.fixture(scope="module")
def job(tmp_path_factory):
    sizes = {"a": (100, {"weight": 2}), "b": (30, {"weight": 1})}
    return pairs_job(tmp_path_factory.mktemp("job"), sizes, {"max_tokens": 200, "window": 40})


@pytest.fixture(scope="module")
def positions(job, tmp_path_factory):
    """True ones, by order, from within a window that has been cut a second time."""
    found, cache = {}, tmp_path_factory.mktemp("cache")
    for order in (None, "sorted"):
        with (
            reference(job, order=order, cache=cache, per_step=2) as first,
            reference(job, order=order, cache=cache) as second,
        ):
            next(iter(first))
            with pytest.warns(UserWarning, match="per_step"):
                second.load_state_dict(first.state_dict())
            next(iter(second))
            found[order] = from_state(second.state_dict())[0]
    return found


def entries(tree):
    for key in tree if isinstance(tree, dict) else range(len(tree)):
        yield tree, key
        if isinstance(tree[key], dict | list):
            yield from entries(tree[key])


def with_any_values(position, data):
    fields = list(position)
    fields[1] = plan = msgpack.unpackb(fields[1])
    for _ in range(data.draw(st.integers(1, 2))):
        holder, key = data.draw(st.sampled_from(list(entries(fields))))
        holder[key] = msgpack.unpackb(msgpack.packb(data.draw(numbers | values)))
    if fields[1] is plan:
        fields[1] = msgpack.packb(plan)
    return msgpack.packb(fields)


def forged(position, change):
    plan = msgpack.unpackb(position.plan)
    change(plan)
    return position._replace(plan=msgpack.packb(plan), total=None, consumed=0)


def check_unharmed(rig):
    rig.drain("worker")
    told = rig.got("reader", Failed) + rig.got("reader", Answer)
    assert not any("unexpectedly" in each.text or len(each.text) > 2000 for each in told), told
    rig.open("bystander", Position(epoch=9), per_step=5)
    rig.run("worker")
    assert rig.got("bystander", Delivery)
    json.dumps(rig.core.report(rig.now_s), allow_nan=False)


@pytest.mark.long
@settings(max_examples=150)
@given(data=st.data(), order=st.sampled_from([None, "sorted"]), allow_changes=st.booleans())
def test_any_value_anywhere_in_a_position(job, positions, data, order, allow_changes):
    position = with_any_values(positions[order], data)
    with Rig(job) as rig:
        rig.join("worker")
        rig.open("reader", position, 0, order=order, allow_changes=allow_changes)
        rig.send("reader", Ask(1, 1, "estimate", position))
        check_unharmed(rig)


@pytest.fixture(scope="module")
def steered(tmp_path_factory):
    """A job, and a true position in it that has a phase, weights, and slices that were put back."""
    phases = [{"name": "train", "until": {"steps": 99}, "weights": {"a": 3}, "ramp": True}]
    keys = {"pack": {"field": "ids", "length": 8, "full_steps": True}, "mix": {"by": "ids"}}
    batch = {"max_rows": 2, "window": 40}
    job = documents_job(tmp_path_factory.mktemp("steered"), batch=batch, phase=phases, **keys)
    with reference(job, cache=tmp_path_factory.mktemp("cache")) as loader:
        loader.skip(5), loader.set_weights({"b": 2}), loader.skip(1)
        return job, from_state(loader.state_dict())[0]


@pytest.mark.long
@settings(max_examples=200)
@given(
    data=st.data(),
    change=st.builds(
        Change,
        weights=st.dictionaries(st.just("a") | texts, numbers | st.floats(), max_size=1),
        ends_phase=st.booleans(),
        reached=numbers,
        adopts_job=st.booleans(),
    ),
)
def test_any_change_of_any_steered_position(steered, data, change):
    job, true = steered
    position = with_any_values(true, data) if data.draw(st.booleans()) else true.pack()
    with Rig(job) as rig:
        rig.join("worker")
        rig.open("reader", position, 0)
        if rig.got("reader", Failed):
            rig.open("reader", true, 0, session=2)
        for session in (1, 2):
            rig.send("reader", Ask(session, 1, "change", position, change.pack()))
        check_unharmed(rig)


@settings(max_examples=60)
@given(
    spec=st.fixed_dictionaries(
        {},
        optional=dict.fromkeys(["version", "session", "rank", "world_size", "per_step"], numbers)
        | dict.fromkeys(["stream", "order"], texts),
    ),
    credit=st.tuples(st.sampled_from([0, 1]) | numbers, numbers, st.booleans(), numbers),
    waited_s=st.sampled_from([math.nan, math.inf, -1.0, 1e308, 2**64 - 1]),
    question=texts | st.just("count"),
    epoch=numbers,
)
def test_any_spec_credit_and_question(job, spec, credit, waited_s, question, epoch):
    with Rig(job) as rig:
        rig.join("worker")
        rig.open("reader", room_bytes=None, **spec)
        session = spec.get("session", 1)
        rig.credits["reader"] = Credit(session, *credit, True, waited_s)
        rig.send("reader", Ask(session, 1, question, Position(epoch).pack()))
        rig.wait(2)
        check_unharmed(rig)


def huge_batch_group(position):
    position["window"]["lanes"][0]["ranges"][0][2] = 10**10


def huge_stretch(position):
    position["legs"][0]["ranges"][0][2] = 10**10


def many(key):
    return lambda position: position.update({key: position[key][:1] * 1000})


@pytest.mark.parametrize(
    ("order", "change"),
    [
        (None, huge_batch_group),
        ("sorted", huge_stretch),
        (None, many("cuts")),
        (None, many("legs")),
    ],
)
def test_a_costly_position_never_reaches_a_worker(job, positions, order, change):
    with Rig(job) as rig:
        rig.join("worker")
        rig.open("reader", forged(positions[order], change), order=order)
        assert [each.kind for each in rig.got("reader", Failed)] == ["StateError"]
        assert rig.task("worker") is None


@pytest.mark.parametrize("room_bytes", [None, 2**62])
def test_readers_that_take_nothing_stay_within_the_budget(job, room_bytes):
    """Each stands elsewhere, and either grants nothing or acknowledges nothing."""
    budget_bytes, readers = 20_000, 60
    with Rig(job, budget_bytes) as rig:
        rig.join("worker")
        for number in range(readers):
            rig.open(f"reader {number}", Position(epoch=10 * number), room_bytes)
            rig.drain("worker")
        rig.open("bystander", Position(epoch=999))
        rig.drain("worker")
        bundle_bytes = 2 * size_bytes(rig.got("bystander", Delivery)[0].payload)
        sent = [rig.got(f"reader {number}", Delivery) for number in range(readers)]
        beyond_one_each = sum(size_bytes(each.payload) for own in sent for each in own[1:])
        assert beyond_one_each <= budget_bytes // 4
        buffer = rig.core.buffer
        assert buffer.held_bytes - buffer.outgoing.in_flight_bytes <= budget_bytes + bundle_bytes
