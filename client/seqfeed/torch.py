"""Batches as tensors, copies that overlap the step before, and batch sizes that fit in memory."""

import gc
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from seqfeed.adapters.fit import largest_that_fits, made_up_batch
from seqfeed.adapters.frameworks import needs
from seqfeed.batch import Batch
from seqfeed.errors import Error
from seqfeed.loader import AllowChanges, EpochIterator, Loader
from seqfeed.progress import SourceProgress
from seqfeed.read_state import ReadState

with needs("seqfeed.torch", "torch"):
    import torch

__all__ = ["DeviceLoader", "TorchBatch", "accumulate", "check_ranks", "fit_table"]


class TorchBatch:
    """A `Batch` whose fields, `lengths`, `mask`, `labels` and `positions` are tensors on `device`.

    All else, such as `ids` and `ends_step`, is that of `host`, the NumPy batch. It is no Mapping,
    because trainers take those apart and would lose everything but the fields.
    """

    def __init__(self, host: Batch, device: Any = "cpu", *, loss_factor: int = 1) -> None:
        self.host = host
        self.device = torch.device(device)
        self._loss_factor = loss_factor
        self.tensors = {name: self._send(value) for name, value in host.items()}

    def __getitem__(self, field: str) -> Any:
        return self.tensors[field]

    def __contains__(self, field: str) -> bool:
        return field in self.tensors

    def __getattr__(self, name: str) -> Any:
        if name == "host" or name.startswith("__") or hasattr(Mapping, name):
            raise AttributeError(f"a TorchBatch has no {name}; its fields are in .tensors")
        return getattr(self.host, name)

    def __repr__(self) -> str:
        return f"<{self.host!r} on {self.device}>"

    def to(self, device: Any) -> "TorchBatch":
        """Return this batch on `device`. Its tensors are made anew from `host`."""
        if torch.device(device) == self.device:
            return self
        return TorchBatch(self.host, device, loss_factor=self._loss_factor)

    @cached_property
    def lengths(self) -> dict[str, Any]:
        """`Batch.lengths`, as tensors."""
        return {name: self._send(own) for name, own in self.host.lengths.items()}

    def mask(self, field: str) -> Any:
        """Return `Batch.mask` as a tensor."""
        return self._send(self.host.mask(field))

    def labels(self, field: str, ignore: int = -100) -> Any:
        """Return `Batch.labels` as a tensor."""
        return self._send(self.host.labels(field, ignore))

    def positions(self, field: str) -> Any:
        """Return `Batch.positions` as a tensor."""
        return self._send(self.host.positions(field))

    def cu_seqlens(self, field: str) -> Any:
        """Return `Batch.cu_seqlens` as a tensor of int32, which attention kernels ask for."""
        return self._send(self.host.cu_seqlens(field)).int()

    def loss_scale(self, field: str) -> float:
        """Return `Batch.loss_scale`, times the `loss_factor` that undoes a trainer's division."""
        return self.host.loss_scale(field) * self._loss_factor

    def _send(self, value: Any) -> Any:
        if not isinstance(value, np.ndarray):
            return value
        tensor = torch.from_numpy(
            value.astype(np.int64, copy=False) if value.dtype.kind in "iu" else value
        )
        if self.device.type != "cuda":
            return tensor.to(self.device)
        # A copy from pageable memory would make the host wait for the stream.
        return tensor.pin_memory().to(self.device, non_blocking=True)


class _Ahead(NamedTuple):
    """What follows a position in the stream: a batch, an error, or None for the epoch's end."""

    before: ReadState
    found: TorchBatch | Error | None
    after: ReadState


