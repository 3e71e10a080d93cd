"""The jobs that are simulated, what in-process readers get from them, and their builds.

Every build is the real one, but made only once, so that a seed costs milliseconds.
"""

from contextlib import contextmanager
from functools import cache, lru_cache, partial
from types import SimpleNamespace
from typing import NamedTuple
from unittest.mock import patch

import msgpack

from seqfeed.batch import Batch
from seqfeed.bundle import Bundle
from seqfeed.state import Position, from_state
from seqfeed_service.batching import bundles
from seqfeed_service.batching.executor import JobExecutor
from seqfeed_service.cache.cache import Cache
from seqfeed_service.coordinator.core import Coordinator
from seqfeed_service.job.resolve import resolve
from seqfeed_service.plan import route
from seqfeed_service.prepare.catalog import Catalog
from seqfeed_service.prepare.preparer import Progress
from seqfeed_service.streaming.series import BlockFacts
from seqfeed_service.worker import runner
from support.jobs import pairs_job, reference, snapshot
from support.steering import documents_job
from support.streaming import mixed_job, small_blocks, streaming_job

EPOCH_ENDS = "the epoch ends"
EPOCHS = 4
_FUNCTIONS = """
def thin(example, context):
    if not 20 <= context.id < 40 and context.rng.random() < 0.8:
        return example
"""
_JOBS = {
    "plain": {"sizes": {"a": 60}, "batch": {"max_tokens": 120, "window": 20}},
    "parts": {"sizes": {"a": 90}, "batch": {"max_tokens": 100, "window": 45}},
    "tiny": {"sizes": {"a": 3}, "batch": {"max_rows": 2}},
    "few_steps": {"sizes": {"a": 100}, "batch": {"max_rows": 25, "window": 100}},
    "mixed": {
        "sizes": {"a": (40, {"weight": 2}), "b": (9, {"weight": 1})},
        "batch": {"max_tokens": 150, "window": 20},
        "mix": {"schedule": [{"after": 70, "weights": {"b": 5}}]},
    },
    "sorted": {"sizes": {"a": 40}, "batch": {"max_rows": 3, "window": 12}, "evaluate": True},
    # Its second window is empty, and its windows have fingerprints.
    "thinned": {
        "sizes": {"a": 60},
        "batch": {"max_tokens": 120, "window": 20},
        "order": "stored",
        "transform": [{"call": "functions:thin"}],
    },
}
_STREAMING_JOBS = {
    "streamed": partial(streaming_job, sizes=[20, 0, 9, 30, 4]),
    "one_shard": partial(streaming_job, sizes=[60], order="stored"),
    "streamed_mix": partial(mixed_job, epoch_size=50, mix={"by": "src"}),
}
_FULL_STEPS = {
    "pack": {"field": "ids", "length": 16, "full_steps": True},
    "batch": {"max_rows": 2, "window": 25},
    "epoch_size": 70,
}
_PHASES = [
    {"name": "first", "until": {"steps": 3}, "batch": {"max_rows": 2}},
    {"name": "ramp", "until": {"tokens": 300}, "weights": {"a": 4}, "ramp": True},
    {"name": "last", "batch": {"max_rows": 9}},
]
_STEERED_JOBS = {
    "full_steps": partial(documents_job, **_FULL_STEPS),
    "phases": partial(documents_job, phase=_PHASES, epoch_size=70),
    "streamed_full_steps": partial(
        documents_job, sources={n: {"weight": 1, "streaming": True} for n in "ab"}, **_FULL_STEPS
    ),
}
_OTHER_JOBS = _STREAMING_JOBS | _STEERED_JOBS
NAMES = [*_JOBS, *_OTHER_JOBS]
# The trainers of these call `set_weights` now and then.
_REWEIGHTED = {"plain", "parts", "thinned", "streamed", "streamed_mix", *_STEERED_JOBS}
_STEPS_BETWEEN_CALLS = 7
# A division is of these units, with so many blocks each, whatever the job.
UNIT_BLOCKS = [1, 5, 2]


class Script(NamedTuple):
    """One rank's in-process stream."""

    items: list  # Batches, and EPOCH_ENDS.
    positions: list  # The position before each item, once the changes before it are made.
    changes: dict  # Before some items: the position, argument and answer of each change.
    question: str
    steps: int  # The answer to it, for epoch 0.


