"""What chat.py and whisper.py share: a run of Hugging Face's Trainer that saves and resumes."""

import argparse
from pathlib import Path

import torch
from transformers import PrinterCallback, Trainer, TrainerCallback, TrainingArguments

import seqfeed


class SeqfeedTrainer(seqfeed.hf.TrainerMixin, Trainer):
    pass


class PrintLoss(TrainerCallback):
    def on_train_begin(self, args, state, control, **_) -> None:
        if state.global_step and state.is_world_process_zero:
            print(f"resuming after step {state.global_step}", flush=True)

    def on_log(self, args, state, control, logs, **_) -> None:
        if "loss" in logs and state.is_world_process_zero:
            print(f"step {state.global_step} loss {logs['loss']:.3f}", flush=True)


def add_options(parser: argparse.ArgumentParser, model: str) -> None:
    parser.add_argument("--model", default=model, help="the model whose tokenizer the job has")
    parser.add_argument("--learning-rate", type=float, default=5e-5, help="a resume keeps its own")
    parser.add_argument("--out", type=Path, help="a folder to save to, and to resume from")


def fine_tune(model: torch.nn.Module, loader: seqfeed.Loader, args: argparse.Namespace) -> None:
    steps, out = args.steps, args.out
    settings = TrainingArguments(
        str(out or "."),
        max_steps=steps,
        learning_rate=args.learning_rate,
        lr_scheduler_type="constant",  # A schedule would change if a resumed run had more steps.
        logging_steps=1,
        save_strategy="steps" if out else "no",
        save_steps=10,
        save_total_limit=1,
        report_to="none",
        disable_tqdm=True,
        use_cpu=not torch.cuda.is_available(),
    )
    # The Trainer writes this file last, so a checkpoint that was cut short lacks it.
    saved = out.glob("checkpoint-*/trainer_state.json") if out else ()
    last = max((int(each.parent.name.removeprefix("checkpoint-")) for each in saved), default=0)
    if last >= steps:
        print(f"the run in {out} has made {last} steps already; raise --steps to go on")
        return
    trainer = SeqfeedTrainer(model, settings, train_dataset=loader, callbacks=[PrintLoss])
    trainer.allow_changes = args.allow_changes
    trainer.remove_callback(PrinterCallback)
    trainer.train(resume_from_checkpoint=f"{out}/checkpoint-{last}" if last else None)
