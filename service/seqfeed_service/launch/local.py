"""The service behind `seqfeed.local()`, from the trainer's side.

Readers of the same job on one machine meet in a folder named after it. The name covers the whole
resolved job, so runs with other overrides never meet. Two locks, which the kernel frees however
their holder ends, say all there is to know:

- Every reader holds a shared lock on the folder. The service exits once it can take that lock
  for itself, and removes the folder.
- The service holds a lock on a file in the folder. A reader that can take it starts a service,
  and hands the lock over.
"""

import fcntl
import os
import stat
import subprocess
import sys
import tempfile
import threading
import time
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from seqfeed.errors import Error, JobError
from seqfeed.net.auth import Key, write_key
from seqfeed.version import VERSION
from seqfeed_service.cache.folder import cache_folder
from seqfeed_service.cache.shared import SHARED_VARIABLE, shared_location
from seqfeed_service.job.load import FileOrDict
from seqfeed_service.job.overrides import Overrides
from seqfeed_service.job.resolve import ResolvedJob, resolve
from seqfeed_service.launch.pool import default_workers, python_command
from seqfeed_service.util.hashing import fingerprint_of

_EXIT_WAIT_S = 5.0
_FOLDER_CHARACTERS_MAX = 60  # A socket's whole path has about 100.
_held: set[int] = set()


class LocalService:
    def __init__(
        self,
        job: FileOrDict | ResolvedJob,
        workers: int | None,
        cache: str | os.PathLike[str] | None,
        key: Key | None = None,
        shared_cache: str | os.PathLike[str] | None = None,
        stdout: int | None = None,
        overrides: Overrides | None = None,
    ) -> None:
        if workers is not None and workers < 1:
            raise JobError("local() needs one worker at least; for none, pass in_process=True")
        resolved = resolve(job, overrides)
        self._stdout = stdout
        self._definition = resolved.pack()
        self._settings = (workers or default_workers(), str(cache_folder(cache)))
        self._key, self._shared_cache = key, shared_location(shared_cache)
        same_job = replace(resolved, run="").pack()  # Each reader has made up a run of its own.
        secrets = (key and key.secret, self._shared_cache)
        alike = (VERSION, sys.executable, same_job, self._settings, secrets)
        name = fingerprint_of(*alike, size=8).hex()
        self._folder = Path(socket_parent(), f"seqfeed-{os.getuid()}-{name}")
        self.address = f"ipc://{self._folder}/socket"
        self._reaper: threading.Thread | None = None
        self._is_released = False
        self._hold = _hold_folder(self._folder)
        try:
            self.revive()
        except BaseException:
            self.release()
            raise

    def revive(self) -> None:
        with open(self._folder / "service", "ab") as lock:
            if not try_lock(lock.fileno()):
                return
            (self._folder / "job").write_bytes(self._definition)
            if self._key:
                (self._folder / "key").unlink(missing_ok=True)
                write_key(self._key, self._folder / "key")
            # The job's functions may lie wherever the trainer finds its own modules.
            paths = os.pathsep.join(os.path.abspath(path) for path in sys.path)
            process = subprocess.Popen(
                python_command("seqfeed_service.launch.local_main", self._folder, *self._settings),
                stdin=subprocess.DEVNULL,
                stdout=self._stdout,
                pass_fds=[lock.fileno()],
                start_new_session=True,  # It may outlive this reader, and Ctrl-C is not for it.
                env=os.environ
                | {"SEQFEED_MODULE_PATH": paths, SHARED_VARIABLE: self._shared_cache},
            )
        self._reaper = threading.Thread(target=process.wait, name="seqfeed-reaper", daemon=True)
        self._reaper.start()

    def release(self) -> None:
        """Let go of the service. The last reader waits for it to be gone."""
        if self._is_released:
            return
        fcntl.flock(self._hold, fcntl.LOCK_UN)
        deadline_s = time.monotonic() + _EXIT_WAIT_S
        try:
            with suppress(FileNotFoundError), open(self._folder / "service", "rb") as lock:
                while not try_lock(lock.fileno()):
                    if self._others_hold() or time.monotonic() > deadline_s:
                        return
                    time.sleep(0.01)
                if try_lock(self._hold):  # It was killed, and could not clean up.
                    remove_folder(self._folder, self._hold)
            if self._reaper:
                self._reaper.join(max(deadline_s - time.monotonic(), 0))
        finally:
            self._is_released = True
            _held.discard(self._hold)
            os.close(self._hold)

    def _others_hold(self) -> bool:
        # If only the exiting service is in the way of an exclusive lock, it bars a shared one too.
        readers = not try_lock(self._hold) and try_lock(self._hold, fcntl.LOCK_SH)
        fcntl.flock(self._hold, fcntl.LOCK_UN)
        return readers


def socket_parent() -> str:
    """Return the temporary folder, or /tmp if its path leaves no room for a socket's name."""
    temporary = tempfile.gettempdir()
    return temporary if len(temporary) <= _FOLDER_CHARACTERS_MAX else "/tmp"


def try_lock(descriptor: int, kind: int = fcntl.LOCK_EX) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def remove_folder(folder: Path, descriptor: int) -> None:
    """Remove the folder that `descriptor` holds, unless a new reader has made another there."""
    with suppress(FileNotFoundError):
        if os.path.samestat(os.fstat(descriptor), folder.lstat()):
            for path in folder.iterdir():
                path.unlink()
            folder.rmdir()


def _hold_folder(folder: Path) -> int:
    while True:
        with suppress(FileExistsError):
            folder.mkdir(mode=0o700)
        with suppress(FileNotFoundError):
            status = folder.lstat()
            if status.st_uid != os.getuid() or stat.S_IMODE(status.st_mode) & 0o077:
                raise Error(f"{folder} is not private to this user; remove it, or set TMPDIR")
            descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
            fcntl.flock(descriptor, fcntl.LOCK_SH)
            # An exiting service may have removed the folder while this waited for the lock.
            with suppress(FileNotFoundError):
                if os.path.samestat(os.fstat(descriptor), folder.lstat()):
                    _held.add(descriptor)
                    return descriptor
            os.close(descriptor)


def _let_go_in_child() -> None:
    """Close the locks in a forked child, which is no reader and must not keep a service alive."""
    while _held:
        os.close(_held.pop())


os.register_at_fork(after_in_child=_let_go_in_child)
