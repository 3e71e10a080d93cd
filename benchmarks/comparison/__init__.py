"""The works that `compare.py` runs. `work.py` says what one declares.

They are loaded by name, so that no process whose memory is measured imports another's libraries.
"""

import pkgutil

from comparison.work import Work

WORKS = {
    "ids": "pairs:IDS",
    "text": "pairs:TEXT",
    "transform": "pairs:TRANSFORM",
    "packing-text": "packing:FROM_TEXT",
    "packing-ids": "packing:FROM_IDS",
    "speech": "speech:WORK",
    "segments": "segments:WORK",
}


def load_work(name: str) -> Work:
    return pkgutil.resolve_name(f"{__name__}.{WORKS[name]}")
