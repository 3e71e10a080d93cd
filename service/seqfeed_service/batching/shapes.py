"""`batch.shapes`: the few lengths that fields are padded to, for all alike or for each its own."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

import numpy as np

from seqfeed.errors import DataError, JobError
from seqfeed_service.batching.prepared_job import PreparedJob
from seqfeed_service.batching.rows import Rows
from seqfeed_service.job.schema import Field
from seqfeed_service.util.arrays import Ints

_EVERY_FIELD = ""


@dataclass(frozen=True)
class Shapes:
    """The lengths of some rows, steps or batches, each of which is one that the job lists."""

    lengths: Mapping[str, Ints]
    fields: Mapping[str, Field]

    def covers(self, name: str) -> bool:
        return self._leader(name) is not None

    def of(self, name: str) -> Ints:
        """Return a field's lengths. A follower that the table leaves out goes by its leader."""
        if (leader := self._leader(name)) is None:
            raise JobError(
                f"batch.shapes leaves out the field {name!r}, so its shape would vary; list its "
                "lengths too, or give it output = false"
            )
        stride = 1 if leader in (name, _EVERY_FIELD) else self.fields[name].stride
        return -(-self.lengths[leader] // stride)

    def take(self, which: Ints) -> "Shapes":
        return replace(self, lengths={name: own[which] for name, own in self.lengths.items()})

    def longest_from(self, firsts: Ints) -> "Shapes":
        """Return the shapes that hold all rows from each of `firsts` up to the next."""
        longest = {name: np.maximum.reduceat(own, firsts) for name, own in self.lengths.items()}
        return replace(self, lengths=longest)

    def _leader(self, name: str) -> str | None:
        follows = self.fields[name].follows if name in self.fields else None
        return next((each for each in (_EVERY_FIELD, name, follows) if each in self.lengths), None)


def least_shapes(
    prepared: PreparedJob,
    rows: Rows,
    order: Ints,
    padded: Mapping[str, Ints],
    longest: Ints,
    listed: list[int] | dict[str, list[int]],
) -> Shapes:
    """Return the least that each of the rows in `order` fits in.

    `padded` has their lengths by field, and `longest` the longest of those that a batch holds.
    """

    def least(key: str, lengths: Ints, shapes: list[int]) -> Ints:
        if lengths.max() > shapes[-1]:
            raise DataError(
                f"{prepared.subject(rows, order[lengths.argmax()])} has length {lengths.max()}, "
                f"and the longest of {key} is {shapes[-1]}; add a longer one, or set max_length. "
                "Lengths count items as they are stored, and not seconds or frames of features"
            )
        chosen: Ints = np.array(shapes)[np.searchsorted(shapes, lengths)]
        return chosen

    if isinstance(listed, list):
        return Shapes({_EVERY_FIELD: least("batch.shapes", longest, listed)}, prepared.job.fields)
    # The length of a field that a row transform makes is not known yet, so it gets the longest.
    by_field = {
        name: least(f"batch.shapes.{name}", padded.get(name, np.full(len(order), own[-1])), own)
        for name, own in listed.items()
    }
    return Shapes(by_field, prepared.job.fields)
