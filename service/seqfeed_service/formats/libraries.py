"""Formats whose libraries are optional."""

from collections.abc import Iterator
from contextlib import contextmanager

from seqfeed.errors import JobError


@contextmanager
def require(format_name: str, packages: str) -> Iterator[None]:
    """Goes around their imports."""
    try:
        yield
    except ImportError as fault:
        raise JobError(
            f"{format_name} files cannot be read here ({fault}); run `pip install {packages}`"
        ) from None
