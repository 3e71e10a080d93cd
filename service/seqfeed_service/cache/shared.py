"""The shared cache: a folder or an object store that holds copies of all nodes' entries.

It only saves work, so nothing that goes wrong with it is an error. A request that fails or stands
still counts as a miss, and is logged. Requests of its kind then pause for a while, so that an
outage costs little, and a node that may only read still reads.
"""

import logging
import os
import secrets
import time
from collections.abc import Callable
from concurrent.futures import wait
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from seqfeed.errors import Error, readable
from seqfeed_service.cache.folder import LAYOUT
from seqfeed_service.files.remote import is_url, open_filesystem, request
from seqfeed_service.util.activity import activity
from seqfeed_service.util.background import in_background

log = logging.getLogger(__name__)
SHARED_VARIABLE = "SEQFEED_SHARED_CACHE"
PATIENCE_S = 15.0  # A request is given up when nothing has come of it for this long.
PAUSE_S, _PAUSE_MAX_S = 20.0, 600.0
_UPLOAD_BYTES_PER_S_MIN = 1 << 20
_POLL_S = 0.5


def shared_location(given: str | os.PathLike[str] | None) -> str:
    """Return the given folder or URL, else $SEQFEED_SHARED_CACHE, else "" for no shared cache."""
    chosen = os.fspath(os.environ.get(SHARED_VARIABLE, "") if given is None else given)
    if is_url(chosen):
        open_filesystem(chosen)  # A mistyped scheme or a missing package is no outage.
        return chosen.rstrip("/")
    if ":/" in chosen:
        raise Error(
            f"the shared cache {chosen} looks like a URL that lacks a slash; write it as text"
        )
    return chosen and str(Path(chosen).expanduser().absolute())


class SharedEntry(NamedTuple):
    written_s: float
    size_bytes: int
    path: str


class _Pause:
    """Keeps requests of one kind from a shared cache that has just failed one."""

    def __init__(self, kind: str, outcome: str) -> None:
        self.kind, self.outcome = kind, outcome
        self.until_s = self.length_s = 0.0
        self.fault = ""


class SharedCache:
    def __init__(self, location: str) -> None:
        self.location = location
        self._reading = _Pause("read", "this worker builds what it needs")
        self._writing = _Pause("write to", "other nodes build what they need")

    @property
    def write_fault(self) -> str:
        """Why entries are not being copied here just now, or else nothing."""
        return self._writing.fault if time.monotonic() < self._writing.until_s else ""

    def has(self, key: str) -> bool:
        return self._try(self._reading, key, lambda store, path: store.info(path))

    def download(self, key: str, target: Path) -> bool:
        def arrived_bytes() -> int:
            return target.stat().st_size if target.exists() else 0

        def get(store: Any, path: str) -> None:
            store.get_file(path, str(target))

        return self._try(self._reading, key, get, progress=arrived_bytes)

    def upload(self, key: str, source: Path) -> bool:
        try:
            content = source.read_bytes()
        except FileNotFoundError:  # It has just been evicted.
            return False

        def put(store: Any, path: str) -> None:
            if is_url(self.location):
                store.pipe_file(path, content)
                return
            # In a folder, others would see the file while it is written.
            draft = Path(f"{path}.{secrets.token_hex(4)}.draft")
            draft.parent.mkdir(parents=True, exist_ok=True)
            try:
                draft.write_bytes(content)
                draft.replace(path)
            finally:
                draft.unlink(missing_ok=True)

        return self._try(self._writing, key, put, extra_s=len(content) / _UPLOAD_BYTES_PER_S_MIN)

    def entries(self) -> list[SharedEntry]:
        """Return the entries of all layouts, the oldest first. Other files are not among them."""

        def find(store: Any, path: str) -> dict[str, Any]:
            return dict(store.glob(f"{path}/seqfeed-v*/*/*", detail=True))

        found = request(self.location, find).items()
        return sorted(SharedEntry(_written_s(info), info["size"], path) for path, info in found)

    def prune(self, size_bytes: int) -> int:
        """Remove the oldest entries until the rest fit in `size_bytes`. Return the bytes freed."""
        entries, doomed, freed_bytes = self.entries(), [], 0
        excess_bytes = sum(each.size_bytes for each in entries) - size_bytes
        for each in entries:
            if freed_bytes < excess_bytes:
                doomed.append(each.path)
                freed_bytes += each.size_bytes
        if doomed:
            with suppress(FileNotFoundError):
                request(self.location, lambda store, _: store.rm(doomed))
        return freed_bytes

    def _try(
        self,
        pause: _Pause,
        key: str,
        call: Callable[[Any, str], object],
        progress: Callable[[], int] = int,
        extra_s: float = 0.0,
    ) -> bool:
        """Return whether the call succeeded. It has a thread, since a network folder can hang."""
        if time.monotonic() < pause.until_s:
            return False
        store, root = open_filesystem(self.location)
        future = in_background(lambda: call(store, f"{root}/seqfeed-{LAYOUT}/{key}"))
        done, moved_at_s = 0, time.monotonic()
        with activity.waiting_for_storage():
            while wait([future], _POLL_S).not_done:
                activity.tick()
                if (now := progress()) != done:
                    done, moved_at_s = now, time.monotonic()
                elif time.monotonic() - moved_at_s > PATIENCE_S + extra_s:
                    return self._fail(pause, "it does not answer")
        fault = future.exception()
        if fault and not (isinstance(fault, FileNotFoundError) and pause is self._reading):
            return self._fail(pause, f"{type(fault).__name__}: {fault}")
        pause.length_s = 0.0
        return not fault

    def _fail(self, pause: _Pause, why: str) -> bool:
        if time.monotonic() >= pause.until_s:  # Requests that ran side by side fail together.
            pause.length_s = min(2 * pause.length_s, _PAUSE_MAX_S) or PAUSE_S
            pause.until_s = time.monotonic() + pause.length_s
            pause.fault = readable(f"cannot {pause.kind} the shared cache {self.location} ({why})")
            log.warning("%s; for %g s, %s", pause.fault, pause.length_s, pause.outcome)
        return False


def _written_s(info: dict[str, Any]) -> float:
    written = next((info[key] for key in ("LastModified", "mtime") if info.get(key)), 0)
    return written.timestamp() if isinstance(written, datetime) else float(written)
