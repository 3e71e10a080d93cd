"""What a trainer imports: `connect` or `local` gives a `Loader`, which yields a `Batch`."""

from seqfeed.api import connect, local
from seqfeed.batch import Batch, Segment, in_order
from seqfeed.errors import AuthError, DataError, Error, JobError, StateError, Unavailable
from seqfeed.loader import Loader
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
    "StateError",
    "Unavailable",
    "connect",
    "in_order",
    "local",
]
