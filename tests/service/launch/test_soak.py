"""The coordinator's benchmark, small. It checks its own results, and fails if they are wrong."""

import re
import subprocess
import sys

import pytest

from support.jobs import ROOT


def benchmark(*options):
    command = [sys.executable, ROOT / "benchmarks/coordinator.py", *map(str, options)]
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.mark.slow
def test_memory_and_descriptors_stay_flat():
    assert re.search(r"verdict +flat", benchmark("--ranks", 0, "--soak-epochs", 300))
