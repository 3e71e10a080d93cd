import os
import subprocess
import sys

import pytest

_QUIET = {
    "OMP_NUM_THREADS": "1",
    "GLOO_SOCKET_IFNAME": "lo",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "CUDA_VISIBLE_DEVICES": "",
    "JAX_PLATFORMS": "cpu",
}


@pytest.fixture(scope="session")
def run_python(tmp_path_factory):
    """Runs a script to its end and returns its output."""
    cache = tmp_path_factory.mktemp("cache")

    def run(*arguments, **options):
        done = subprocess.run(
            [sys.executable, *map(str, arguments)],
            env=os.environ | _QUIET | {"SEQFEED_CACHE": str(cache)},
            capture_output=True,
            text=True,
            timeout=840,
            **options,
        )
        assert done.returncode == 0, done.stdout[-2000:] + done.stderr[-6000:]
        return done.stdout

    return run
