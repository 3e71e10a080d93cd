"""The form in which a batched transform gets a sequence field."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray


class Sequences(NamedTuple):
    """One field of many examples, whose items lie end to end.

    Attributes:
        values: The items of all examples.
        offsets: Where each example starts in `values`, and then where the last one ends.
    """

    values: NDArray[Any]
    offsets: NDArray[np.int64]

    @property
    def lengths(self) -> NDArray[np.int64]:
        """The number of items in each example."""
        return np.diff(self.offsets)

    def take(self, examples: ArrayLike) -> "Sequences":
        """Return the examples with these numbers, as `take` of a NumPy array does."""
        numbers = np.asarray(examples)
        if numbers.dtype == bool:
            raise TypeError(
                "take needs the examples' numbers; np.flatnonzero gives those of a mask"
            )
        lengths = self.lengths.take(numbers.astype(np.int64))
        offsets = np.concatenate([[0], lengths.cumsum()])
        shifts = self.offsets[:-1].take(numbers.astype(np.int64)) - offsets[:-1]
        places = np.arange(offsets[-1]) + shifts.repeat(lengths)
        return Sequences(self.values.take(places, axis=0), offsets)

    def keep_items(self, is_kept: NDArray[np.bool_]) -> "Sequences":
        """Return all examples with just some of their items. `is_kept` is as long as `values`."""
        if len(is_kept) != len(self.values):
            raise ValueError(f"the mask has {len(is_kept)} entries, for {len(self.values)} items")
        places = np.flatnonzero(is_kept)
        return Sequences(self.values.take(places, axis=0), places.searchsorted(self.offsets))
