"""Real seqfeed processes on loopback."""

import re
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

SEQFEED = [sys.executable, "-m", "seqfeed_service"]


def wait_until(condition, timeout_s=60):
    """Returns the condition's first true value."""
    deadline_s = time.monotonic() + timeout_s
    while not (value := condition()):
        assert time.monotonic() < deadline_s, f"gave up after {timeout_s} s"
        time.sleep(0.02)
    return value


def is_gone(process):
    """Also true for a zombie, which only its new parent can remove."""
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def run_seqfeed(*arguments, **options):
    command = [*SEQFEED, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=150, **options)


class Running:
    def __init__(self, process, log_path):
        self.process = process
        self._log_path = log_path

    def log(self):
        return Path(self._log_path).read_text()

    def wait_for_log(self, pattern):
        def found():
            has_ended = self.process.poll() is not None
            match = re.search(pattern, self.log())
            assert match or not has_ended, self.log()
            return match

        return wait_until(found)

    @property
    def address(self):
        return self.wait_for_log(r"serving .* at (\S+)")[1]

    def children(self):
        return psutil.Process(self.process.pid).children(recursive=True)


@contextmanager
def running(command, **options):
    """Any command, its output in a log. It and its children are gone when this ends."""
    with tempfile.NamedTemporaryFile("w") as log:
        command = list(map(str, command))
        process = subprocess.Popen(command, stdout=log, stderr=log, **options)
        try:
            yield Running(process, log.name)
        finally:
            children = []
            with suppress(psutil.NoSuchProcess):
                children = psutil.Process(process.pid).children(recursive=True)
            with process:  # Closes its pipes, and waits.
                process.kill()
            for child in children:
                with suppress(psutil.NoSuchProcess):
                    child.kill()
            wait_until(lambda: all(map(is_gone, children)))


def serving(*jobs, workers=2, bind="tcp://127.0.0.1:0", flags=(), **options):
    return running(
        [*SEQFEED, "serve", *jobs, "--bind", bind, "--workers", workers, *flags], **options
    )
