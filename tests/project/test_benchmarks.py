"""The comparison runs, at a tiny size. No figure's value is judged."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from support.jobs import ROOT, SHARED, needs_shared


@pytest.mark.long
@needs_shared
def test_the_comparison_checks_and_times_seqfeed_and_the_loop(tmp_path):
    figures, venv = tmp_path / "figures.json", tmp_path / "venv"
    command = [sys.executable, ROOT / "benchmarks/compare.py", "--corpora", SHARED / "data/mt"]
    command += ["--only", "ids", "--contenders", "seqfeed", "loop", "--rounds=1", "--scale=0.002"]
    done = subprocess.run(
        [*command, "--json", figures, "--venv", venv], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert "| Ratio to | seqfeed: rate |" in done.stdout
    [result] = json.loads(figures.read_text())
    ours, loop = result["entries"]
    assert ours["rounds"][0]["units"] == loop["rounds"][0]["units"] == 10 * 2000
    assert ours["tally"]["src"] == loop["tally"]["src"] > 0
    assert not venv.exists()


@pytest.mark.slow
@needs_shared
def test_seqfeed_and_lhotse_deliver_the_same_segments_and_give_some_noise(tmp_path):
    figures, tools = tmp_path / "figures.json", Path(sys.prefix, "speech-tools")
    command = [sys.executable, ROOT / "benchmarks/compare.py", "--clips", SHARED / "data/speech"]
    command += ["--only", "segments", "--rounds=1", "--scale=0.03", "--peers-in", tools]
    subprocess.run([*command, "--json", figures], check=True)
    [result] = json.loads(figures.read_text())
    for entry in result["entries"]:
        assert entry["failure"] is None
        assert 0 < entry["tally"]["noisy"] < entry["tally"]["rows"]
