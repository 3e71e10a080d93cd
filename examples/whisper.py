"""Fine-tunes Whisper on clips and their transcripts. With --out, it resumes.

python examples/whisper.py [JOB]
"""

import torch
from fine_tuning import fine_tune, make_parser
from toy_data import toy_job
from transformers import WhisperForConditionalGeneration

MODEL = "openai/whisper-tiny"


def main() -> None:
    args = make_parser(__doc__, "the fields input_features and labels", MODEL).parse_args()
    model = WhisperForConditionalGeneration.from_pretrained(args.model, dtype=torch.float32)
    fine_tune(model, args.job or toy_job("whisper"), args.steps, args.out)


if __name__ == "__main__":
    main()
