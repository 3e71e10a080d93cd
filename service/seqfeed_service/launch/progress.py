"""Shows preparing on standard error: a bar on a terminal, and elsewhere a log line now and then."""

import logging
import sys
import time
from collections import defaultdict
from collections.abc import Mapping
from typing import Any, Self

from seqfeed.errors import printable
from seqfeed_service.util.time_left import TimeLeft, in_words

log = logging.getLogger(__name__)
_QUIET_S = 0.5  # A warm cache needs no bar.
_LOG_EVERY_S = 10.0
# Streaming is mentioned after so long, unless the end is in sight.
HINT_AFTER_S, HINT_LEFT_S_MIN = 20.0, 120.0
_HINT = (
    "preparing %r %s. To start at once, set streaming = true on its large sources; to share the "
    "work among nodes, use --shared-cache"
)


class ProgressBars:
    def __init__(self) -> None:
        self._started_s = self._logged_s = time.monotonic()
        self._bars: Any = None
        self._tasks: dict[str, Any] = {}
        self._left = defaultdict[str, TimeLeft](TimeLeft)
        self._hinted: set[str] = set()

    def show(self, preparing: Mapping[str, tuple[int, int]]) -> None:
        """Show the bytes done and the bytes in all, for each job that is not ready."""
        now_s = time.monotonic()
        for name, (done, total) in preparing.items():
            self._left[name].note(done, total, now_s)
            if total and now_s - self._started_s > HINT_AFTER_S:
                self._hint(name)
        if not preparing:
            self.close()
        elif sys.stderr.isatty() and now_s - self._started_s > _QUIET_S:
            self._draw(preparing)
        elif now_s - self._logged_s > _LOG_EVERY_S:
            self._logged_s = now_s
            for name, (done, total) in preparing.items():
                seconds = self._left[name].seconds
                left = "" if seconds is None else f", about {in_words(seconds)} left"
                log.info("preparing %r: %d%%%s", name, 100 * done // max(total, 1), left)

    def close(self) -> None:
        if self._bars:
            self._bars.stop()
        self._bars, self._tasks = None, {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _hint(self, name: str) -> None:
        seconds = self._left[name].seconds
        if name not in self._hinted and (seconds is None or seconds > HINT_LEFT_S_MIN):
            self._hinted.add(name)
            how = "takes long" if seconds is None else f"needs about {in_words(seconds)} more"
            log.warning(_HINT, name, how)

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
