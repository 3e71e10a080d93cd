"""Notices a TSV file that was written by CSV's rules, as pandas and spreadsheets write it.

Those put a cell that holds a quote in quotes, and double its own. Text may start and end with a
quote by itself, as speech does, so only a pattern that a whole column follows is reported.
"""

import json
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from seqfeed_service.util.findings import Finding

_QUOTED = r'^"([^"]|"")*"$'
_QUOTED_WITH_QUOTES = r'^"[^"]*(""[^"]*)+"$'
_LOOKS_QUOTED = (
    "column {subject!r} looks quoted, in {found:,} of its cells, but TSV takes quotes for text; "
)


def csv_advice(delimiter: str) -> str:
    return f'set format = "csv" and delimiter = {json.dumps(delimiter)}'


def quoting_findings(name: str, cells: pa.Array, delimiter: str) -> Iterator[Finding]:
    opened = cells.filter(pc.starts_with(cells, '"'))
    escaped, quoted = (
        pc.match_substring_regex(opened, pattern).true_count
        for pattern in (_QUOTED_WITH_QUOTES, _QUOTED)
    )
    wording = _LOOKS_QUOTED + csv_advice(delimiter).replace("{", "{{").replace("}", "}}")
    yield Finding(f"{wording} to undo doubled quotes", name, escaped, len(opened), share_max=0.5)
    # A writer that quotes every cell has few quotes to double.
    yield Finding(f"{wording} to remove them", name, quoted - escaped, len(cells), share_max=0.9)
