"""Published conversations give the ids that transformers gives, and the mask of TRL's twin."""

import json

import pytest

from support.chat import LM_TOOLS, SMOLLM2, ids_and_masks, real_records
from support.jobs import SHARED, needs_shared, read_epoch, write_job

pytestmark = [pytest.mark.slow, needs_shared]
ROLES = {"human": "user", "gpt": "assistant", "observation": "tool", "system": "system"}


def of_sharegpt(turn):
    if turn["from"] != "function_call":
        return {"role": ROLES[turn["from"]], "content": turn["value"]}
    calls = calls if isinstance(calls := json.loads(turn["value"]), list) else [calls]
    listed = [{"type": "function", "function": call} for call in calls]
    return {"role": "assistant", "content": "", "tool_calls": listed}


def of_alpaca(record):
    question = f"{record['instruction']}\n\n{record['input']}"
    return [
        {"role": "user", "content": question},
        {"role": "assistant", "content": record["output"]},
    ]


ALPACA = [{"user": "{instruction}\n\n{input}"}, {"assistant": "{output}"}]
CASES = [
    ("messages", {"chat": "messages"}, lambda record: record["messages"]),
    ("alpaca", {"chat": ALPACA}, of_alpaca),
    (
        "sharegpt_tools",
        {"chat": "conversations", "tools": "tools"},
        lambda record: list(map(of_sharegpt, record["conversations"])),
    ),
    *(
        (
            "preferences",
            {"chat": ["conversations", side]},
            lambda record, side=side: list(
                map(of_sharegpt, [*record["conversations"], record[side]])
            ),
        )
        for side in ("chosen", "rejected")
    ),
]


@pytest.mark.filterwarnings("ignore:.*leaves out the tool")  # SmolLM2's template has no tools.
@pytest.mark.parametrize(("name", "keys", "turns_of"), CASES, ids=[each[0] for each in CASES])
@pytest.mark.parametrize("template", ["smollm2", "qwen2_5"])
def test_ids_and_masks(tmp_path, name, keys, turns_of, template):
    from transformers import PreTrainedTokenizerFast

    tokenizer = PreTrainedTokenizerFast.from_pretrained(SMOLLM2)
    own = None if template == "smollm2" else LM_TOOLS / f"trl/chat_templates/{template}.jinja"
    twin = (LM_TOOLS / f"trl/chat_templates/{template}_training.jinja").read_text()
    field = {"tokenizer": f"hf:{SMOLLM2}", **keys} | ({"template": str(own)} if own else {})
    source = {"files": str(SHARED / f"data/chat/{name}.json.gz")}
    job = write_job(
        tmp_path, fields={"input_ids": field}, sources={"a": source}, batch={"max_rows": 8}
    )
    found = ids_and_masks(read_epoch(job))
    for record, (ids, mask) in zip(real_records(name), found, strict=True):
        given = turns_of(record), json.loads(record.get("tools") or "[]") or None
        right = tokenizer.apply_chat_template(*given, chat_template=own and own.read_text())
        assert ids == right["input_ids"]
        marked = tokenizer.apply_chat_template(
            *given, chat_template=twin, return_assistant_tokens_mask=True
        )
        assert marked["input_ids"] == ids
        # The twin also trains the line end after <|im_end|>.
        after_end = [False, *(id_ == tokenizer.eos_token_id for id_ in ids[:-1])]
        pairs = zip(marked["assistant_masks"], after_end, strict=True)
        assert mask == [bool(is_marked and not is_after) for is_marked, is_after in pairs]
