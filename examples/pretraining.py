"""Pretrains a small Llama from a file of token ids, which is read where it lies.

python examples/pretraining.py [JOB --vocabulary N]
"""

import argparse
from itertools import chain, repeat

import torch
from torch.nn.functional import cross_entropy
from toy_data import toy_job
from transformers import LlamaConfig, LlamaForCausalLM

import seqfeed
import seqfeed.hf


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", nargs="?", help="with the packed field input_ids")
    parser.add_argument("--vocabulary", type=int, default=259)
    parser.add_argument("--steps", type=int, default=50)
    args = parser.parse_args()

    torch.manual_seed(0)
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_hidden_layers": 2}
    model = LlamaForCausalLM(
        LlamaConfig(vocab_size=args.vocabulary, num_attention_heads=4, **sizes)
    )
    optimizer, total = torch.optim.AdamW(model.parameters(), 3e-3), 0.0
    with seqfeed.local(args.job or toy_job("pretraining")) as loader:
        for batch in chain.from_iterable(repeat(loader)):
            inputs = seqfeed.hf.causal_inputs(batch)
            labels = inputs.pop("labels")[:, 1:].flatten()
            logits = model(**inputs).logits[:, :-1].flatten(0, 1)
            loss = cross_entropy(logits, labels, reduction="sum") * batch.loss_scale("input_ids")
            loss.backward()
            total += loss.item()
            if not batch.ends_step:
                continue
            optimizer.step()
            optimizer.zero_grad()
            print(f"step {batch.step + 1} loss {total:.3f}")
            total = 0.0
            if batch.step + 1 == args.steps:
                break


if __name__ == "__main__":
    main()
