"""Uses of Hugging Face's Trainer that would train on something else without an error."""

from contextlib import contextmanager
from functools import partial

import torch
from accelerate import ParallelismConfig
from ranks import ADDRESS, PLAN, VOCABULARY, in_large_batches, launch, sgd
from transformers import AutoConfig, AutoModelForCausalLM, Trainer, TrainingArguments
from with_hf import gpt2, mean_loss

import seqfeed
import seqfeed.hf

SIZES = {"hidden_size": 16, "num_hidden_layers": 1, "vocab_size": VOCABULARY}
HEADS = {"num_attention_heads": 2}
LLAMA = HEADS | {"num_key_value_heads": 2, "intermediate_size": 16}
MODELS = {
    "bloom": HEADS,
    "mpt": HEADS,
    "mamba": {},
    "gpt2": HEADS,
    "llama": LLAMA,
    "mixtral": LLAMA,
}


def tiny(kind):
    torch.manual_seed(0)
    return AutoModelForCausalLM.from_config(AutoConfig.for_model(kind, **SIZES, **MODELS[kind]))


@contextmanager
def trainer_of(run, model, stream="train", steps=None, loss=None, **options):
    class Logged(seqfeed.hf.TrainerMixin, Trainer):
        def training_step(self, model, inputs, count):
            run.saw(inputs.batch, self.state.global_step)
            return super().training_step(model, inputs, count)

    args = TrainingArguments(
        str(run.folder),
        use_cpu=True,
        ddp_backend="gloo",
        max_steps=steps or len(PLAN["steps"]),
        lr_scheduler_type="constant",
        max_grad_norm=0,
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
        **options,
    )
    with seqfeed.connect(ADDRESS, stream) as loader, seqfeed.connect(ADDRESS, stream) as held_out:
        given = {"optimizers": (sgd(model), None), "compute_loss_func": loss}
        yield Logged(model, args, train_dataset=loader, eval_dataset=held_out, **given)


def refusal(call):
    try:
        call()
    except seqfeed.Error as error:
        return str(error)
    return None


def evaluates_first(run, by_another=False, **options):
    model = gpt2()
    with trainer_of(run, model, **options) as trainer, trainer_of(run, model, **options) as other:
        (other if by_another else trainer).evaluate()
        trainer.train()
    run.report(model)


@torch.no_grad()
def loss_one_by_one(model):
    """The mean loss of the packed stream's documents, each given to the model alone."""
    with seqfeed.connect(ADDRESS, "packed", rank=0, world_size=1) as loader:
        documents = [
            batch.to_torch()["input_ids"][None, row, slice(*part.extents["input_ids"])]
            for batch in loader
            for row, parts in enumerate(batch.segments)
            for part in parts
        ]
    counted = [(each, each.numel() - 1) for each in documents if each.numel() > 1]
    summed = sum(model.eval()(each, labels=each).loss.item() * count for each, count in counted)
    return summed / sum(count for _, count in counted)


def packed(run, kind, context_parallel=False):
    results = {"alone": loss_one_by_one(tiny(kind))}
    for stream in ("packed", "train"):
        with trainer_of(run, tiny(kind), stream, steps=1) as trainer:
            if context_parallel:
                # Its attention kernels need a GPU, so the setting stands in for them.
                trainer.accelerator.state.parallelism_config = ParallelismConfig(cp_size=2)
                samples = partial(trainer.get_batch_samples, iter(trainer.train_dataset), 1, "cpu")
                results[stream] = refusal(samples)
                continue
            evaluated = refusal(lambda: results.setdefault(f"{stream}-loss", trainer.evaluate()))  # noqa: B023
            results[stream] = [evaluated, refusal(trainer.train)]
    run.report(**results)


if __name__ == "__main__":
    launch("reference", 1, in_large_batches, gpt2, mean_loss)
    launch("evaluated", 2, evaluates_first)
    launch("evaluated-by-another", 2, evaluates_first, by_another=True)
    launch("mixed-precision", 2, evaluates_first, bf16=True)
    torch.compiler.set_stance("force_eager")  # The wrapper matters, and compiling takes minutes.
    launch("compiled", 2, evaluates_first, torch_compile_backend="eager")
    for name in MODELS:
        launch(name, 2, packed, name)
    launch("context-parallel", 1, packed, "llama", context_parallel=True)
