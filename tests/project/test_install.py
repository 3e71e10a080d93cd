"""The demo, from this checkout and from a fresh install elsewhere."""

import os
import re
import subprocess
import sys

import pytest

from support.jobs import ROOT
from support.processes import run_seqfeed


def check_demo(result):
    assert result.returncode == 0, result.stderr
    batches = re.findall(r"rank \d +([\d,]+) batches", result.stdout)
    assert len(batches) == 2
    assert batches[0] == batches[1]
    assert "manuals 30.0%" in result.stdout
    assert float(re.search(r"padding +([\d.]+)%", result.stdout)[1]) < 5


@pytest.mark.long
def test_the_demo():
    check_demo(run_seqfeed("demo"))


@pytest.mark.slow
@pytest.mark.timeout(900)
def test_the_demo_runs_from_a_wheel_and_from_a_git_url(tmp_path):
    environment = {key: value for key, value in os.environ.items() if key != "PYTHONPATH"}

    def run(*command):
        return subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )

    def must(*command):
        result = run(*command)
        assert result.returncode == 0, result.stdout + result.stderr

    must(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path, ROOT)
    must(sys.executable, "-m", "venv", "venv")
    for package in (*tmp_path.glob("*.whl"), f"git+file://{ROOT}"):
        must("venv/bin/pip", "install", "--no-compile", package)
        check_demo(run("venv/bin/seqfeed", "demo"))
        must("venv/bin/pip", "uninstall", "--yes", "seqfeed")
