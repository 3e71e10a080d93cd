"""seqfeed under Lightning's Trainer.

Lightning reads one batch ahead, counts batches per rank, and may save in the middle of a step,
without the gradients so far. So the saved position is always that of the last finished step, and
Lightning's own counters are set to match when it is loaded.
"""

import os
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

from seqfeed.adapters.frameworks import needs
from seqfeed.api import local
from seqfeed.errors import Error, JobError
from seqfeed.loader import Loader
from seqfeed.ranks import default_rank
from seqfeed.torch import TorchBatch

with needs("seqfeed.lightning", "lightning"):
    from lightning.pytorch import Callback, LightningDataModule

__all__ = ["DataModule"]

Opener = str | os.PathLike[str] | Callable[[], Loader]


class DataModule(LightningDataModule):  # type: ignore[misc]
    """Feeds Lightning's Trainer from seqfeed, and keeps the position in its checkpoints.

    Each of `train`, `val`, `test` and `predict` is a job file, or a function that returns a Loader
    and is called once the ranks are known. `allow_changes` is passed to `Loader.load_state_dict` at
    a resume.

    Steps get a `seqfeed.torch.TorchBatch`. `per_step` sets `accumulate_grad_batches`, and the
    batch's `loss_scale` undoes Lightning's division by it.
    """

    def __init__(
        self,
        train: Opener | None = None,
        val: Opener | None = None,
        test: Opener | None = None,
        predict: Opener | None = None,
        *,
        allow_changes: bool = False,
    ) -> None:
        super().__init__()
        self._openers = {"train": train, "val": val, "test": test, "predict": predict}
        for name, opener in self._openers.items():
            if opener is None:  # Lightning takes a hook for the promise of data.
                setattr(self, f"{name}_dataloader", None)
            if isinstance(opener, Loader):
                raise JobError(
                    f"{name} is a Loader made before Lightning has started its ranks; "
                    "pass a function that makes it, or the job file"
                )
        self._loaders: dict[str, Loader] = {}
        self._opened_early: set[str] = set()  # These were opened before the rank was known.
        self._training = _Training(allow_changes)

    def loader(self, name: str = "train") -> Loader:
        """Return a stream's Loader, for `estimate_steps` and the like, from the `setup` hook on."""
        place = _data_parallel_rank(self.trainer) if self.trainer else None
        if place and name in self._opened_early:
            self._opened_early.remove(name)
            if (early := self._loaders.get(name)) and (early.rank, early.world_size) != place:
                self._loaders.pop(name).close()
        if name not in self._loaders:
            if (opener := self._openers[name]) is None:
                raise JobError(f"this DataModule was given no {name} stream")
            with default_rank(place):
                self._loaders[name] = opener() if callable(opener) else local(opener)
            if not place:
                self._opened_early.add(name)
        loader = self._loaders[name]
        has_twins = place and place[1] < self.trainer.world_size
        if place and has_twins and (loader.rank, loader.world_size) != place:
            raise JobError(
                f"the {name} Loader is rank {loader.rank} of {loader.world_size}, but this process "
                f"is data-parallel rank {place[0]} of {place[1]}; leave out rank, world_size and "
                "group, and the strategy's are used"
            )
        return loader

    def setup(self, stage: str) -> None:
        if stage == "fit":
            self._training.attach(self.trainer, self.loader())

    def teardown(self, stage: str) -> None:
        while self._loaders:
            self._loaders.popitem()[1].close()

    def on_exception(self, exception: BaseException) -> None:
        self.teardown("")

    def train_dataloader(self) -> Any:
        return _Epochs(self._training.batches)

    def val_dataloader(self) -> Any:
        return self._evaluation("val")

    def test_dataloader(self) -> Any:
        return self._evaluation("test")

    def predict_dataloader(self) -> Any:
        return self._evaluation("predict")

    def state_dict(self) -> dict[str, Any]:
        return self._training.saved()

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        if self.trainer is None or self.trainer.state.fn == "fit":
            self._training.restore(state_dict)

    def _evaluation(self, name: str) -> "_Epochs":
        def batches() -> Iterator[TorchBatch]:
            loader = self.loader(name)
            loader.set_epoch(0)
            loader.reset()  # The sanity check, for one, stops early.
            yield from map(TorchBatch, loader)

        return _Epochs(batches)


