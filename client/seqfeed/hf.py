"""seqfeed under Hugging Face's Trainer, and batches in the form that its models take."""

import inspect
import math
import warnings
from collections.abc import Iterator
from itertools import islice
from typing import TYPE_CHECKING, Any

import numpy as np

from seqfeed.adapters.accumulation import steady_accumulation
from seqfeed.adapters.evaluation import EvalAccumulator
from seqfeed.adapters.frameworks import needs
from seqfeed.adapters.packed import documents_see_each_other, flash_arguments
from seqfeed.adapters.speech import transcripts, whisper_features
from seqfeed.batch import IGNORED, Batch
from seqfeed.errors import JobError
from seqfeed.loader import AllowChanges, Loader
from seqfeed.torch import TorchBatch, check_ranks

with needs("seqfeed.hf", "accelerate", "transformers"):
    import torch
    from accelerate.utils import gather_object
    from transformers import EvalPrediction, Trainer, TrainerCallback
    from transformers.trainer_utils import denumpify_detensorize

__all__ = ["TrainerMixin", "causal_inputs"]

_STATE_KEY = "seqfeed"

if TYPE_CHECKING:
    from transformers import Trainer as _Base
else:
    _Base = object


def causal_inputs(
    batch: Batch, field: str = "input_ids", *, padding_free: bool = False, device: Any = "cpu"
) -> dict[str, Any]:
    """Return a causal language model's arguments, such that packed documents stay apart.

    The labels are the field `labels` if there is one, and else the tokens.

    Args:
        batch: A batch from a Loader.
        field: The field that holds the tokens.
        padding_free: Whether to lay all real tokens in one row, for flash attention.
        device: Where the tensors are put.
    """
    sent = TorchBatch(batch, device)
    positions = sent.positions(field)
    labels = sent.labels("labels" if "labels" in batch else field)
    labels = labels.masked_fill(positions == 0, IGNORED)
    # Given a cache or an attention mask, models ignore where the positions restart.
    inputs = {"input_ids": sent[field], "labels": labels, "position_ids": positions}
    starts = batch.cu_seqlens(field)
    if padding_free:
        mask, offsets = sent.mask(field), sent.cu_seqlens(field)
        inputs = {name: tensor[mask][None] for name, tensor in inputs.items()}
        inputs |= flash_arguments(offsets, int(np.diff(starts).max(initial=0)))
    elif len(starts) - 1 == np.count_nonzero(batch.lengths[field]):  # One document a row.
        del inputs["position_ids"]
        inputs["attention_mask"] = sent.mask(field).long()
    return inputs | {"use_cache": False}


