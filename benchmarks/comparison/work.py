"""What a work and its contenders declare.

A work's module is imported in the peers' venv too, so at its top it may import only NumPy, PyArrow,
SentencePiece and these benchmarks. A contender's own libraries are imported in `contenders/`.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

CORES = 2  # A peer's threads in all: as many as seqfeed has workers.

Batch = Any
# Sums over batches. "units" is what the rate counts. Padding comes from "real" and "padded", the
# items without and with it. Any other key is a checksum.
Totals = Mapping[str, float]
# Starts reading, and gives the batches of so many epochs. The stopwatch starts before the call.
Read = Callable[[int], Iterable[Batch]]


class Corpus(NamedTuple):
    """Data on disk, and what an epoch of it must add up to, in those keys that are known."""

    folder: Path
    expected: Totals


class Data(NamedTuple):
    title: str
    whole: Corpus
    small: Corpus | None = None  # For contenders that are too slow for the whole.


@dataclass(frozen=True)
class Contender:
    """One loader in one work.

    `start` is "module:function" in `contenders/`. The function takes the folder and the number of
    workers, and returns a context manager that gives a `Read`. It starts services and loads what
    the loader keeps in memory, but builds no batch: that would be work ahead of the stopwatch.
    Caches that it leaves in the folder stay for later rounds. The untimed check comes first.
    """

    name: str
    label: str
    start: str
    packages: str = ""  # Separated by spaces. With any, it runs in the peers' venv.
    workers: int = 2
    epochs: int = 1
    small: bool = False  # It reads the small corpus.
    from_launch: bool = False  # The stopwatch includes `start`.
    commit: str = ""  # It is seqfeed as it was at this commit.

    @property
    def ours(self) -> bool:
        return self.start.startswith("with_seqfeed:") and not self.commit


@dataclass(frozen=True)
class Work:
    input: str  # "corpora", "documents" or "clips".
    make: Callable[[Path, Path, float], Data]  # Takes the input, an empty folder and a scale.
    contenders: tuple[Contender, ...]
    unit: str  # Such as "pairs".
    cpu_per: int  # CPU time is given for so many units.
    take: Callable[[Batch], float]  # The timed trainer: takes hold of a batch, and gives its units.
    totals: Callable[[Batch], Totals]  # Never timed. Raises if the batch lacks the agreed form.
    tolerance: Totals = field(default_factory=dict)  # Relative, by key. The others must be exact.
