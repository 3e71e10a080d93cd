"""Ten steps on packed conversations, on two ranks with accumulation, and then without seqfeed.

torchrun --nproc-per-node 2 with_chat.py JOB OUT [real]

The reference takes each step's conversations one by one in one process, with ids from transformers
and the mask of TRL's marked template. Without "real", the model is a tiny one of the same kind.
"""

import json
import sys
from collections import defaultdict
from pathlib import Path

import torch
import torch.distributed as dist
import transformers

import seqfeed
import seqfeed.hf

JOB, OUT, STEPS = Path(sys.argv[1]), Path(sys.argv[2]), 10
NAME = "HuggingFaceTB/SmolLM2-135M-Instruct"
TWIN = Path(sys.prefix, "lm-tools/trl/chat_templates/smollm2_training.jinja").read_text()


def model_and_optimizer():
    torch.manual_seed(0)
    if "real" in sys.argv[3:]:
        model = transformers.AutoModelForCausalLM.from_pretrained(NAME, dtype=torch.float32)
        return model, torch.optim.SGD(model.parameters(), 0.003)
    heads = {"num_attention_heads": 2, "num_key_value_heads": 2, "head_dim": 8}
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, **heads}
    config = transformers.AutoConfig.from_pretrained(NAME, initializer_range=0.3, **sizes)
    model = transformers.LlamaForCausalLM(config).float()
    return model, torch.optim.SGD(model.parameters(), 0.3)


def packed():
    """Each step's loss, and the ids of each row that this rank had in it."""
    seen = defaultdict(list)

    class Logged(seqfeed.hf.TrainerMixin, transformers.Trainer):
        def training_step(self, model, inputs, count):
            rows = [[each.id for each in row if each.id >= 0] for row in inputs.batch.segments]
            seen[self.state.global_step] += rows
            return super().training_step(model, inputs, count)

    quiet = {"report_to": "none", "disable_tqdm": True, "save_strategy": "no", "logging_steps": 1}
    plain = {"max_grad_norm": 0, "lr_scheduler_type": "constant", "max_steps": STEPS}
    args = transformers.TrainingArguments(
        str(OUT.parent), use_cpu=True, ddp_backend="gloo", **quiet, **plain
    )
    model, optimizer = model_and_optimizer()
    with seqfeed.local(JOB, in_process=True) as loader:
        trainer = Logged(model, args, None, loader, optimizers=(optimizer, None))
        trainer.train()
    return [each["loss"] for each in trainer.state.log_history if "loss" in each], dict(seen)


def unpacked(steps):
    records = list(map(json.loads, (JOB.parent / "chat.jsonl").read_text().splitlines()))
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(NAME)
    model, optimizer = model_and_optimizer()
    for ids in steps:
        examples, total = [], 0.0
        for id_ in ids:
            keys = {"chat_template": TWIN, "return_assistant_tokens_mask": True}
            found = tokenizer.apply_chat_template(records[id_]["messages"], **keys)
            tokens, mask = torch.tensor(found["input_ids"]), torch.tensor(found["assistant_masks"])
            mask[1:] *= tokens[:-1] != tokenizer.eos_token_id  # It marks the line end there too.
            examples.append((tokens, tokens.masked_fill(mask == 0, -100)[1:]))
        count = sum(int((labels != -100).sum()) for _, labels in examples)
        for tokens, labels in examples:
            logits = model(tokens[None]).logits[0, :-1]
            loss = torch.nn.functional.cross_entropy(logits, labels, reduction="sum") / count
            loss.backward()
            total += loss.item()
        optimizer.step()
        optimizer.zero_grad()
        yield total


losses, seen = packed()
rank = dist.get_rank()
dist.all_gather_object(by_rank := [None] * dist.get_world_size(), seen)
dist.destroy_process_group()
if rank == 0:
    rows = [[row for own in by_rank for row in own[step]] for step in range(STEPS)]
    right = list(unpacked([[id_ for row in own for id_ in row] for own in rows]))
    OUT.write_text(json.dumps({"packed": losses, "unpacked": right, "rows": rows}))
