"""What to say when an adapter's framework is not installed."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs(adapter: str, *packages: str) -> Iterator[None]:
    """Wrap the imports of `packages`, so that the error for a missing one says what to install."""
    try:
        yield
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] not in packages:
            raise
        advice = f"{adapter} needs {error.name}: pip install {' '.join(packages)}"
        raise ModuleNotFoundError(advice, name=error.name) from None
