"""Fine-tunes Whisper on clips and their transcripts. With --out, it resumes.

python examples/whisper.py [JOB]
"""

import torch
from command_line import make_parser, open_loader, run
from fine_tuning import add_options, fine_tune
from transformers import WhisperForConditionalGeneration

MODEL = "openai/whisper-tiny"


def main() -> None:
    parser = make_parser(__doc__, "the fields input_features and labels", steps=20)
    add_options(parser, MODEL)
    args = parser.parse_args()
    model = WhisperForConditionalGeneration.from_pretrained(args.model, dtype=torch.float32)
    with open_loader(args, "whisper") as loader:
        fine_tune(model, loader, args)


if __name__ == "__main__":
    run(main)
