"""The templates that TRL ships: our mask from each unmarked one, beside its marked twin's.

With `-s`, this prints how many agree, are refused and differ.
"""

import re
import warnings
from collections import defaultdict
from copy import deepcopy
from unittest.mock import patch

import pytest
from tokenizers import Tokenizer

import seqfeed
from seqfeed_service.chat.template import TODAY
from support.chat import LM_TOOLS, chat_job, dialogue, ids_and_masks, marked
from support.jobs import read_epoch

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]
FOLDER = LM_TOOLS / "trl/chat_templates"
MUST_WORK = """smollm2 llama3 llama3_1 llama3_2 qwen2_5 gemma gemma3 mistral mistral_v3
mistral_medium_3_5 phi3 phi3_5 phi4 phi4_mini""".split()  # noqa: SIM905
NUMBER = {"type": "object", "properties": {"a": {"type": "integer", "description": "It."}}}
TOOLS = [
    {"type": "function", "function": {"name": "add", "description": "+", "parameters": NUMBER}}
]
CALL = {"type": "function", "id": "call00001", "function": {"name": "add", "arguments": {"a": 1}}}
ASKED = [*dialogue("One more?"), {"role": "assistant", "content": "", "tool_calls": [CALL]}]
RESULT = {"role": "tool", "content": "2", "name": "add", "tool_call_id": "call00001"}
CONVERSATIONS = [
    (dialogue("Say yes.", "yes"), None),
    (dialogue("Grüße?", "語 😀", "assistant", " user\n"), None),
    ([{"role": "system", "content": "Be brief."}, *dialogue("A?", "B.", "A?", "B.")], None),
    (dialogue("Why?", "<think>\nHm.\n</think>\n\nSo."), None),
    (dialogue("Hush.", "", "Go on.", "Well."), None),
    (ASKED, TOOLS),
    ([*ASKED, RESULT, *dialogue("", "Two.", "Thanks.", "Gladly.")[1:]], TOOLS),
]


def tidied(text):
    """White space after a turn's end does not count."""
    return re.sub(r"(\s+)⟧", r"⟧\1", text).replace("⟦⟧", "")


def rendered(tokenizer, template, turns, tools):
    """What transformers gives, or None if the template refuses the conversation."""
    for own in (turns, [t | {"content": [{"type": "text", "text": t["content"]}]} for t in turns]):
        try:
            with patch("transformers.utils.chat_template_utils.datetime") as clock:
                clock.now.return_value = TODAY
                found = tokenizer.apply_chat_template(
                    deepcopy(own),
                    tools=tools,
                    chat_template=template,
                    return_assistant_tokens_mask="endgeneration" in template,
                )
        except Exception:
            return None
        if turns[0]["content"] in tokenizer.decode(found["input_ids"]):
            return found
    return None


def outcomes(folder, template, twin):
    """For each conversation that the two render alike, how our mask compares."""
    from transformers import PreTrainedTokenizerFast

    chat_job(folder, [], template)
    theirs = PreTrainedTokenizerFast.from_pretrained(folder)
    ours = Tokenizer.from_file(str(folder / "tokenizer.json"))
    for turns, tools in CONVERSATIONS:
        plain, right = (rendered(theirs, each, turns, tools) for each in (template, twin))
        if not (plain and right and plain["input_ids"] == right["input_ids"]):
            continue
        records = [{"messages": turns, "tools": tools}]
        try:
            with warnings.catch_warnings(action="ignore"):
                batches = read_epoch(chat_job(folder, records, template, {"tools": "tools"}))
        except seqfeed.Error as refusal:
            yield "refused" if "{% generation %}" in str(refusal) else f"differ: {refusal}"
            continue
        ((ids, mask),) = ids_and_masks(batches)
        found, wanted = (tidied(marked(ours, ids, own)) for own in (mask, right["assistant_masks"]))
        is_equal = ids == right["input_ids"] and found == wanted
        yield "agree" if is_equal else f"differ: {found[-200:]!r}, {wanted[-200:]!r}"


def test_no_mask_differs_from_its_twins(tmp_path):
    by_outcome = defaultdict(list)
    for twin in sorted(FOLDER.glob("*_training.jinja")):
        name = twin.name.removesuffix("_training.jinja")
        if "endgeneration" in (template := (FOLDER / f"{name}.jinja").read_text()):
            by_outcome["marked already"].append(name)
            continue
        (tmp_path / name).mkdir()
        found = set(outcomes(tmp_path / name, template, twin.read_text()))
        by_outcome[" and ".join(sorted(found)) or "never render alike"].append(name)
    for outcome, names in by_outcome.items():
        print(f"{outcome}: {len(names)} ({' '.join(names)})")
    assert not [each for each in by_outcome if "differ" in each]
    assert set(MUST_WORK) <= set(by_outcome["agree"])
