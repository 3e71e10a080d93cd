"""Runs a page's examples from top to bottom, in the working folder, as a reader would.

python -m support.run_page PAGE
"""

import io
import os
import re
import subprocess
import sys
import tomllib
from contextlib import ExitStack, redirect_stdout
from pathlib import Path

import seqfeed
from support.jobs import ROOT
from support.pages import blocks_of
from support.processes import running
from support.s3 import free_ports

# A command that a reader would leave running in a terminal of its own.
_DAEMON = re.compile(r"^(seqfeed (?:serve|worker) (?:.*\\\n)*.*)\n", re.M)
_LOSS = re.compile(r"(?<=loss )\d+\.\d+")
_LOSS_TOLERANCE = 0.05  # Processors round differently, and training magnifies that.


def stand_ins(folder):
    """What takes the place of other machines. No example reaches beyond loopback for its data."""
    service, metrics = free_ports(2)
    return {
        "s3://": f"{folder}/bucket/",
        "hf://datasets/": f"{folder}/hub/",
        "/scratch/": f"{folder}/scratch/",
        "//0.0.0.0": "//127.0.0.1",
        "//feedhost": "//127.0.0.1",
        ":5555": f":{service}",
        ":9555": f":{metrics}",
        "torchrun --standalone": "torchrun --standalone --local-addr=127.0.0.1",
    }


def is_shown_as(printed, shown):
    """In `shown`, three dots stand for any text, and a loss for one that is close to it."""

    def tidy(text):
        return "\n".join(line.rstrip() for line in text.strip().splitlines())

    pattern = re.escape(_LOSS.sub("LOSS", tidy(shown))).replace(re.escape("..."), ".*")
    found = re.fullmatch(pattern.replace("LOSS", r"(\d+\.\d+)"), tidy(printed), re.S)
    return bool(found) and all(
        abs(float(got) / float(wanted) - 1) < _LOSS_TOLERANCE
        for got, wanted in zip(found.groups(), _LOSS.findall(shown), strict=True)
    )


class Reader:
    """Has what the blocks of one page leave to the next: Python's names, and running commands."""

    def __init__(self, daemons):
        self._stack, self._daemons = daemons, []
        self._stand_ins = stand_ins(Path.cwd())
        self._names = {"__name__": "__main__"}
        self._printed = None

    def follow(self, block):
        code = block.code
        for real, stand_in in self._stand_ins.items():
            code = code.replace(real, stand_in)
        if block.kind == "output":
            assert self._printed is not None, "no command or program comes before this output"
            assert is_shown_as(self._printed, code), f"it printed this instead:\n{self._printed}"
        elif block.kind == "excerpt":
            whole = (
                Path(block.detail) if Path(block.detail).exists() else ROOT / block.detail
            ).read_text()
            assert is_shown_as(_bare(whole), f"...{_bare(code)}..."), whole
        elif block.kind == "file":
            Path(block.detail).parent.mkdir(parents=True, exist_ok=True)
            Path(block.detail).write_text(code)
            if block.language == "toml":
                _take_a_batch(block.detail)
        elif block.kind == "run":
            self._printed = getattr(self, f"_run_{block.language}")(code, block.place)

    def stop_daemons(self):
        """Each must still be running, and must end well when it is asked to."""
        while self._daemons:
            daemon = self._daemons.pop()
            assert daemon.process.poll() is None, daemon.log()
            daemon.process.terminate()
            assert daemon.process.wait(60) == 0, daemon.log()

    def _run_python(self, code, place):
        with redirect_stdout(io.StringIO()) as printed:
            exec(compile(code, place, "exec"), self._names)
        return printed.getvalue()

    def _run_toml(self, code, _):
        """A part of a job gets a batch limit, or else all that it lacks from `train.toml`."""
        keys = tomllib.loads(code)
        if "extends" not in keys and "sources" not in keys:
            code = f'extends = "train.toml"\n{code}'
        elif "extends" not in keys and "batch" not in keys:
            code = f"batch.max_rows = 8\n{code}"
        Path("shown.toml").write_text(code)
        _take_a_batch("shown.toml")

    def _run_sh(self, code, _):
        printed = ""
        for number, part in enumerate(_DAEMON.split(code)):
            if number % 2:
                self._start(part)
            elif part.strip():
                command = ["bash", "-euo", "pipefail", "-c", part]
                printed += subprocess.run(
                    command, check=True, stdout=subprocess.PIPE, text=True
                ).stdout
        return printed

    def _start(self, command):
        if is_service := command.startswith("seqfeed serve"):
            self.stop_daemons()  # It takes the address of the one before.
        daemon = self._stack.enter_context(running(["bash", "-c", f"exec {command}"]))
        self._daemons.append(daemon)
        if is_service:
            daemon.wait_for_log("serving ")
        else:
            self._daemons[0].wait_for_log("worker.* joined")


def _bare(text):
    """An excerpt may leave out comments, blank lines and the indentation."""
    lines = (re.sub(r"(^|\s)#.*", "", line).strip() for line in text.splitlines())
    return "\n".join(filter(None, lines))


def _take_a_batch(job):
    with seqfeed.local(job, in_process=True) as loader:
        assert next(iter(loader)).size


def main(page):
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    with ExitStack() as daemons:
        reader = Reader(daemons)
        for block in blocks_of(page):
            try:
                reader.follow(block)
            except Exception as fault:
                fault.add_note(f"This came from the block at {block.place}.")
                raise
        reader.stop_daemons()


if __name__ == "__main__":
    main(Path(sys.argv[1]))
