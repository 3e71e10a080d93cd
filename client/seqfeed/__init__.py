"""What a trainer imports: `connect` or `local` gives a `Loader`, which yields a `Batch`."""

import importlib
from types import ModuleType

from seqfeed.api import connect, local
from seqfeed.batch import Batch, Segment, in_order
from seqfeed.errors import AuthError, DataError, Error, JobError, StateError, Unavailable
from seqfeed.loader import Loader
from seqfeed.sequences import Sequences
from seqfeed.version import VERSION

__version__ = VERSION
__all__ = [
    "AuthError",
    "Batch",
    "DataError",
    "Error",
    "JobError",
    "Loader",
    "Segment",
    "Sequences",
    "StateError",
    "Unavailable",
    "connect",
    "in_order",
    "local",
]


def __getattr__(name: str) -> ModuleType:
    """Import an adapter when it is first asked for, since it loads its framework."""
    if name in ("hf", "lightning", "torch"):
        return importlib.import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
