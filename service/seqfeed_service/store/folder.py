"""Where the cache is. Apart from `cache`, so that a launcher can check it without loading Arrow."""

import os
from pathlib import Path

import platformdirs

from seqfeed.errors import Error


def cache_folder(given: str | os.PathLike[str] | None) -> Path:
    """The given folder, else $SEQFEED_CACHE, else the user's own cache folder. It is created."""
    chosen = given or os.environ.get("SEQFEED_CACHE") or platformdirs.user_cache_dir("seqfeed")
    folder = Path(chosen).expanduser().absolute()
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as fault:
        raise Error(f"cannot use {folder} as the cache: {fault.strerror}; choose another") from None
    return folder


def discard_scratch(folder: Path, pid: int) -> None:
    """Remove what a worker that has ended was writing."""
    for path in folder.glob(f"*/scratch/{pid}-*"):
        path.unlink(missing_ok=True)
