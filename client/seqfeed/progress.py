"""What a run has been handed of each source, and how far that takes it through its phase.

Windows are planned without their lengths, so only the reader can add these counts up. They are
stored by users, in their states, so every later version must read them.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypedDict

import msgpack
import numpy as np

from seqfeed.bundle import Array, Tally
from seqfeed.state import damaged, progress_in

# A count is of a source, in a unit: "examples", "draws", or "tokens" of a field.
Counts = Counter[tuple[str, str, str]]


class SourceProgress(TypedDict):
    """What the steps that were handed out so far held of one source, over all ranks."""

    examples: int
    tokens: dict[str, int]
    passes: float


class Phase(NamedTuple):
    """A phase, and when the Loader must ask the service for its next change."""

    name: str
    per_step: int
    # It counts "steps", "examples", "tokens" of a field, or "draws" of a source. It counts "passes"
    # of a streaming source, whose size is learned on the way. A phase without an end has no unit.
    unit: str = ""
    of: str = ""
    goal: int = 0
    next_change: int = 0  # On a ramp, this comes before the goal.
    is_last: bool = False


class Progress(NamedTuple):
    """No method changes it, or the counters in it."""

    counts: Counts
    first_step: int = 0  # The counts start here. A state from version 0.1 had none.
    sizes: Mapping[str, int] = {}  # These two are of streaming sources, as in a Tally.
    estimated_sizes: Mapping[str, int] = {}
    phase: str | None = None
    phase_first_step: int = 0
    phase_counts: Counts = Counts()

    def plus(self, tally: Tally, names: Sequence[str]) -> "Progress":
        units = [("examples", ""), ("draws", ""), *(("tokens", name) for name in tally.fields)]
        more = Counts()
        for source, counts in tally.by_source(names).items():
            more.update({(source, *unit): n for unit, n in zip(units, counts, strict=True)})
        return self._replace(
            counts=self.counts + more,
            sizes={**self.sizes, **tally.sizes},
            estimated_sizes={**self.estimated_sizes, **tally.estimated_sizes},
            phase_counts=self.phase_counts + more if self.phase else self.phase_counts,
        )

    def in_phase(self, phase: Phase | None, step: int) -> "Progress":
        """Return it as it is in this phase. If that is a new one, its counts start at `step`."""
        if (name := phase and phase.name) == self.phase:
            return self
        return self._replace(phase=name, phase_first_step=step, phase_counts=Counts())

    def reached(self, phase: Phase, step: int) -> int:
        """Return how far the phase has come, in its own unit."""
        if phase.unit == "steps":
            return step - self.phase_first_step
        if phase.unit in ("draws", "passes"):
            draws = self.phase_counts[phase.of, "draws", ""]
            size = 1 if phase.unit == "draws" else self.sizes.get(phase.of)
            return draws // size if size else 0
        wanted = (phase.unit, phase.of)
        return sum(count for key, count in self.phase_counts.items() if key[1:] == wanted)

    def round_reaching(self, phase: Phase, tally: Tally, names: Sequence[str]) -> int | None:
        """Return the round of the tally with which the phase's next change is reached, if any.

        It is for the units that a tally counts.
        """
        gains: Array = tally.counts[:, 0]
        lacking = phase.next_change - self.reached(phase, 0)
        if phase.unit == "tokens":
            if phase.of not in tally.fields:
                return None
            gains = tally.counts[:, 2 + tally.fields.index(phase.of)]
        elif phase.unit != "examples":
            gains = tally.counts[:, 1] * (tally.sources == names.index(phase.of))
        if phase.unit == "passes":
            if not (size := tally.sizes.get(phase.of) or self.sizes.get(phase.of)):
                return None
            lacking = phase.next_change * size - self.phase_counts[phase.of, "draws", ""]
        at = int(gains.cumsum(dtype=np.int64).searchsorted(lacking))
        return int(tally.rounds[at]) if at < len(gains) else None

    def by_source(
        self, sizes: Mapping[str, int], fields: Sequence[str]
    ) -> dict[str, SourceProgress]:
        """`sizes` has today's sources, with 0 for one that streams."""
        counts, found = self.counts, {}
        made = sorted({field for _, _, field in counts} - {"", *fields})
        for name, kept in sizes.items():
            size = kept or self.sizes.get(name) or self.estimated_sizes.get(name)
            found[name] = SourceProgress(
                examples=counts[name, "examples", ""],
                tokens={field: counts[name, "tokens", field] for field in (*fields, *made)},
                passes=counts[name, "draws", ""] / size if size else 0.0,
            )
        return found

    def pack(self) -> bytes:
        plain = {
            name: sorted(value.items()) if isinstance(value, Mapping) else value
            for name, value in self._asdict().items()
            if value
        }
        packed: bytes = msgpack.packb(plain)
        return packed

    @staticmethod
    def of_state(state: Mapping[str, Any]) -> "Progress":
        if not (packed := progress_in(state)):
            return Progress(Counts(), first_step=state["step"])
        return Progress.unpack(packed)

    @staticmethod
    def unpack(packed: bytes) -> "Progress":
        try:
            plain = msgpack.unpackb(packed, use_list=False)
            return Progress(
                counts=_counts(plain.get("counts", ())),
                first_step=int(plain.get("first_step", 0)),
                sizes={str(name): int(size) for name, size in plain.get("sizes", ())},
                estimated_sizes={str(n): int(size) for n, size in plain.get("estimated_sizes", ())},
                phase=plain.get("phase"),
                phase_first_step=int(plain.get("phase_first_step", 0)),
                phase_counts=_counts(plain.get("phase_counts", ())),
            )
        except (ValueError, TypeError, AttributeError, OverflowError) as fault:
            raise damaged() from fault


def _counts(entries: Any) -> Counts:
    return Counts({(str(a), str(b), str(c)): int(count) for (a, b, c), count in entries})
