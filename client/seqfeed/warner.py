"""Gives the service's warnings to the trainer, each once in a Loader's life."""

import sys
import warnings
from collections import defaultdict
from collections.abc import Iterable

from seqfeed.errors import readable
from seqfeed.parcel import Parcel


class Warner:
    def __init__(self) -> None:
        self._given: set[object] = set()
        # For each epoch and wording, the count in each window. Adding one twice changes nothing.
        self._counts: dict[tuple[int, str, str], dict[bytes, int]] = defaultdict(dict)

    def warn_of(self, parcel: Parcel) -> None:
        """What windows count is added up, and told with the epoch's last parcel."""
        delivery = parcel.delivery
        self.warn(parcel.content["warnings"])
        for before, count, after in parcel.content.get("counted_warnings", ()):
            self._counts[delivery.epoch, before, after][delivery.window] = count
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
    """It points at the line of the user's that called seqfeed."""
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("seqfeed."):
        frame, level = frame.f_back, level + 1
    warnings.warn(readable(text), stacklevel=level)
