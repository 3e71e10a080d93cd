"""Fine-tunes Whisper on clips and their transcripts.

python examples/whisper.py [JOB]
"""

import argparse

import torch
from toy_data import toy_job
from transformers import Trainer, TrainingArguments, WhisperForConditionalGeneration

import seqfeed

MODEL = "openai/whisper-tiny"


class SeqfeedTrainer(seqfeed.hf.TrainerMixin, Trainer):
    pass


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", nargs="?", help="with the fields input_features and labels")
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
    model = WhisperForConditionalGeneration.from_pretrained(MODEL, dtype=torch.float32)
    with seqfeed.local(args.job or toy_job("whisper")) as train:
        trainer = SeqfeedTrainer(model, settings, train_dataset=train)
        trainer.train()
    for logged in trainer.state.log_history if trainer.is_world_process_zero() else ():
        if "loss" in logged:
            print(f"step {logged['step']} loss {logged['loss']:.3f}")


if __name__ == "__main__":
    main()
