"""The examples that a source has drawn and not handed out, and that it draws again first.

A window is sorted and shuffled, so what a trainer has taken of it is no prefix. Say that a source
has drawn the offsets up to 10, and that 3, 6 and 7 were not handed out when the mix changed:

    offset           7    8    9    10   11   ...
    is drawn from    3    6    7    10   11   ...

The source's offset goes back by three, and those three offsets stand for what was put back. So
windows stay ranges of offsets, and planning needs to know nothing else.
"""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from seqfeed_service.plan.stored import Natural, Stored
from seqfeed_service.streaming.series import CycleStart
from seqfeed_service.util.arrays import Ints

_NUMBER = np.dtype("<u4")


class Slices(NamedTuple):
    """What is left of the examples that chunk or pack has handed out in part."""

    examples: Ints  # Each slice's example, as its number in some run of them. They never fall.
    starts: Ints
    lengths: Ints

    def within(self, first: int, stop: int) -> "Slices":
        """Return the slices of these examples, which are then numbered from 0."""
        own = slice(*np.searchsorted(self.examples, [first, stop]))
        return Slices(self.examples[own] - first, self.starts[own], self.lengths[own])


NO_SLICES = Slices(*np.zeros((3, 0), np.int64))


class PutBack(Stored):
    first: Natural  # The offset of the first example that was put back.
    stop: Natural  # The first offset that has never been drawn.
    bits: bytes  # There is one for each offset from `first` up to `stop`.
    sliced: bytes = b""
    cycle: CycleStart | None = None  # If the source streams, `first` lies in this one.

    @staticmethod
    def of(offsets: Ints, stop: int, slices: Slices, cycle: CycleStart | None) -> "PutBack":
        first = int(offsets[0])
        bits = np.zeros(stop - first, bool)
        bits[offsets - first] = True
        numbers = np.stack([np.diff(slices.examples, prepend=0), slices.starts, slices.lengths])
        # With like bytes together, a state's compression does far better.
        planes = numbers.astype(_NUMBER).view(np.uint8).reshape(-1, _NUMBER.itemsize).T
        packed = np.packbits(bits).tobytes()
        return PutBack(first=first, stop=stop, bits=packed, sliced=planes.tobytes(), cycle=cycle)

    @property
    def count(self) -> int:
        return int.from_bytes(self.bits).bit_count()

    @property
    def size_bytes(self) -> int:
        return len(self.bits) + len(self.sliced)

    @property
    def is_sound(self) -> bool:
        has_its_bits = self.count and len(self.bits) == -((self.first - self.stop) // 8)
        return bool(has_its_bits) and len(self.sliced) % (3 * _NUMBER.itemsize) == 0

    def drawn_from(self, start: int, stop: int) -> Ints:
        """Return the offsets that those from `start` up to `stop` stand for."""
        own = self.first + np.flatnonzero(np.unpackbits(np.frombuffer(self.bits, np.uint8)))
        wanted = self._numbers(start, stop)
        return np.concatenate([own[wanted], np.arange(max(start, self.stop), stop)])

    def slices(self, start: int, stop: int) -> Slices:
        """Return the slices of the examples from `start` up to `stop`, numbered from `start`."""
        planes = np.frombuffer(self.sliced, np.uint8).reshape(_NUMBER.itemsize, -1)
        steps, starts, lengths = planes.T.copy().view(_NUMBER).reshape(3, -1).astype(np.int64)
        wanted = self._numbers(start, stop)
        return Slices(steps.cumsum(), starts, lengths).within(wanted.start, wanted.stop)

    def _numbers(self, start: int, stop: int) -> slice:
        lowest = self.stop - self.count
        return slice(start - lowest, stop - lowest)


def still_put_back(
    put_back: Mapping[str, PutBack], names: Sequence[str], offsets: Sequence[int]
) -> dict[str, PutBack]:
    """Leave out the sources that, at these offsets, have drawn all of it again."""
    pairs = zip(names, offsets, strict=True) if put_back else ()
    return {n: put_back[n] for n, offset in pairs if n in put_back and offset < put_back[n].stop}
