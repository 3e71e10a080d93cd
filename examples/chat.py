"""Fine-tunes a chat model, with a loss on the answers alone. With --out, it resumes.

python examples/chat.py [JOB]
"""

import torch
from fine_tuning import fine_tune, make_parser
from toy_data import toy_job
from transformers import AutoConfig, AutoModelForCausalLM, LlamaConfig, LlamaForCausalLM

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TINY = {
    "hidden_size": 32,
    "intermediate_size": 64,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}


def main() -> None:
    parser = make_parser(__doc__, "the chat field input_ids", MODEL)
    parser.add_argument("--tiny", action="store_true", help="train a tiny new model, for a CPU")
    args = parser.parse_args()

    torch.manual_seed(0)
    if args.tiny:
        vocabulary = AutoConfig.from_pretrained(args.model).vocab_size
        model = LlamaForCausalLM(LlamaConfig(vocab_size=vocabulary, **TINY))
    else:
        model = AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32)
    fine_tune(model, args.job or toy_job("chat"), args.steps, args.out)


if __name__ == "__main__":
    main()
