"""torch's DataLoader, with forked workers that pad straight into shared memory."""

from collections.abc import Iterator

import numpy as np
import torch

from comparison.drivers.windows import Source, batches, build, windows_in
from comparison.work import Batch


class Windows(torch.utils.data.Dataset):
    def __init__(self, source: Source) -> None:
        self._source = source

    def __getitem__(self, number: int) -> tuple[torch.Tensor, np.ndarray]:
        buffer = torch.empty(0, dtype=torch.int32)

        def allocate(size: int) -> np.ndarray:
            if torch.utils.data.get_worker_info() is None:
                return buffer.resize_(size).numpy()
            # As torch's own collate function does, to save a copy on the way to the trainer.
            return buffer.set_(torch.UntypedStorage._new_shared(size * buffer.itemsize)).numpy()

        _, shapes = build(self._source, number, allocate)
        return buffer, shapes


def read(source: Source, workers: int, epochs: int) -> Iterator[Batch]:
    numbers = range(epochs * windows_in(len(source)))
    loader = torch.utils.data.DataLoader(
        Windows(source), batch_size=None, sampler=numbers, num_workers=workers, collate_fn=tuple
    )
    for buffer, shapes in loader:
        yield from batches(buffer.numpy(), shapes)
