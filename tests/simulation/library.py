"""The jobs that are simulated, what in-process readers get from them, and their builds.

Every build is the real one, but made only once, so that a seed costs milliseconds.
"""

from contextlib import contextmanager
from functools import cache
from types import SimpleNamespace
from typing import NamedTuple
from unittest.mock import patch

from seqfeed.batch import Batch
from seqfeed.cursor import from_state
from seqfeed.parcel import Parcel
from seqfeed_service.coordinator.core import Coordinator
from seqfeed_service.job.resolve import resolve
from seqfeed_service.plan import route, sizing
from seqfeed_service.store.cache import Cache
from seqfeed_service.store.catalog import Catalog
from seqfeed_service.window import parcels
from seqfeed_service.window.workshop import Workshop
from seqfeed_service.worker import runner
from support.jobs import pairs_job, reference, snapshot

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
    # Its second window is empty, and its windows have digests.
    "thinned": {
        "sizes": {"a": 60},
        "batch": {"max_tokens": 120, "window": 20},
        "order": "stored",
        "transform": [{"call": "functions:thin"}],
    },
}
NAMES = list(_JOBS)


class Script(NamedTuple):
    """One rank's in-process stream."""

    items: list  # Batches, and EPOCH_ENDS.
    cursors: list  # The position before each item.
    steps: int  # Of epoch 0.


class Library:
    def __init__(self, folder):
        self._cache = folder / "cache"
        self._paths, self.jobs, self._workshops, self._streams = {}, {}, {}, {}
        self._results, self._batches, self._numbers = {}, {}, {}
        self._division = (sizing._PART_BYTES, parcels.PARCEL_BYTES)
        self.script = cache(self._script)
        for name, keys in _JOBS.items():
            (folder / name).mkdir()
            (folder / name / "functions.py").write_text(_FUNCTIONS)
            self._paths[name] = pairs_job(folder / name, name=name, **keys)
            self.jobs[name] = resolve(self._paths[name])
            workshop = self._workshops[name] = Workshop(self.jobs[name], Cache(self._cache))
            while not isinstance(workshop.prepare_some(), Catalog):
                pass
            workshop.build = _built_once(workshop.build)
            self._streams[name] = {}

    @contextmanager
    def installed(self):
        """Runners use the library's builds, and small windows come in several parts and parcels."""
        perform = runner._perform

        def perform_once(visit, task):
            workshop = self._workshops[task.stream]
            if task.kind == "prepare":
                visit.is_prepared, visit.has_begun = visit.has_begun, True
                if not visit.is_prepared:
                    return {"progress": [1, 2]}, []
            if (key := (task.stream, task.kind, repr(task.args))) not in self._results:
                self._results[key] = perform(workshop, task)
            return self._results[key]

        def visit(*_):
            return SimpleNamespace(is_prepared=False, has_begun=False, close=lambda: None)

        stand_ins = {"Workshop": visit, "Resolved": SimpleNamespace(unpack=bytes)}
        with (
            patch.multiple(runner, _perform=perform_once, **stand_ins),
            patch.object(route, "_parts_after", cache(route._parts_after.__wrapped__)),
            _divided(3000, 600),
        ):
            try:
                yield self
            finally:
                for workshop in self._workshops.values():
                    workshop.close()

    def coordinator(self, names, memory_bytes, incarnation, now_s):
        core = Coordinator([self.jobs[name] for name in names], memory_bytes, incarnation, now_s)
        for name, served in core.jobs.items():
            served.streams = self._streams[name]
        return core

    def items(self, delivery, world_size):
        """What a trainer gets from a delivery, in the form of `Script.items`."""
        key = (delivery.epoch, *map(bytes, delivery.payload))
        if key not in self._batches:
            parcel = Parcel(delivery, world_size)
            batches = (Batch(parcel, index, 0, False) for index in range(parcel.count))
            self._batches[key] = [self._number(batch) for batch in batches]
        return self._batches[key][delivery.skip :] + [EPOCH_ENDS] * delivery.ends_epoch

    def _script(self, name, rank, world_size, per_step, is_resumed):
        """`is_resumed`: from the state of another run, whose window must then be cut anew."""
        options = {"job": self._paths[name], "cache": self._cache, "per_step": per_step}
        items, cursors = [], []
        with (
            _divided(*self._division),
            reference(rank=rank, world_size=world_size, **options) as ours,
        ):
            steps, state = ours.count_steps(), ours.state_dict()
            if is_resumed:
                with reference(**options) as other:
                    next(iter(other))
                    ours.load_state_dict(state := other.state_dict())
            while ours.epoch < EPOCHS:
                batch = next(iter(ours), None)
                items.append(EPOCH_ENDS if batch is None else self._number(batch))
                cursors.append(from_state(state)[0])
                state = ours.state_dict()
        return Script(items, cursors, steps)

    def _number(self, batch):
        """Equal for batches that are equal byte for byte, but for the step: Loaders count it."""
        *content, _, totals = snapshot(batch)
        key = repr((content, totals, batch.epoch, batch.filler))
        return self._numbers.setdefault(key, len(self._numbers))


def _built_once(build):
    build = cache(build)

    def build_for(seat, window, part, parts, ranks):
        built = build(seat, window, part, parts, range(seat.world_size))
        return built._replace(parcels={rank: built.parcels[rank] for rank in ranks})

    return build_for


@contextmanager
def _divided(part_bytes, parcel_bytes):
    with (
        patch.object(sizing, "_PART_BYTES", part_bytes),
        patch.object(parcels, "PARCEL_BYTES", parcel_bytes),
    ):
        yield
