"""Fine-tunes distilgpt2 on packed documents with Hugging Face's Trainer. With --out, it resumes.

python examples/language_model.py [JOB VALIDATION_JOB]
"""

import argparse

import torch
from toy_data import toy_job
from transformers import AutoModelForCausalLM, Trainer, TrainingArguments
from transformers.trainer_utils import get_last_checkpoint

import seqfeed


class SeqfeedTrainer(seqfeed.hf.TrainerMixin, Trainer):
    pass


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("jobs", nargs="*", help="with the field input_ids")
    parser.add_argument("--steps", type=int, default=50)
    parser.add_argument("--out", help="a folder for checkpoints")
    args = parser.parse_args()
    if len(args.jobs) not in (0, 2):
        parser.error("give a training job and a validation job, or neither")
    jobs = args.jobs or [toy_job("language_model"), toy_job("language_model_validation")]

    settings = TrainingArguments(
        args.out or ".",
        max_steps=args.steps,
        logging_steps=10,
        save_strategy="steps" if args.out else "no",
        save_steps=25,
        report_to="none",
        use_cpu=not torch.cuda.is_available(),
    )
    model = AutoModelForCausalLM.from_pretrained("distilbert/distilgpt2")
    with seqfeed.local(jobs[0]) as train, seqfeed.local(jobs[1]) as validation:
        trainer = SeqfeedTrainer(model, settings, train_dataset=train, eval_dataset=validation)
        before = trainer.evaluate()["eval_loss"]
        trainer.train(resume_from_checkpoint=args.out and get_last_checkpoint(args.out))
        after = trainer.evaluate()["eval_loss"]
    if trainer.is_world_process_zero():
        print(f"step 0 loss {before:.3f}\nstep {trainer.state.global_step} loss {after:.3f}")


if __name__ == "__main__":
    main()
