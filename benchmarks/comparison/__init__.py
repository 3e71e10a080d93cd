"""The works that `compare.py` runs. Each is a sub-package with a `WORK`: see `work.py`."""

from importlib import import_module
from importlib.util import find_spec

from comparison.work import Work

WORKS = ("ids", "text", "transform", "packing", "speech")


def load_work(name: str) -> Work | None:
    module = f"{__name__}.{name}"
    return import_module(module).WORK if find_spec(module) else None
