"""The first row of a delimited file: the header, or data if the job names the columns."""

from collections import Counter

from seqfeed.errors import DataError
from seqfeed_service.job.schema import Files
from seqfeed_service.util.messages import quoted

COLUMNS_MAX = 16_384  # As many as a spreadsheet has.
_DELIMITERS = "\t,;|"
HEADER_AGAIN = "it repeats the header, as when files are joined with `cat`; name the files instead"


def column_names(path: str, first_row: list[str], spec: Files, delimiter: str) -> list[str]:
    if spec.columns:
        cells = {cell.strip().casefold() for cell in first_row}
        named = cells & {column.casefold() for column in spec.columns}
        if len(named) >= min(len(spec.columns), 2):
            raise DataError(
                f"{path} starts with a header, {quoted(first_row)}, which would be read as data; "
                f"leave out columns, or set skip_rows = {spec.skip_rows + 1}"
            )
        return spec.columns
    if len(first_row) > COLUMNS_MAX:
        raise DataError(
            f"{path}: its header has {len(first_row):,} columns, past the limit of "
            f"{COLUMNS_MAX:,}; check delimiter, and that LF ends its lines"
        )
    # A spreadsheet saves its unused columns too. They get no name, and no field takes them.
    names = [cell.strip() for cell in first_row]
    may_be_unsplit = len(names) == 1 and not spec.delimiter
    if may_be_unsplit and (other := other_delimiter(names[0], delimiter, 2)):
        raise DataError(
            f"{path}: its header is the one column {names[0][:200]!r}; if fields are separated by "
            f"{other!r}, set delimiter, and if that is a title, set skip_rows"
        )
    if twice := [name for name, times in Counter(names).items() if name and times > 1]:
        raise DataError(
            f"{path}: the header has {quoted(twice)} twice; if the file has none, set columns"
        )
    return names


def unnamed_columns(names: list[str]) -> list[int]:
    """Return the indices of the columns that have no name, and so must be empty.

    The first column is never among them, since pandas saves its index there without a name.
    """
    return [index for index, name in enumerate(names) if index and not name]


def stray_value(index: int) -> str:
    return (
        f"it has a value in column {index + 1}, which the header does not name; name it, or set "
        "skip_rows if the file starts with a title"
    )


def wrong_count(found: int, names: list[str], line: str, delimiter: str) -> str:
    """Say why a row with another number of cells is bad, and name the likely cause."""
    problem = f"it has {found} fields where {len(names)} are expected ({quoted(names)})"
    if found == 1 and (other := other_delimiter(line, delimiter, len(names))):
        return f"{problem}; if fields are separated by {other!r}, set delimiter"
    if found == 1 or len(names) == 1:
        return f"{problem}; if the file starts with a title, set skip_rows"
    return problem


def other_delimiter(line: str, delimiter: str, fields: int) -> str | None:
    """Return a common delimiter that would give the line at least this many fields, if any."""
    others = [each for each in _DELIMITERS if each != delimiter and line.count(each) >= fields - 1]
    return max(others, key=line.count, default=None)
