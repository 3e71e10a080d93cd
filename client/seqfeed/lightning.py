"""seqfeed under Lightning's Trainer.

Lightning counts batches per rank, and may save in the middle of a step, without the gradients so
far. So the saved position is always that of the last finished step, and Lightning's own counters
are set to match when it is loaded.

It also reads one batch ahead, to know which is the epoch's last. A change of the mix would then
come a batch too late. So it is given an empty batch, which is filled only when its turn has come.
"""

import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

from seqfeed.adapters.accumulation import steady_accumulation
from seqfeed.adapters.frameworks import needs
from seqfeed.api import local
from seqfeed.errors import Error, JobError
from seqfeed.loader import AllowChanges, Loader
from seqfeed.ranks import default_rank
from seqfeed.torch import TorchBatch, check_ranks

with needs("seqfeed.lightning", "lightning"):
    from lightning.pytorch import Callback, LightningDataModule

__all__ = ["DataModule"]

Opener = str | os.PathLike[str] | Mapping[str, Any] | Callable[[], Loader]
# Comparing the ranks makes the host wait for the device, so it is not done at every step.
_STEPS_BETWEEN_CHECKS = 8


class DataModule(LightningDataModule):  # type: ignore[misc]
    """Feeds Lightning's Trainer from seqfeed, and keeps the position in its checkpoints.

    Each of `train`, `val`, `test` and `predict` is a job file, a job as a dict, or a function that
    returns a Loader and is called once the ranks are known. `overrides` holds the overrides of each
    job under its name, as in `{"train": {"batch.max_tokens": 8192}}`. `allow_changes` is passed to
    `Loader.load_state_dict` at a resume.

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
        overrides: Mapping[str, Mapping[str, Any] | Sequence[str]] | None = None,
        allow_changes: AllowChanges = False,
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
        self._overrides = overrides or {}
        for name in self._overrides:
            if (opener := self._openers.get(name)) is None or callable(opener):
                raise JobError(
                    f"overrides names {name!r}, which is none of this DataModule's job files or "
                    'dicts; write them by job, as in {"train": {"batch.max_tokens": 8192}}'
                )
        self._loaders: dict[str, Loader] = {}
        self._opened_early: set[str] = set()  # These were opened before the rank was known.
        self._training = _Training(allow_changes)

    def loader(self, name: str = "train") -> Loader:
        """Return a stream's Loader, for `set_weights` and the like, from the `setup` hook on."""
        place = _data_parallel_rank(self.trainer) if self.trainer else None
        if place and name in self._opened_early:
            self._opened_early.remove(name)
            if (early := self._loaders.get(name)) and (early.rank, early.world_size) != place:
                self._loaders.pop(name).close()
        if name not in self._loaders:
            if (opener := self._openers[name]) is None:
                raise JobError(f"this DataModule was given no {name} stream")
            with default_rank(place):
                self._loaders[name] = (
                    opener()
                    if callable(opener)
                    else local(opener, overrides=self._overrides.get(name))
                )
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


class _LazyBatch(TorchBatch):
    """Lightning fetches a batch ahead, before a callback could steer. So it gets this instead."""

    def __init__(self, take: Callable[[TorchBatch], None]) -> None:
        self._take = take

    def fill(self) -> None:
        if take := vars(self).pop("_take", None):
            take(self)

    def __getattr__(self, name: str) -> Any:
        if "_take" not in vars(self) or name.startswith("__"):
            return super().__getattr__(name)
        self.fill()  # Under `limit_train_batches`, Lightning does not ask for a next one.
        return getattr(self, name)


class _Training(Callback):  # type: ignore[misc]
    """Takes each batch from the Loader just before it is trained on, and knows the last step."""

    def __init__(self, allow_changes: AllowChanges) -> None:
        self._allow_changes = allow_changes
        self._state: dict[str, Any] | None = None  # The state after the last finished step.
        self._is_between_steps = False  # If so, the Loader's own state is that, or a later one.
        self._taken: TorchBatch | None = None  # This is the batch that is being trained on.
        self._accumulation = self._saved_accumulation = 1
        self._is_iterating = self._has_read_epoch = False
        self._trainer: Any = None

    def attach(self, trainer: Any, loader: Loader) -> None:
        if self._trainer not in (None, trainer):  # Another Trainer starts another run.
            self._state = None
        self._trainer, self._loader, self._is_iterating = trainer, loader, False
        self._is_between_steps = False
        self._state = self._state or loader.state_dict()
        self._is_automatic = trainer.lightning_module.automatic_optimization
        self._accumulation = loader.per_step // loader.world_size
        if self._is_automatic:
            self._accumulation = steady_accumulation(loader, "Lightning's automatic optimization")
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
        self._is_iterating, self._has_read_epoch, self._taken = True, False, None
        self._follow_loader()
        if self._state and self._state != self._loader.state_dict():
            self._loader.load_state_dict(self._state, self._allow_changes)
        self._is_between_steps = True
        while self._loader._has_next():
            yield (batch := _LazyBatch(self._take))
            batch.fill()  # Lightning asks for the next one just before it trains on this.
        self._has_read_epoch = True

    def _take(self, batch: TorchBatch) -> None:
        self._follow_loader()
        self._is_between_steps = False
        # A change since the look ahead may have taken the epoch's last batch.
        host = next(iter(self._loader), None) or next(iter(self._loader), None)
        if host is None:
            raise Error("a skip went past the end of the last phase; skip fewer steps")
        TorchBatch.__init__(batch, host, loss_factor=self._trainer.accumulate_grad_batches)
        self._taken = batch

    def saved(self) -> dict[str, Any]:
        self._follow_loader()
        return {"loader": self._state, "accumulation": self._accumulation} if self._state else {}

    def restore(self, saved: dict[str, Any]) -> None:
        self._state, self._saved_accumulation = saved["loader"], saved["accumulation"]
        self._is_between_steps = False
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
        if self._taken is None:
            raise Error("seqfeed needs training_step(batch, ...), not dataloader_iter")
        ends_step = (index + 1) % trainer.accumulate_grad_batches == 0
        if self._is_automatic and ends_step != self._taken.ends_step:
            raise Error(
                "Lightning's optimizer steps have left seqfeed's; leave accumulate_grad_batches "
                f"at {self._accumulation}, which follows from per_step"
            )
        if self._taken.ends_step and trainer.global_step % _STEPS_BETWEEN_CHECKS == 0:
            check_ranks(self._loader)

    def on_train_batch_end(self, *_: Any) -> None:
        self._is_between_steps, self._taken = bool(self._taken and self._taken.ends_step), None

    def on_train_epoch_end(self, trainer: Any, module: Any) -> None:
        if self._has_read_epoch and self._is_between_steps and not self._loader._has_next():
            next(iter(self._loader), None)  # Running off the end starts the next epoch.
        check_ranks(self._loader)
        if self._loader.finished:
            trainer.should_stop = True

    def _follow_loader(self) -> None:
        if self._is_between_steps:
            self._state = self._loader.state_dict()
