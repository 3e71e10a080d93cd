"""The works that `compare.py` runs. Each is declared in a sub-package: see `work.py`."""

import pkgutil

from comparison.work import Work

WORKS = {
    "ids": "ids:WORK",
    "text": "text:WORK",
    "transform": "transform:WORK",
    "packing-text": "packing:FROM_TEXT",
    "packing-ids": "packing:FROM_IDS",
    "speech": "speech:WORK",
}


def load_work(name: str) -> Work:
    return pkgutil.resolve_name(f"{__name__}.{WORKS[name]}")
