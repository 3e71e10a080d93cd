"""Fine-tunes a chat model, with a loss on the answers alone. With --out, it resumes.

python examples/chat.py [JOB]
"""

import sys

import numpy as np
import torch
from command_line import make_parser, open_loader, run
from fine_tuning import add_options, fine_tune
from transformers import AutoConfig, AutoModelForCausalLM, LlamaConfig, LlamaForCausalLM

import seqfeed

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TINY = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}


def main() -> None:
    parser = make_parser(__doc__, "the chat field input_ids", steps=20)
    add_options(parser, MODEL)
    parser.add_argument("--tiny", action="store_true", help="train a tiny new model, for a CPU")
    args = parser.parse_args()

    torch.manual_seed(0)
    if args.tiny:
        vocabulary = AutoConfig.from_pretrained(args.model).vocab_size
        model = LlamaForCausalLM(LlamaConfig(vocab_size=vocabulary, **TINY))
    else:
        model = AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32)
    with open_loader(args, "chat") as loader:
        check_tokenizer(loader, args.model)
        fine_tune(model, loader, args)


def check_tokenizer(loader: seqfeed.Loader, name: str) -> None:
    """A batch from the model's own tokenizer has its bos or its eos, and no id that it lacks."""
    config, start = AutoConfig.from_pretrained(name), loader.state_dict()
    batch = next(iter(loader))
    loader.load_state_dict(start)
    ids = batch["input_ids"][batch.mask("input_ids")]
    marks = np.hstack(
        [each for each in (config.bos_token_id, config.eos_token_id) if each is not None]
    )
    if ids.max() >= config.vocab_size or not np.isin(marks, ids).any():
        sys.exit(f"The job's tokenizer is not that of {name}. Give init --tokenizer hf:{name}.")


if __name__ == "__main__":
    run(main)
