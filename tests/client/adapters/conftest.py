import json
import os
import subprocess
import sys
from functools import cache
from pathlib import Path

import pytest

from support.processes import serving
from support.training import QUIET, Runs, make_plan, write_jobs


@pytest.fixture(scope="session")
def run_python(tmp_path_factory):
    """Runs a script to its end and returns its output."""
    cache = tmp_path_factory.mktemp("cache")

    def run(*arguments, **options):
        done = subprocess.run(
            [sys.executable, *map(str, arguments)],
            env=os.environ | QUIET | {"SEQFEED_CACHE": str(cache)},
            capture_output=True,
            text=True,
            timeout=840,
            **options,
        )
        assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-6000:]
        return done.stdout

    return run


@pytest.fixture(scope="session")
def runs(tmp_path_factory, run_python):
    """From a name to what `runs/with_NAME.py` left. Each script runs once."""

    @cache
    def attempt(trainer):
        folder = tmp_path_factory.mktemp(trainer)
        jobs, plan = write_jobs(folder), make_plan(folder)
        (folder / "plan.json").write_text(json.dumps(plan))
        script = Path(__file__).parent / "runs" / f"with_{trainer}.py"
        with serving(*jobs, workers=1, flags=["--cache", folder / "cache"]) as service:
            try:
                run_python(script, folder, service.address, cwd=folder)
            except AssertionError as failure:  # Kept, so that each test does not run it again.
                return failure
        return Runs(folder, plan)

    def of(trainer):
        if isinstance(outcome := attempt(trainer), AssertionError):
            raise outcome
        return outcome

    return of
