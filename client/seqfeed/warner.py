"""Gives the service's warnings to the trainer, each once in a Loader's life."""

import sys
import warnings
from collections import defaultdict
from collections.abc import Iterable

from seqfeed.bundle import WindowReport
from seqfeed.errors import readable
from seqfeed.net.protocol import Delivery


class Warner:
    def __init__(self) -> None:
        self._given: set[object] = set()
        # For each epoch and wording, the count in each window. Adding one twice changes nothing.
        self._counts: dict[tuple[int, str, str], dict[bytes, int]] = defaultdict(dict)

    def warn_of(self, delivery: Delivery, report: WindowReport) -> None:
        """Give a window's warnings. Its counts are added up, and told at the epoch's end."""
        self.warn(report.warnings)
        for key, text in report.keyed_warnings:
            self._warn_once(key, text)
        for before, count, after in report.counted_warnings:
            self._counts[delivery.epoch, before, after][delivery.plan] = count
        if delivery.ends_epoch:
            for (epoch, before, after), counts in self._counts.items():
                if epoch == delivery.epoch:
                    self._warn_once((before, after), f"{before}{sum(counts.values()):,}{after}")
            self._counts.clear()

    def warn(self, texts: Iterable[str]) -> None:
        for text in texts:
            self._warn_once(text, text)

    def _warn_once(self, identity: object, text: str) -> None:
        if identity not in self._given:
            self._given.add(identity)
            warn(text)


def warn(text: str) -> None:
    """Give a warning that points at the user's line that called seqfeed."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("seqfeed."):
        frame, level = frame.f_back, level + 1
    warnings.warn(readable(text), stacklevel=level)