def _data_parallel_rank(trainer: Any) -> tuple[int, int]:
    """Return the rank and world size that a sampler would get. Tensor-parallel twins share them."""
    sampler = trainer.distributed_sampler_kwargs
    return (sampler["rank"], sampler["num_replicas"]) if sampler else (0, 1)


class _Epochs:
    """A plain iterable, so that Lightning adds no sampler. It has no length, since that varies."""

    def __init__(self, batches: Callable[[], Iterator[TorchBatch]]) -> None:
        self._batches = batches

    def __iter__(self) -> Iterator[TorchBatch]:
        return self._batches()


class _Training(Callback):  # type: ignore[misc]
    """Follows which of the batches that Lightning has read it has also trained on."""

    def __init__(self, allow_changes: bool) -> None:
        self._allow_changes = allow_changes
        self._state: dict[str, Any] | None = None  # The state after the last finished step.
        # For each batch that is read but not trained on: the state after it, if it ends a step.
        self._read: deque[dict[str, Any] | None] = deque()
        self._accumulation = self._saved_accumulation = 1
        self._is_iterating = False
        self._trainer: Any = None

    def attach(self, trainer: Any, loader: Loader) -> None:
        if self._trainer not in (None, trainer):  # Another Trainer starts another run.
            self._state = None
        self._trainer, self._loader, self._is_iterating = trainer, loader, False
        self._state = self._state or loader.state_dict()
        self._is_automatic = trainer.lightning_module.automatic_optimization
        self._accumulation = loader.per_step // loader.world_size
        if trainer.accumulate_grad_batches not in (1, self._accumulation):
            raise JobError(
                f"accumulate_grad_batches={trainer.accumulate_grad_batches} needs per_step = "
                f"{trainer.accumulate_grad_batches * loader.world_size}, not {loader.per_step}; "
                "set per_step alone, and the accumulation follows"
            )
        if self._is_automatic:
            trainer.accumulate_grad_batches = self._accumulation
        # This callback goes first, so that the position is up to date when another one saves.
        others = [each for each in trainer.callbacks if not isinstance(each, _Training)]
        trainer.callbacks = [self, *others]

    def batches(self) -> Iterator[TorchBatch]:
        self._is_iterating = True
        self._read.clear()
        if self._state and self._state != self._loader.state_dict():
            self._loader.load_state_dict(self._state, self._allow_changes)
        for batch in self._loader:
            self._read.append(self._loader.state_dict() if batch.ends_step else None)
            yield TorchBatch(batch, loss_factor=self._trainer.accumulate_grad_batches)

    def saved(self) -> dict[str, Any]:
        return {"loader": self._state, "accumulation": self._accumulation} if self._state else {}

    def restore(self, saved: dict[str, Any]) -> None:
        self._state, self._saved_accumulation = saved["loader"], saved["accumulation"]
        if self._is_iterating:
            # Sharded strategies restore late, and Lightning already holds the stream's first batch.
            self._trainer.fit_loop._combined_loader = None

    def on_load_checkpoint(self, trainer: Any, module: Any, checkpoint: dict[str, Any]) -> None:
        if trainer.state.fn != "fit" or "loops" not in checkpoint:
            return
        progress = checkpoint["loops"]["fit_loop"]["epoch_loop.batch_progress"]
        # With this set and no length, Lightning would count one epoch twice.
        progress["is_last_batch"] = False
        for counts in (progress["current"], progress["total"]):
            done = counts["processed"]
            shift = done // self._saved_accumulation * self._accumulation - done
            counts.update({name: count + shift for name, count in counts.items()})

    def on_train_batch_start(self, trainer: Any, module: Any, batch: Any, index: int) -> None:
        if not self._read:
            raise Error("seqfeed needs training_step(batch, ...), not dataloader_iter")
        ends_step = (index + 1) % trainer.accumulate_grad_batches == 0
        if self._is_automatic and ends_step != (self._read[0] is not None):
            raise Error(
                "Lightning's optimizer steps have left seqfeed's; leave accumulate_grad_batches "
                f"at {self._accumulation}, which follows from per_step"
            )

    def on_train_batch_end(self, *_: Any) -> None:
        self._state = self._read.popleft() or self._state

    def on_train_epoch_end(self, *_: Any) -> None:
        if not self._read:
            self._state = self._loader.state_dict()
