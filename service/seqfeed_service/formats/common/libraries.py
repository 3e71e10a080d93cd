"""Formats whose libraries are optional."""

from collections.abc import Iterator
from contextlib import contextmanager

from seqfeed.errors import JobError


@contextmanager
def require(format_name: str, packages: str) -> Iterator[None]:
    """Turn a failed import inside the block into an error that says what to install."""
    try:
        yield
    except ImportError as fault:
        raise JobError(
            f"{format_name} files cannot be read here ({fault}); run `pip install {packages}`"
        ) from None
