"""The parts of `fit_table` that need no framework: made-up batches, and the search."""

from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import ArrayLike

from seqfeed.batch import Batch
from seqfeed.bundle import Bundle


def made_up_batch(example: Mapping[str, ArrayLike], rows: int) -> Batch:
    """Return `rows` copies of one example, as a batch that is a whole step."""
    fields = {name: np.repeat(np.asarray(one)[None], rows, 0) for name, one in example.items()}
    widths = {name: array.shape[1] for name, array in fields.items() if array.ndim > 1}
    bundle = Bundle(
        rows=np.array([rows]),
        filler=np.array([False]),
        step_examples=np.array([rows]),
        step_tokens={name: np.array([rows * width]) for name, width in widths.items()},
        collated=[fields],
        ids=np.arange(rows),
        sources=np.zeros(rows, np.int32),
        lengths={name: np.full(rows, width) for name, width in widths.items()},
        source_names=["made up"],
    )
    # The round trip gives the fields the types that they would have from a service.
    return Batch(Bundle.decode(bundle.encode()), 0, world_size=1, epoch=0, step=0, ends_step=True)


def largest_that_fits(fits: Callable[[int], bool], most: int) -> int:
    """Return the largest count from 0 to `most` that fits.

    The search doubles from 1 before it bisects, so no trial is more than twice what fits.
    """
    good, bad = 0, most + 1
    while good + 1 < bad:
        trial = min(max(2 * good, 1), most) if bad > most else (good + bad) // 2
        good, bad = (trial, bad) if fits(trial) else (good, trial)
    return good
