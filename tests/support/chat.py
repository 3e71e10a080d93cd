"""Conversations, a small tokenizer for any template, and what a chat job trains on."""

import gzip
import json
import re
import sys
from pathlib import Path

from tokenizers import Tokenizer, decoders, models, pre_tokenizers

import seqfeed
from support.jobs import SHARED, read_epoch, write_job, write_jsonl

LM_TOOLS = Path(sys.prefix, "lm-tools")
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
CHATML = (
    "{% for m in messages %}<|start|>{{ m.role }}\n{{ m.content }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)
_MARKUP = re.compile(r"<[|｜]?/?[^\s<>'\"{}=~+]{1,40}>|\[/?[A-Z_]{3,20}\]")  # noqa: RUF001


def dialogue(*texts):
    """The user and the assistant take turns."""
    return [{"role": ("user", "assistant")[n % 2], "content": text} for n, text in enumerate(texts)]


def write_tokenizer(folder, template=CHATML, markup=None, **config):
    """A token for each byte, and one for each special token that the template seems to write."""
    alphabet = sorted(pre_tokenizers.ByteLevel.alphabet())
    model = Tokenizer(models.BPE({each: n for n, each in enumerate(alphabet)}, []))
    model.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    model.decoder = decoders.ByteLevel()
    found = _MARKUP.findall(markup or template or "")
    model.add_special_tokens(sorted({"<s>", "</s>", *found}))
    Path(folder).mkdir(exist_ok=True)
    model.save(str(Path(folder, "tokenizer.json")))
    config = {"bos_token": "<s>", "eos_token": "</s>", "chat_template": template} | config
    Path(folder, "tokenizer_config.json").write_text(json.dumps(config))
    return str(Path(folder, "tokenizer.json"))


def chat_job(folder, records, template=CHATML, field=None, source=None, **keys):
    """A record may be just its list of turns."""
    records = [{"messages": each} if isinstance(each, list) else each for each in records]
    source = {"files": write_jsonl(folder / "chat.jsonl", records)} | (source or {})
    own = {"tokenizer": write_tokenizer(folder, template), "chat": "messages"} | (field or {})
    usual = {"sources": {"chat": source}, "batch": {"max_rows": 4}, "order": "stored"}
    return write_job(folder, **usual | {"fields": {"input_ids": own}} | keys)


def ids_and_masks(batches, field="input_ids"):
    """Each real row's ids and whether each is trained, in stored order."""

    def of(batch):
        rows = zip(batch[field], batch.labels(field) != -100, batch.lengths[field], strict=True)
        return [(ids[:n].tolist(), mask[:n].tolist()) for ids, mask, n in rows]

    return seqfeed.in_order((batch, of(batch)) for batch in batches)


def marked(tokenizer, ids, mask):
    """The text, with its trained runs in ⟦ and ⟧."""
    edges = [0, *(n for n in range(1, len(ids)) if mask[n] != mask[n - 1]), len(ids)]
    runs = zip(edges, edges[1:], strict=False)  # noqa: RUF007
    texts = ((mask[a], tokenizer.decode(ids[a:b], skip_special_tokens=False)) for a, b in runs)
    return "".join(f"⟦{text}⟧" if is_trained else text for is_trained, text in texts)


def shown(job, field="input_ids"):
    tokenizer = Tokenizer.from_file(str(job.parent / "tokenizer.json"))
    return [marked(tokenizer, *row) for row in ids_and_masks(read_epoch(job), field)]


def real_records(name):
    return json.loads(gzip.decompress((SHARED / f"data/chat/{name}.json.gz").read_bytes()))
