"""What to say when an adapter's framework is not installed."""

from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def needs(adapter: str, *packages: str) -> Iterator[None]:
    """Around the imports of `packages`."""
    try:
        yield
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] not in packages:
            raise
        advice = f"{adapter} needs {error.name}: pip install {' '.join(packages)}"
        raise ModuleNotFoundError(advice, name=error.name) from None