class Library:
    def __init__(self, folder):
        self._cache = folder / "cache"
        self._paths, self.jobs, self._executors, self._streams = {}, {}, {}, {}
        self._batches, self._numbers, self._step_examples = {}, {}, {}
        self._division = (route._PART_BYTES, bundles.BUNDLE_BYTES)
        self.script = cache(self._script)
        for name in NAMES:
            (own := folder / name).mkdir()
            (own / "functions.py").write_text(_FUNCTIONS)
            make = _OTHER_JOBS.get(name) or partial(pairs_job, **_JOBS[name])
            self._paths[name] = make(own, name=name)
            self.jobs[name] = resolve(self._paths[name])
            with small_blocks():
                executor = self._executors[name] = JobExecutor(self.jobs[name], Cache(self._cache))
            while not isinstance(executor.prepare_some(), Catalog):
                pass
            executor.build, executor.answer = _built_once(executor.build), cache(executor.answer)
            executor.read = cache(executor.read)
            self._streams[name] = {}

    @contextmanager
    def installed(self):
        """Runners use the library's builds, and small windows come in several parts and bundles."""
        resolved = SimpleNamespace(unpack=lambda packed: msgpack.unpackb(packed)[0])
        with (
            patch.multiple(runner, JobExecutor=self._stand_in, ResolvedJob=resolved),
            patch.object(route, "_parts_after", lru_cache(4096)(route._parts_after.__wrapped__)),
            small_blocks(),
            _divided(3000, 600),
        ):
            try:
                yield self
            finally:
                for executor in self._executors.values():
                    executor.close()

    def coordinator(self, names, memory_bytes, incarnation, now_s):
        core = Coordinator([self.jobs[name] for name in names], memory_bytes, incarnation, now_s)
        for name, served in core.jobs.items():
            if name in _JOBS:  # The others' plans depend on what this coordinator has had read.
                served.streams = self._streams[name]
        return core

    def items(self, delivery, world_size):
        """What a trainer gets from a delivery, in the form of `Script.items`."""
        key = (delivery.epoch, *map(bytes, delivery.payload))
        if key not in self._batches:
            bundle = Bundle.decode(delivery.payload)
            batches = (
                Batch(bundle, index, world_size, delivery.epoch, 0, False)
                for index in range(len(bundle))
            )
            self._batches[key] = [self._number(batch) for batch in batches]
        return self._batches[key][delivery.skip :] + [EPOCH_ENDS] * delivery.ends_epoch

    def counts(self, delivery):
        """What a trainer that skips gets from a delivery, in the form that `as_counts` gives."""
        examples = Bundle.decode(delivery.payload).step_examples.tolist()
        return examples[delivery.skip :] + [EPOCH_ENDS] * delivery.ends_epoch

    def as_counts(self, items):
        return [self._step_examples.get(item, item) for item in items]

    def _stand_in(self, name, shared):
        """A worker's own executor, which takes two tasks to prepare.

        `shared` stands for its shared cache: the set of blocks that are there, or None.
        """
        real = self._executors[name]
        own = SimpleNamespace(prepared=None, build=real.build, answer=real.answer, close=bool)
        steps = [Progress(1, 2)]

        def dividable(division):
            return {"a": UNIT_BLOCKS} if shared is not None and division == "offered" else None

        def share(key):
            shared.add((name, key.unit, key.block))
            return BlockFacts(is_last=key.block + 1 >= UNIT_BLOCKS[key.unit], share_read=0.5)

        def prepare_some():
            own.prepared = not steps
            return steps.pop() if steps else real.prepared.catalog

        own.prepare_some, own.dividable, own.share = prepare_some, dividable, share
        own.read = real.read
        return own

    def _script(self, name, rank, world_size, per_step, is_resumed):
        """`is_resumed`: from the state of another run, whose window must then be cut anew."""
        options = {"job": self._paths[name], "cache": self._cache, "per_step": per_step}
        items, positions, changes = [], [], {}
        with (
            _divided(*self._division),
            reference(rank=rank, world_size=world_size, **options) as ours,
        ):
            question = "count" if name in _JOBS else "estimate"
            steps, state = getattr(ours, f"{question}_steps")(), ours.state_dict()
            if is_resumed:
                with reference(**options) as other:
                    next(iter(other))
                    ours.load_state_dict(state := other.state_dict())
            ask, batch = ours._feed.ask, None

            def noted(question, position, argument):
                answer = ask(question, position, argument)
                changes.setdefault(len(items), []).append((position, argument, answer["position"]))
                return answer

            ours._feed.ask = noted
            while ours.epoch < EPOCHS:
                is_due = batch and batch.ends_step and batch.step % _STEPS_BETWEEN_CALLS == 2
                if is_due and name in _REWEIGHTED:
                    ours.set_weights({"a": batch.step})
                batch = next(iter(ours), None)
                items.append(EPOCH_ENDS if batch is None else self._number(batch))
                positions.append(from_state(state)[0])
                state = ours.state_dict()
        for index, own in changes.items():
            positions[index] = Position.unpack(own[-1][-1])
        return Script(items, positions, changes, question, steps)

    def _number(self, batch):
        """Equal for batches that are equal byte for byte, but for the step: Loaders count it."""
        *content, _, totals = snapshot(batch)
        key = repr((content, totals, batch.epoch, batch.filler))
        number = self._numbers.setdefault(key, len(self._numbers))
        self._step_examples[number] = batch.step_examples
        return number


def _built_once(build):
    build = cache(build)

    def build_for(spec, plan, part, parts, ranks, counts_only):
        built = build(spec, plan, part, parts, range(spec.world_size), counts_only)
        return built._replace(bundles={rank: built.bundles[rank] for rank in ranks})

    return build_for


@contextmanager
def _divided(part_bytes, bundle_bytes):
    with (
        patch.object(route, "_PART_BYTES", part_bytes),
        patch.object(bundles, "BUNDLE_BYTES", bundle_bytes),
    ):
        yield
