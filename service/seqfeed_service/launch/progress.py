"""Shows preparing on standard error: a bar on a terminal, and elsewhere a log line now and then."""

import logging
import sys
import time
from collections.abc import Mapping
from typing import Any, Self

from seqfeed.errors import printable

log = logging.getLogger(__name__)
_QUIET_S = 0.5  # A warm cache needs no bar.
_LOG_EVERY_S = 10.0


class ProgressBars:
    def __init__(self) -> None:
        self._started_s = self._logged_s = time.monotonic()
        self._bars: Any = None
        self._tasks: dict[str, Any] = {}

    def show(self, preparing: Mapping[str, tuple[int, int]]) -> None:
        """Show the bytes done and the bytes in all, for each job that is not ready."""
        now_s = time.monotonic()
        if not preparing:
            self.close()
        elif sys.stderr.isatty() and now_s - self._started_s > _QUIET_S:
            self._draw(preparing)
        elif now_s - self._logged_s > _LOG_EVERY_S:
            self._logged_s = now_s
            for name, (done, total) in preparing.items():
                log.info("preparing %r: %d%%", name, 100 * done // max(total, 1))

    def close(self) -> None:
        if self._bars:
            self._bars.stop()
        self._bars, self._tasks = None, {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _draw(self, preparing: Mapping[str, tuple[int, int]]) -> None:
        from rich import console, progress

        if self._bars is None:
            self._bars = progress.Progress(
                progress.TextColumn("preparing {task.description}", markup=False),
                progress.BarColumn(),
                progress.TaskProgressColumn(),
                progress.DownloadColumn(),
                progress.TimeRemainingColumn(),
                console=console.Console(stderr=True),
                transient=True,
                redirect_stdout=False,
            )
            self._bars.start()
        for name in self._tasks.keys() - preparing.keys():
            self._bars.remove_task(self._tasks.pop(name))
        for name, (done, total) in preparing.items():
            if name not in self._tasks:
                self._tasks[name] = self._bars.add_task(printable(name), total=None)
            self._bars.update(self._tasks[name], completed=done, total=total or None)
