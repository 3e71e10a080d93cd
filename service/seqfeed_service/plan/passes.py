"""A prepared source's endless series of passes: which example stands at an offset."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from seqfeed_service.plan.span_shuffle import permute_by_spans
from seqfeed_service.util.added import Added, order_in_pass, size_at_start
from seqfeed_service.util.arrays import Ints, constant
from seqfeed_service.util.hashing import permute, permute_passes, scramble


@dataclass(frozen=True)
class Passes:
    size: int
    way: str  # This is "shuffle", "stored" or "reverse".
    seed: int
    added: Sequence[Added] = ()
    spans: tuple[Ints, int] | None = None  # These are the blocks' edges, and `shuffle_span`.

    def at(self, start: int, stop: int) -> tuple[Ints, Ints]:
        """Return the numbers of the examples at these offsets, and their passes."""
        found = []
        for offsets, pass_number, size in self._runs(stop):
            first, last = (max(start, offsets.start), min(stop, offsets.stop))
            if first >= last:
                continue
            first, last = first - offsets.start, last - offsets.start
            if any(each.pass_number == pass_number for each in self.added):
                found.append(self._with_added(np.arange(first, last), pass_number))
            else:
                found.append(
                    self._plain(pass_number * size + first, pass_number * size + last, size)
                )
        if len(found) == 1:
            return found[0]
        numbers, passes = map(np.concatenate, zip(*found, strict=True))
        return numbers, passes

    def locate(self, offset: int) -> tuple[int, int]:
        """Return the pass that an offset lies in, and its index there."""
        offsets, first_pass, size = next(run for run in self._runs(offset + 1) if offset in run[0])
        passes, index = divmod(offset - offsets.start, size)
        return first_pass + passes, index

    def _runs(self, stop: int) -> Iterator[tuple[range, int, int]]:
        """Yield the offsets, the first pass and the size of each run of passes that are alike."""
        offset = first_pass = 0
        for grown in sorted({each.pass_number for each in self.added}):
            for number, count in ((first_pass, grown - first_pass), (grown, 1)):
                size = size_at_start(number + 1 if count else number, self.size, self.added)
                yield range(offset, offset + count * size), number, size
                offset += count * size
            first_pass = grown + 1
        yield range(offset, stop), first_pass, self.size

    def _plain(self, start: int, stop: int, size: int) -> tuple[Ints, Ints]:
        first_pass, skipped = divmod(start, size)
        passes = constant(first_pass, stop - start)
        if skipped + stop - start > size:
            passes = np.arange(start, stop) // size
        if self.way != "shuffle":
            return self._in_stored_order(np.arange(start, stop) % size, size), passes
        if self.spans:
            return permute_by_spans(start, stop, *self.spans, self.seed), passes
        return permute_passes(start, stop, size, self.seed), passes

    def _with_added(self, indices: Ints, pass_number: int) -> tuple[Ints, Ints]:
        pass_seed = int(scramble(self.seed, np.array([pass_number]))[0])
        is_shuffled = self.way == "shuffle"
        first_order = partial(permute, seed=pass_seed) if is_shuffled else self._in_stored_order
        seed = self.seed if is_shuffled else None
        numbers = order_in_pass(indices, pass_number, self.size, self.added, seed, first_order)
        return numbers, constant(pass_number, len(indices))

    def _in_stored_order(self, indices: Ints, size: int) -> Ints:
        return size - 1 - indices if self.way == "reverse" else indices
