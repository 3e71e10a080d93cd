"""Hugging Face's Trainer, and plain Accelerate."""

from contextlib import nullcontext
from functools import partial

import torch
from accelerate import Accelerator
from ranks import (
    ADDRESS,
    EPOCHS,
    FOLDER,
    PLAN,
    VOCABULARY,
    Bigram,
    in_large_batches,
    launch,
    sgd,
)
from transformers import (
    GPT2Config,
    GPT2ForSequenceClassification,
    GPT2LMHeadModel,
    T5Config,
    T5ForConditionalGeneration,
    Trainer,
    TrainingArguments,
)

import seqfeed
import seqfeed.hf


def gpt2(kind=GPT2LMHeadModel, dropout=0.0):
    torch.manual_seed(0)
    dropouts = {"resid_pdrop": dropout, "embd_pdrop": 0.0, "attn_pdrop": 0.0}
    sizes = {"n_embd": 8, "n_layer": 1, "n_head": 2, "n_positions": 64, "initializer_range": 0.3}
    ids = {"vocab_size": VOCABULARY, "bos_token_id": 0, "eos_token_id": 0, "pad_token_id": 0}
    return kind(GPT2Config(**ids, **sizes, **dropouts))


def t5():
    """It takes the batch's mean whatever count it is given, and that of a filler is NaN."""
    torch.manual_seed(0)
    sizes = {"d_model": 8, "d_kv": 4, "d_ff": 8, "num_layers": 1, "num_heads": 2}
    config = T5Config(vocab_size=VOCABULARY, dropout_rate=0.0, decoder_start_token_id=0, **sizes)
    return T5ForConditionalGeneration(config)


def mean_loss(model, tokens, labels):
    return model(input_ids=tokens, attention_mask=(labels != -100).long(), labels=labels).loss


def class_loss(model, tokens, labels):
    mask = (labels != -100).long()
    return model(input_ids=tokens, attention_mask=mask, labels=tokens[:, 0] % 2).loss


def train(run, resume=None, die=False, make=gpt2, stream="train", saves="no", **options):
    class Logged(seqfeed.hf.TrainerMixin, Trainer):
        def training_step(self, model, inputs, count):
            run.saw(inputs.batch, self.state.global_step)
            if die and self.state.global_step == PLAN["kill"]:
                run.die()
            return super().training_step(model, inputs, count)

    args = TrainingArguments(
        str(run.folder),
        use_cpu=True,
        ddp_backend="gloo",
        num_train_epochs=EPOCHS,
        lr_scheduler_type="constant",
        max_grad_norm=0,
        save_strategy="steps" if die else saves,
        save_steps=1,
        report_to="none",
        disable_tqdm=True,
        **options,
    )
    model, suffix = make(), stream.removeprefix("train")
    with (
        seqfeed.connect(ADDRESS, stream) as loader,
        seqfeed.connect(ADDRESS, f"validation{suffix}") as validation,
    ):
        trainer = Logged(
            model,
            args,
            train_dataset=loader,
            eval_dataset=validation,
            optimizers=(sgd(model), None),
            compute_metrics=lambda seen: {"labels": seen.label_ids.tolist()},
            preprocess_logits_for_metrics=lambda logits, labels: labels + 1,
        )
        trained = trainer.train(resume and str(FOLDER / resume))
        metrics = trainer.evaluate()
        predictions = trainer.predict(validation).predictions.tolist()
    results = {"loss": metrics["eval_loss"], "labels": metrics["eval_labels"]}
    run.report(model, **results, predictions=predictions, train_loss=trained.training_loss)


def refused(run):
    try:
        train(run, gradient_accumulation_steps=3)
    except seqfeed.JobError as error:
        run.report(error=str(error))


def accelerated(run, resume=False, die=False):
    accelerator, model = Accelerator(cpu=True), Bigram()
    with seqfeed.connect(ADDRESS, "train") as loader:
        model, optimizer, loader = accelerator.prepare(model, sgd(model), loader)
        accelerator.register_for_checkpointing(loader)
        if resume:
            accelerator.load_state(FOLDER / "accelerate-killed" / "saved")
        for _ in range(loader.epoch, EPOCHS):
            for host in loader:
                batch = seqfeed.torch.TorchBatch(host, accelerator.device)
                run.saw(batch, batch.step)
                with nullcontext() if batch.ends_step else accelerator.no_sync(model):
                    loss = model(batch["input_ids"], batch.labels("input_ids"))
                    accelerator.backward(loss * batch.loss_scale("input_ids"))
                if batch.ends_step:
                    optimizer.step()
                    optimizer.zero_grad()
                    if die and batch.step + 1 == PLAN["saves"]["middle"]:
                        accelerator.save_state(run.folder / "saved")
                        run.die()
    run.report(model)


@torch.no_grad()
def packed(run):
    """Summed losses: of each batch in three forms, and of its documents one by one."""
    model, losses = gpt2(), []

    def summed(**inputs):
        return model(**inputs, num_items_in_batch=1).loss.item()

    with seqfeed.connect(ADDRESS, "packed") as loader:
        for batch in loader:
            tokens = batch.to_torch()["input_ids"]
            documents = [
                tokens[None, row, slice(*part.extents["input_ids"])]
                for row, parts in enumerate(batch.segments)
                for part in parts
            ]
            inputs = seqfeed.hf.causal_inputs(batch)
            losses.append(
                {
                    "alone": sum(summed(input_ids=each, labels=each) for each in documents),
                    "rows": summed(**inputs),
                    "flat": summed(**seqfeed.hf.causal_inputs(batch, padding_free=True)),
                    "leaky": summed(input_ids=tokens, labels=inputs["labels"]),
                }
            )
    run.report(losses=losses)


if __name__ == "__main__":
    middle, last = (f"checkpoint-{PLAN['saves'][name]}" for name in ("middle", "last"))
    classifier = partial(gpt2, GPT2ForSequenceClassification)
    launch("reference", 1, in_large_batches, gpt2, mean_loss)
    for size in (1, 2, 4):
        launch(f"unbroken-{size}", size, train)
    launch("killed", 2, train, die=True, killed=True)
    for size in (1, 2, 4):
        launch(f"middle-{size}", size, train, f"killed/{middle}")
    launch("last-2", 2, train, f"killed/{last}")
    launch("by-epoch", 1, train, make=partial(gpt2, dropout=0.2), saves="epoch")
    launch("between", 1, train, f"by-epoch/{last}", make=partial(gpt2, dropout=0.2))
    launch("refused", 1, refused)
    launch("t5-reference", 1, in_large_batches, t5, mean_loss)
    launch("t5", 2, train, make=t5, stream="train-pairs")
    launch("classifier-reference", 1, in_large_batches, classifier, class_loss)
    launch("classifier", 2, train, make=classifier, stream="train-classes")
    launch("packed", 1, packed)
    launch("accelerate-reference", 1, in_large_batches)
    launch("accelerate-killed", 2, accelerated, die=True, killed=True)
    launch("accelerate", 2, accelerated, resume=True)
