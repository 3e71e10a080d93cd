"""The parts of `fit_table` that need no framework: made-up batches, and the search."""

from collections.abc import Callable, Mapping

import numpy as np
from numpy.typing import ArrayLike

from seqfeed import codec
from seqfeed.batch import Batch
from seqfeed.parcel import Parcel
from seqfeed.protocol import Delivery


def made_up_batch(example: Mapping[str, ArrayLike], rows: int) -> Batch:
    """`rows` copies of one example, as a whole step."""
    fields = {name: np.repeat(np.asarray(one)[None], rows, 0) for name, one in example.items()}
    widths = {name: array.shape[1] for name, array in fields.items() if array.ndim > 1}
    content = {
        "rows": np.array([rows]),
        "filler": [False],
        "step_examples": [rows],
        "step_tokens": {name: [rows * width] for name, width in widths.items()},
        "sequences": {},
        "fields": list(fields),
        "values": {},
        "collated": [fields],
        "lengths": {name: np.full(rows, width) for name, width in widths.items()},
        "ids": np.arange(rows),
        "sources": np.zeros(rows, np.int32),
        "source_names": ["made up"],
        "keys": None,
        "segments": None,
    }
    delivery = Delivery(0, 0, 0, b"", 1, b"", 0, 1, 0, False, codec.encode(content))
    return Batch(Parcel(delivery, world_size=1), 0, step=0, ends_step=True)


def largest_that_fits(fits: Callable[[int], bool], most: int) -> int:
    """From 0 to `most`. It doubles from 1, so no trial is more than twice what fits."""
    good, bad = 0, most + 1
    while good + 1 < bad:
        trial = min(max(2 * good, 1), most) if bad > most else (good + bad) // 2
        good, bad = (trial, bad) if fits(trial) else (good, trial)
    return good