class TrainerMixin(_Base):  # type: ignore[misc]
    """Lets a Trainer take Loaders as its datasets: `class MyTrainer(TrainerMixin, Trainer)`.

    `per_step` sets the gradient accumulation, every label of a step weighs the same, and the
    position is saved in `trainer_state.json`. Other datasets are left to the Trainer.
    """

    allow_changes: AllowChanges = False  # It is passed to `Loader.load_state_dict` at a resume.
    _takes_packed_rows: Any = None  # The model that was found to keep packed documents apart.

    def __init__(self, model: Any = None, args: Any = None, *others: Any, **named: Any) -> None:
        if not hasattr(Trainer, "get_cp_size"):
            raise JobError("seqfeed.hf needs transformers 5 or later: pip install -U transformers")
        loader = named.get("train_dataset", others[1] if len(others) > 1 else None)
        if isinstance(loader, Loader):
            _adjust_arguments(args, loader)
        super().__init__(model, args, *others, **named)
        if isinstance(loader, Loader):
            self._check_ranks(loader)
            self._make_the_trainer_divide()
            self.callback_handler.callbacks.insert(0, _Position(self, loader))

    def model_inputs(self, batch: Batch) -> dict[str, Any]:
        """Return the model's arguments. Override this unless the fields are named after them."""
        if "input_ids" not in batch and "input_features" in batch:
            return self._speech_inputs(batch)
        if "input_ids" not in batch:
            raise JobError(
                f"the job's fields are {', '.join(batch)}; name the model's input "
                "[fields.input_ids] or [fields.input_features], or override model_inputs"
            )
        if self._is_causal():
            return causal_inputs(batch, padding_free=self._has_flash_attention())
        inputs = _encoder_inputs(batch, "input_ids")
        if "labels" in batch.lengths:
            inputs["labels"] = TorchBatch(batch).labels("labels")
        return inputs

    def train(self, *others: Any, **named: Any) -> Any:
        self._undo_preparation_for_evaluation()
        return super().train(*others, **named)

    def get_train_dataloader(self) -> Any:
        if isinstance(self.train_dataset, Loader):
            return _Epochs(self.train_dataset)
        return super().get_train_dataloader()

    def get_batch_samples(self, epoch_iterator: Any, num_batches: int, device: Any) -> Any:
        if not isinstance(self.train_dataset, Loader):
            return super().get_batch_samples(epoch_iterator, num_batches, device)
        check_ranks(self.train_dataset)
        samples = [self._sample(batch) for batch in islice(epoch_iterator, num_batches)]
        if not samples:
            self.control.should_epoch_stop = True  # Or it would ask again, max_steps times.
            self.control.should_training_stop |= self.train_dataset.finished
            return [], None
        self._check_packed_rows(samples)
        own = torch.tensor(sum(sample.count for sample in samples), device=device)
        return samples, self.accelerator.reduce(own, "sum").clamp(min=1)

    def training_step(self, model: Any, inputs: Any, num_items_in_batch: Any = None) -> Any:
        if not isinstance(inputs, _Sample):
            return super().training_step(model, inputs, num_items_in_batch)
        # Some models heed the count that they are given and some do not. Given the batch's own,
        # all return its mean, and the Trainer's divisor turns that into its share of the step's.
        share = inputs.count * self.accelerator.num_processes
        self.current_gradient_accumulation_steps = num_items_in_batch / share
        loss = super().training_step(model, dict(inputs), torch.tensor(max(inputs.count, 1)))
        return loss if inputs.count else torch.zeros_like(loss)  # A mean of nothing is NaN.

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        found = self.eval_dataset if eval_dataset is None else eval_dataset
        found = self.eval_dataset[found] if isinstance(found, str) else found
        return found if isinstance(found, Loader) else super().get_eval_dataloader(eval_dataset)

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        is_ours = isinstance(test_dataset, Loader)
        return test_dataset if is_ours else super().get_test_dataloader(test_dataset)

    def evaluation_loop(
        self,
        dataloader: Any,
        description: str,
        prediction_loss_only: bool | None = None,
        ignore_keys: list[str] | None = None,
        metric_key_prefix: str = "eval",
    ) -> Any:
        """Evaluate, with the mean loss over all labels and the real rows in stored order."""
        options = (description, prediction_loss_only, ignore_keys, metric_key_prefix)
        if not isinstance(dataloader, Loader):
            return super().evaluation_loop(dataloader, *options)
        for name in ("batch_eval_metrics", "include_for_metrics"):
            if getattr(self.args, name):
                raise JobError(f"{name} does not work with a seqfeed Loader; leave it out")
        if dataloader is self.train_dataset:
            raise JobError("an evaluation would move the training Loader; open a second one")
        self._check_ranks(dataloader)
        dataloader.set_epoch(0)
        dataloader.reset()
        self._accumulator = EvalAccumulator()
        averages = self.args.average_tokens_across_devices
        self.args.average_tokens_across_devices = False
        try:
            output = super().evaluation_loop(self._checked_samples(dataloader), *options)
        finally:
            self.args.average_tokens_across_devices = averages
        # They are gathered by rank, so that tensor-parallel twins count once.
        total = EvalAccumulator.of(
            dict(gather_object([(dataloader.rank, self._accumulator)])).values()
        )
        predictions, labels = total.outputs()
        metrics = {}
        if self.compute_metrics and predictions is not None and labels is not None:
            metrics = denumpify_detensorize(
                self.compute_metrics(EvalPrediction(predictions, labels))
            )
        if total.label_count:
            metrics["loss"] = total.loss / total.label_count
        prefix = f"{metric_key_prefix}_"
        metrics = {prefix + name.removeprefix(prefix): value for name, value in metrics.items()}
        return output._replace(
            predictions=predictions,
            label_ids=labels,
            metrics=output.metrics | metrics,
            num_samples=total.row_count,
        )

    def prediction_step(self, model: Any, inputs: Any, *others: Any, **named: Any) -> Any:
        if not isinstance(inputs, _Sample):
            return super().prediction_step(model, inputs, *others, **named)
        loss, logits, labels = super().prediction_step(model, dict(inputs), *others, **named)
        if logits is not None and self.preprocess_logits_for_metrics:
            logits = self.preprocess_logits_for_metrics(logits, labels)
        self._accumulator.add(inputs.batch, inputs.count, loss, _on_host(logits), _on_host(labels))
        return None, None, None  # The Trainer's own gather needs equal row counts on all ranks.

    def _save_checkpoint(self, *others: Any, **named: Any) -> None:
        if isinstance(self.train_dataset, Loader):  # A callback may have steered since the step.
            self.state.stateful_callbacks[_STATE_KEY] = self.train_dataset.state_dict()
        super()._save_checkpoint(*others, **named)

    def _speech_inputs(self, batch: Batch) -> dict[str, Any]:
        inputs, config = _encoder_inputs(batch, "input_features"), self.model.config
        model = self.accelerator.unwrap_model(self.model, True, False)
        model = model.get_base_model() if hasattr(model, "get_base_model") else model  # For PEFT.
        if "attention_mask" not in inspect.signature(model.forward).parameters:
            del inputs["attention_mask"]
        is_whisper = config.model_type == "whisper"
        if is_whisper:
            inputs["input_features"] = torch.from_numpy(whisper_features(batch, config))
        if "labels" in batch.lengths:
            labels = transcripts(batch, config.decoder_start_token_id if is_whisper else None)
            inputs["labels"] = torch.from_numpy(labels)
        return inputs

    def _sample(self, batch: Batch) -> "_Sample":
        sample = _Sample(self.model_inputs(batch))
        labels = sample.get("labels")
        if labels is None:
            count = np.count_nonzero(batch.ids >= 0)
        else:
            count = (labels[..., 1:] if self._is_causal() else labels).ne(IGNORED).sum()
        sample.batch, sample.count = batch, 0 if batch.filler else int(count)
        return sample

    def _checked_samples(self, loader: Loader) -> Iterator["_Sample"]:
        for sample in map(self._sample, loader):
            self._check_packed_rows([sample])
            yield sample

    def _check_packed_rows(self, samples: list["_Sample"]) -> None:
        """Raise if rows are packed, and the model lets their documents see each other.

        All ranks decide together, since a step may have packed rows on only some of them.
        """
        if self._takes_packed_rows is self.model or not self._is_causal():
            return
        own = torch.tensor(sum(sample.is_packed() for sample in samples), device=self.args.device)
        if not self.accelerator.reduce(own, "sum"):
            return
        if self.get_cp_size() * self.get_sp_size() > 1:
            cause = "context or sequence parallelism"  # It replaces the model's own mask.
        elif documents_see_each_other(
            self.model, self.args.device, padding_free=self._has_flash_attention()
        ):
            cause = type(self.accelerator.unwrap_model(self.model, True, False)).__name__
        else:
            self._takes_packed_rows = self.model
            return
        raise JobError(
            f"{cause} lets the documents of a packed row see each other; leave [pack] and "
            "[concat] out of the job, or, if that is meant, override model_inputs to give no "
            "position_ids"
        )

    def _make_the_trainer_divide(self) -> None:
        """Keep the Trainer from skipping the divisor that `training_step` weighs a batch with."""
        if hasattr(Trainer, "loss_is_scaled_for_ga"):
            self.loss_is_scaled_for_ga = False
        elif self.compute_loss_func is None:
            self.model_accepts_loss_kwargs = False  # Older releases go by this.
        else:
            raise JobError(
                "this release of transformers would weigh the batches of a compute_loss_func "
                "wrongly; override compute_loss instead, or pip install -U transformers"
            )

    def _undo_preparation_for_evaluation(self) -> None:
        """Have Accelerate prepare the model again, since for an evaluation it leaves out DDP."""
        if self.args.world_size == 1 or self.is_fsdp_enabled or self.is_deepspeed_enabled:
            return
        ddp = torch.nn.parallel.DistributedDataParallel
        if any(isinstance(module, ddp) for module in self.model_wrapped.modules()):
            return
        if getattr(self.model, "_is_accelerate_prepared", False):
            self.model._is_accelerate_prepared = False
            self.accelerator.unwrap_model(self.model, keep_fp32_wrapper=False)
        self.model_wrapped: Any = self.model  # It may be a compiled one, which would pass for DDP.

    def _has_flash_attention(self) -> bool:
        return "flash" in (getattr(self.model.config, "_attn_implementation", None) or "")

    def _is_causal(self) -> bool:
        can_generate = getattr(self.model, "can_generate", bool)
        return bool(can_generate() and not self.model.config.is_encoder_decoder)

    def _check_ranks(self, loader: Loader) -> None:
        twins = self.get_tp_size() * self.get_cp_size() * self.get_sp_size()
        if self.args.n_gpu > 1:
            raise JobError("seqfeed needs one process a GPU; start the script with torchrun")
        if loader.world_size * twins != self.args.world_size:
            raise JobError(
                f"the Loader has world size {loader.world_size} and the Trainer "
                f"{self.args.world_size // twins} data-parallel ranks; make the Loader after "
                "the TrainingArguments, or give it the data-parallel group"
            )


