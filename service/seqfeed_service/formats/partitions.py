"""Columns that Hive, Spark and Arrow write into the names of folders, as in `lang=de/`."""

from collections.abc import Iterable, Mapping
from urllib.parse import unquote

import pyarrow as pa

from seqfeed_service.files.remote import without_query
from seqfeed_service.formats.records import Records, find_column

_NULL = "__HIVE_DEFAULT_PARTITION__"


def partition_values(path: str, wanted: Iterable[str]) -> dict[str, str | None]:
    """Return the value of each wanted column that a folder above the file names.

    If several folders name a column, the nearest one counts.
    """
    folders = (name.partition("=") for name in without_query(path).split("/")[:-1])
    named = {unquote(key): unquote(value) for key, equals, value in folders if equals}
    found = filter(None, (find_column(column, list(named)) for column in wanted)) if named else ()
    return {column: None if named[column] == _NULL else named[column] for column in found}


def with_partitions(records: Records, values: Mapping[str, str | None]) -> Records:
    """Add the folders' columns to the records, except those that the file itself has."""
    added = {
        column: pa.repeat(pa.scalar(value, pa.large_string()), len(records.numbers))
        for column, value in values.items()
        if not find_column(column, records.names)
    }
    return records._replace(columns=records.columns | added, names=[*records.names, *added])
