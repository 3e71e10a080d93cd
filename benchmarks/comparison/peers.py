"""The peers' own venv, and the environment that every contender runs in."""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

PINS = Path(__file__).with_name("requirements.txt")
# torch comes first, so that nothing else pulls in another build of it.
BASE = (("torch",), ("numpy", "psutil", "pyarrow", "sentencepiece"))
# It asks for TensorFlow's GPU build, which would overwrite tensorflow-cpu.
WITHOUT_DEPENDENCIES = {"tensorflow-text"}
OFFLINE = {
    "DO_NOT_TRACK": "1",
    "ENABLE_PYGRAIN_PROMETHEUS_TELEMETRY": "false",
    "HF_DATASETS_OFFLINE": "1",
    "HF_HUB_DISABLE_TELEMETRY": "1",
    "HF_HUB_OFFLINE": "1",
    "HF_UPDATE_DOWNLOAD_COUNTS": "0",
    # Otherwise these ask a cloud's metadata address who they are.
    "AWS_EC2_METADATA_DISABLED": "true",
    "NO_GCE_CHECK": "true",
}

# seqfeed's processes tell glibc to keep freed memory and to use huge pages. So do the others.
HEAP = {
    "GLIBC_TUNABLES": "glibc.malloc.hugetlb=1",
    "MALLOC_MMAP_THRESHOLD_": str(32 << 20),
    "MALLOC_TOP_PAD_": str(32 << 20),
    "MALLOC_TRIM_THRESHOLD_": str(96 << 20),
}


class Unfit(Exception):
    """A contender would not install or run, or delivered the wrong data."""


def environment(*folders: Path) -> dict[str, str]:
    own = map(str, [Path(__file__).parents[1], *folders])
    paths = filter(None, [*own, os.environ.get("PYTHONPATH")])
    return os.environ | OFFLINE | {"PYTHONPATH": os.pathsep.join(paths)}


def checked_out(commit: str, folder: Path) -> list[Path]:
    """Put seqfeed's source as it was at a commit into `folder`, and return its import paths."""
    packages, archive = ("client", "service"), folder / f"{commit}.tar"
    if not archive.exists():
        _run("git", "-C", Path(__file__).parents[2], "archive", "-o", archive, commit, *packages)
        _run("tar", "-xf", archive, "-C", folder, "--one-top-level")
    return [folder / commit / each for each in packages]


def last_line(output: str) -> str:
    return (output.strip().splitlines() or ["it said nothing"])[-1][:300]


class Peers:
    """The peers' venv. Nothing is made or installed until a contender needs it."""

    def __init__(self, venv: Path, at_hand: Path | None = None) -> None:
        """With `at_hand`, a folder of packages, peers run in this Python, and none is installed."""
        self._venv = venv.absolute()
        self.folders = [at_hand.absolute()] if at_hand else []
        self.python = Path(sys.executable) if at_hand else self._venv / "bin/python"
        self._installed: set[tuple[str, ...]] = set()

    def install(self, packages: Sequence[str]) -> dict[str, str]:
        """Install one peer's packages, so that a failure stops no other, and return versions."""
        if not self.python.exists():
            _run(sys.executable, "-m", "venv", self._venv)
        pip = [self.python, "-m", "pip", "--disable-pip-version-check"]
        usual = tuple(each for each in packages if each not in WITHOUT_DEPENDENCIES)
        bare = [("--no-deps", each) for each in packages if each in WITHOUT_DEPENDENCIES]
        for group in (*BASE, usual, *bare):
            if group and group not in self._installed and not self.folders:
                print(f"installing {' '.join(group)} in {self._venv}", file=sys.stderr)
                _run(*pip, "install", "--quiet", f"--constraint={PINS}", *group)
                self._installed.add(group)
        return json.loads(_run(self.python, "-c", _VERSIONS, *packages, folders=self.folders))

    def draw(self, figures: Path, chart: Path) -> None:
        self.install(["matplotlib"])
        _run(self.python, "-m", "comparison.chart", figures, chart, folders=self.folders)


_VERSIONS = """import importlib.metadata, json, sys
print(json.dumps({name: importlib.metadata.version(name) for name in sys.argv[1:]}))"""


def _run(*command: str | Path, folders: Sequence[Path] = ()) -> str:
    variables = environment(*folders)
    done = subprocess.run(command, capture_output=True, text=True, env=variables, check=False)
    if done.returncode:
        errors = [line for line in done.stderr.splitlines() if line.startswith("ERROR")]
        raise Unfit(errors[0][:300] if errors else last_line(done.stderr))
    return done.stdout