def _encoder_inputs(batch: Batch, field: str) -> dict[str, Any]:
    """Return all the fields that are arrays, with an attention mask for `field`."""
    sent = TorchBatch(batch)
    inputs = {name: each for name, each in sent.tensors.items() if torch.is_tensor(each)}
    inputs["attention_mask"] = sent.mask(field).long()
    if "labels" in inputs and "labels" not in batch.lengths:
        inputs["labels"][torch.from_numpy(batch.ids < 0)] = IGNORED
    return inputs


def _adjust_arguments(args: Any, loader: Loader) -> None:
    if args is None:
        raise JobError("a Trainer that reads from seqfeed needs TrainingArguments")
    accumulation = steady_accumulation(loader, "the Trainer")
    if args.gradient_accumulation_steps not in (1, accumulation):
        raise JobError(
            f"gradient_accumulation_steps={args.gradient_accumulation_steps} needs per_step = "
            f"{args.gradient_accumulation_steps * loader.world_size}, not {loader.per_step}; "
            "set per_step alone, and the accumulation follows"
        )
    if args.auto_find_batch_size:
        raise JobError("the job sets the batch size; use seqfeed.torch.fit_table to find it")
    args.gradient_accumulation_steps = accumulation
    args.ignore_data_skip = True
    args.average_tokens_across_devices = False  # `training_step` does that.
    if args.max_steps <= 0:
        state, steps = loader.state_dict(), 0
        for epoch in range(math.ceil(args.num_train_epochs)):
            loader.set_epoch(epoch)
            if loader.finished:
                break
            steps += math.ceil(loader.count_steps() * min(args.num_train_epochs - epoch, 1))
        loader.load_state_dict(state)
        args.max_steps = steps


