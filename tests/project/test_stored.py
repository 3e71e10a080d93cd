"""What users stored with any release opens in this one. Add a sample for each new version."""

import json
from pathlib import Path

import pytest

from seqfeed.cursor import STATE_VERSION
from support.jobs import examples, reference

STORED = Path(__file__).parent / "stored"


@pytest.mark.parametrize("version", range(1, STATE_VERSION + 1))
def test_a_saved_state_goes_on_as_it_did_when_saved(version):
    """The sample was saved in a window that a change of world size had already cut anew."""
    sample = json.loads((STORED / f"state-v{version}.json").read_text())
    with reference(STORED / "train.toml") as loader:
        loader.load_state_dict(sample["state"])
        batches = [batch for _ in range(2) for batch in loader]
    assert [" ".join(f"{s}{n}" for s, n in examples([batch])) for batch in batches] == sample[
        "tail"
    ]
