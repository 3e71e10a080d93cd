"""Packed conversations on two ranks train as the same ones do unpacked.

With SEQFEED_REAL_MODEL=1 it trains SmolLM2 itself, which takes some minutes.
"""

import json
import os
from pathlib import Path

import numpy as np
import pytest

from support.chat import SMOLLM2, dialogue
from support.jobs import write_job, write_jsonl
from support.training import TORCHRUN

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


def counting(number):
    """They differ in length, and in how many turns they have."""
    up_to = [
        " ".join(map(str, range(1, 2 + (number + turn) % 9))) for turn in range(number % 2 + 1)
    ]
    return dialogue(*(text for own in up_to for text in (f"Count to {own[-1]}.", f"Sure: {own}.")))


def test_ten_packed_steps_give_the_losses_of_unpacked_ones(run_python, tmp_path):
    files = write_jsonl(tmp_path / "chat.jsonl", ({"messages": counting(n)} for n in range(200)))
    job = write_job(
        tmp_path,
        fields={"input_ids": {"tokenizer": f"hf:{SMOLLM2}", "chat": "messages"}},
        sources={"chat": {"files": files}},
        pack={"field": "input_ids", "length": 176, "split": False},
        batch={"max_rows": 1, "per_step": 4},
    )
    script, real = Path(__file__).parent / "runs/with_chat.py", os.environ.get("SEQFEED_REAL_MODEL")
    run_python(*TORCHRUN, "--nproc-per-node=2", script, job, tmp_path / "out", "real" * bool(real))
    found = json.loads((tmp_path / "out").read_text())
    print(found["packed"], found["unpacked"])
    assert all(len(rows) == 4 and max(map(len, rows)) > 1 for rows in found["rows"])
    assert found["unpacked"][-1] < 0.9 * found["unpacked"][0]
    np.testing.assert_allclose(found["packed"], found["unpacked"], rtol=2e-4)