class _Sample(dict[str, Any]):
    """A model's arguments, with attributes for what must not reach the model."""

    batch: Batch
    count: int  # How many labels its loss is the mean of.

    def is_packed(self) -> bool:
        """Return whether only `position_ids` keep the documents of a row apart."""
        if self.get("position_ids") is None or self.get("attention_mask") is not None:
            return False
        positions = self["position_ids"]
        # Padding has position 0 throughout, and no labels.
        return bool(((positions[..., 1:-1] == 0) & (positions[..., 2:] == 1)).any())


class _Epochs:
    """A Loader without `set_epoch`, since the Trainer counts epochs from 0 again at a resume."""

    def __init__(self, loader: Loader) -> None:
        self._loader = loader

    def __iter__(self) -> Iterator[Batch]:
        # After a stop on an epoch's last batch one loop is empty, which would end the training.
        if (first := next(iter(self._loader), None)) is not None:
            yield first
        yield from self._loader


class _Position(TrainerCallback):  # type: ignore[misc]
    """Keeps the position in the Trainer's state, so that both are written as one file."""

    def __init__(self, trainer: TrainerMixin, loader: Loader) -> None:
        self._trainer, self._loader, self._start = trainer, loader, loader.state_dict()

    def on_train_begin(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        saved = state.stateful_callbacks.get(_STATE_KEY)
        if state.global_step and not saved:
            warnings.warn(
                "this checkpoint has no seqfeed state; the data starts anew", stacklevel=2
            )
        if (saved or self._start) != self._loader.state_dict():
            self._loader.load_state_dict(saved or self._start, self._trainer.allow_changes)

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        state.stateful_callbacks[_STATE_KEY] = self._loader.state_dict()
        state.epoch = float(self._loader.epoch)
        if self._loader.finished:  # The Trainer does the same when it reaches max_steps.
            control.should_training_stop = True
            control.should_save |= args.save_strategy != "no"

    on_epoch_end = on_step_end


def _on_host(outputs: Any) -> Any:
    if isinstance(outputs, tuple | list):
        return tuple(map(_on_host, outputs))
    if not torch.is_tensor(outputs):
        return outputs
    return (outputs.float() if outputs.dtype == torch.bfloat16 else outputs).cpu().numpy()
