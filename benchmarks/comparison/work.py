"""What a work and its contenders declare.

A work's `__init__` is imported in the peers' venv too, so at its top it may import only NumPy,
PyArrow, SentencePiece and these benchmarks. Each contender's libraries go in a module of its own.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

Batch = Any
# Sums over batches. "units" is what the rate counts. Padding comes from "real" and "padded", the
# items without and with it. Any other key is a checksum.
Tally = Mapping[str, float]
# Starts reading, and gives the batches of so many epochs. The stopwatch starts before the call.
Read = Callable[[int], Iterable[Batch]]


class Part(NamedTuple):
    """Data on disk, and what an epoch of it must add up to, in those keys that are known."""

    folder: Path
    expected: Tally


class Data(NamedTuple):
    title: str
    parts: Mapping[str, Part]  # "whole", and any smaller one for slow contenders.


@dataclass(frozen=True)
class Contender:
    """`start` is "module:function", a context manager of (folder, workers) that gives a `Read`.

    It starts services and loads what the loader keeps in memory, but builds no batch: that would
    be work ahead of the stopwatch. Caches that it leaves in the folder stay for later rounds, and
    the untimed checking run comes first.
    """

    name: str
    label: str
    start: str
    workers: int = 2
    epochs: int = 1
    part: str = "whole"
    ours: bool = False  # It is seqfeed, and gets a ratio to each of the others.
    needs: tuple[str, ...] = ()  # Packages. With any, it runs in the peers' venv.
    from_launch: bool = False  # The stopwatch includes `start`.


@dataclass(frozen=True)
class Work:
    input: str  # "corpora", "documents" or "clips".
    make: Callable[[Path, Path, float], Data]  # Of the input, an empty folder and the scale.
    contenders: tuple[Contender, ...]
    unit: str  # Such as "pairs".
    cpu_per: int  # CPU time is given for so many units.
    take: Callable[[Batch], float]  # The timed trainer: takes hold of a batch, and gives its units.
    tally: Callable[[Batch], Tally]  # Never timed. Raises if the batch is not of the agreed form.
    tolerance: Tally = field(default_factory=dict)  # Relative, by key. The others must be exact.
    requirements: Path | None = None  # Pins for `needs`, beyond those in requirements.txt here.