class DeviceLoader:
    """A Loader that yields `TorchBatch`es, each copied while the one before is in use.

    Its methods are those of `Loader`. `device` defaults to the current GPU, or else the CPU. Ask
    this object for the state, and not the Loader inside, which is one batch ahead. That batch costs
    its size in device memory.
    """

    def __init__(self, loader: Loader, device: Any = None) -> None:
        self.device = torch.device(device or _default_device())
        self.rank, self.world_size = loader.rank, loader.world_size
        self._loader = loader
        self._copies = torch.cuda.Stream(self.device) if self.device.type == "cuda" else None
        # Where the trainer stands, for as long as the Loader may be ahead of it.
        self._state: ReadState | None = None
        self._ahead: _Ahead | None = None

    @property
    def epoch(self) -> int:
        return self._trainers_state.epoch

    @property
    def per_step(self) -> int:
        return self._trainers_state.reading.per_step

    @property
    def finished(self) -> bool:
        return self._trainers_state.is_finished

    def __iter__(self) -> Iterator[TorchBatch]:
        return EpochIterator(self._take)

    def state_dict(self) -> dict[str, Any]:
        """Return a state that counts the batches that the trainer got, not the one on its way."""
        return self._trainers_state.saved()

    def load_state_dict(
        self, state: Mapping[str, Any], allow_changes: AllowChanges = False
    ) -> None:
        self._step_back().load_state_dict(state, allow_changes)

    def set_weights(self, weights: Mapping[str, float]) -> None:
        self._step_back().set_weights(weights)

    def skip(self, steps: int) -> None:
        self._step_back().skip(steps)

    def progress(self) -> dict[str, SourceProgress]:
        return self._loader._progress_at(self._trainers_state)

    def fingerprint(self) -> int:
        return self._trainers_state.fingerprint

    def set_epoch(self, epoch: int) -> None:
        if epoch != self.epoch:
            self._step_back().set_epoch(epoch)

    def reset(self) -> None:
        self._step_back().reset()

    def count_steps(self) -> int:
        return self._step_back().count_steps()

    def estimate_steps(self) -> int:
        return self._step_back().estimate_steps()

    def typical_tokens(self, field: str) -> float:
        return self._loader.typical_tokens(field)

    def close(self) -> None:
        self._loader.close()
        self._ahead = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @property
    def _trainers_state(self) -> ReadState:
        return self._state or self._loader._state

    def _take(self, iterator: EpochIterator[TorchBatch]) -> TorchBatch:
        """Hand out a batch. Counting it comes last, as in a Loader, so that Ctrl-C loses none."""
        self._state = self._trainers_state
        if self._ahead is None or self._ahead.before is not self._state:
            self._ahead = self._read(self._state)
        before, found, after = ahead = self._ahead
        if not isinstance(found, TorchBatch):
            self._loader._state = after
            self._state, self._ahead, iterator.has_ended = None, None, found is None
            raise found or StopIteration
        if self._copies:
            compute = torch.cuda.current_stream(self.device)
            compute.wait_stream(self._copies)
            for tensor in filter(torch.is_tensor, found.tensors.values()):
                tensor.record_stream(compute)  # Or the next copy could reuse its memory too soon.
        try:
            self._state, self._ahead = after, self._read(after)
            return found
        except BaseException:
            self._state, self._ahead = before, ahead
            raise

    def _read(self, state: ReadState) -> _Ahead:
        loader = self._loader
        loader._state = state  # An interrupted read may have left it one batch further.
        try:
            host = next(iter(loader), None)
        except Error as error:  # It belongs to the next batch, and must not cost the trainer this.
            return _Ahead(state, error, loader._state)
        with torch.cuda.stream(self._copies) if self._copies else nullcontext():
            found = None if host is None else TorchBatch(host, self.device)
        return _Ahead(state, found, loader._state)

    def _step_back(self) -> Loader:
        if self._state:
            self._loader._state = self._state
        self._state = self._ahead = None
        return self._loader


def accumulate(model: Any, batch: Batch | TorchBatch) -> AbstractContextManager[Any]:
    """Return a context to put around the forward and backward passes.

    Inside it, ranks exchange gradients only on a step's last batch. It does nothing for a model
    that has no `no_sync`.
    """
    return nullcontext() if batch.ends_step else getattr(model, "no_sync", nullcontext)()


def check_ranks(loader: Loader | DeviceLoader, group: Any = None) -> None:
    """Raise an Error on every rank, unless all stand at the same place in the same stream.

    All ranks of the process group call it after equally many batches. It costs one all-reduce of
    two numbers, and does nothing without torch.distributed.
    """
    distributed = torch.distributed
    if not (distributed.is_available() and distributed.is_initialized()):
        return
    # Each of these has the backends that it is listed with, as in "cpu:gloo,cuda:nccl".
    device = distributed.get_backend_config(group).partition(":")[0]
    own = loader.fingerprint()
    extremes = torch.tensor([own, -own], device=device)
    distributed.all_reduce(extremes, distributed.ReduceOp.MAX, group)
    if extremes.tolist() != [own, -own]:
        raise Error(
            f"the ranks have drifted apart by step {loader.state_dict()['step']:,}, so they read "
            "different streams; every rank must call set_weights, skip, set_epoch and "
            "load_state_dict with the very same arguments, between the same two steps"
        )


def fit_table(
    step: Callable[[TorchBatch], object],
    lengths: Sequence[int],
    example: Sequence[str] | Callable[[int], Mapping[str, ArrayLike]],
    *,
    device: Any = None,
    max_rows: int = 4096,
    headroom: float = 0.1,
) -> list[list[int]]:
    """Find the most rows that fit in memory at each length, and return them for `batch.fit`.

    Args:
        step: It is called on made-up batches. It should go forward and backward, with the
            optimizer's state allocated, and must not wait for other ranks.
        lengths: The row lengths to try.
        example: The names of the token fields, or a function that makes one example of a given
            length.
        device: Where the batches are put. The default is the current GPU, or else the CPU.
        max_rows: The most rows to try.
        headroom: Where memory is the limit, this share of the rows is left for fragmentation.
    """
    if not lengths or min(lengths) < 1 or max_rows < 1 or not 0 <= headroom < 1:
        raise Error("fit_table needs lengths and max_rows of 1 or more, and headroom from 0 to 1")
    device = device or _default_device()
    names = [example] if isinstance(example, str) else example

    def fits(rows: int, length: int) -> bool:
        row = names(length) if callable(names) else {n: np.ones(length, np.int32) for n in names}
        try:
            step(TorchBatch(made_up_batch(row, rows), device))
        except (MemoryError, torch.cuda.OutOfMemoryError):
            pass
        except RuntimeError as error:
            if "DefaultCPUAllocator" not in str(error):  # The CPU's has no class of its own.
                raise
        else:
            return True
        # Only out here has the traceback let go of the step's tensors.
        gc.collect()
        torch.cuda.empty_cache()
        return False

    table, rows = [], max_rows
    for length in sorted(set(lengths)):
        rows = largest_that_fits(lambda count: fits(count, length), rows)  # noqa: B023
        if not rows:
            raise Error(f"one row of length {length} does not fit in memory; ask for shorter ones")
        table.append([length, rows if rows == max_rows else max(1, int(rows * (1 - headroom)))])
    return table


def _default_device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"
