"""Fine-tunes SmolLM2 on packed conversations, with a loss on the answers alone.

python examples/chat.py [JOB]
"""

import argparse

import torch
from toy_data import toy_job
from transformers import AutoModelForCausalLM, Trainer, TrainingArguments

import seqfeed

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


class SeqfeedTrainer(seqfeed.hf.TrainerMixin, Trainer):
    pass


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", nargs="?", help="with the chat field input_ids")
    parser.add_argument("--steps", type=int, default=20)
    args = parser.parse_args()

    settings = TrainingArguments(
        ".",
        max_steps=args.steps,
        logging_steps=1,
        save_strategy="no",
        report_to="none",
        use_cpu=not torch.cuda.is_available(),
    )
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    with seqfeed.local(args.job or toy_job("chat")) as train:
        trainer = SeqfeedTrainer(model, settings, train_dataset=train)
        trainer.train()
    for logged in trainer.state.log_history if trainer.is_world_process_zero() else ():
        if "loss" in logged:
            print(f"step {logged['step']} loss {logged['loss']:.3f}")


if __name__ == "__main__":
    main()
