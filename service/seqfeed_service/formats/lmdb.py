"""LMDB: the `key` and `value` of each entry, as bytes, in the order of the keys."""

import os
import threading
from collections.abc import Iterator
from itertools import islice
from typing import Any

from seqfeed.errors import DataError
from seqfeed_service.files.streams import local_copy
from seqfeed_service.formats.common.libraries import require
from seqfeed_service.formats.common.rowwise import Row, pieces_of
from seqfeed_service.formats.records import PIECE_BYTES, RECORD_BYTES_MAX, Piece, Reading, too_large
from seqfeed_service.job.shards import Shard

with require("lmdb", "lmdb"):
    import lmdb

# A process may have a database open only once, and two sources may read one. So it is open only
# while a run of entries is copied out.
_open_lock = threading.Lock()
_RUN_ENTRIES_MAX = 16_384


def read(shard: Shard, reading: Reading) -> Iterator[Piece]:
    path = shard.files[0].path
    with local_copy(path) as local:
        try:
            yield from pieces_of(path, _entries(path, local), _parse, reading)
        except lmdb.Error as fault:
            raise DataError(f"{path} is damaged, or not an LMDB database: {fault}") from None


def _entries(path: str, local: str) -> Iterator[tuple[int, tuple[bytes, bytes]]]:
    last, count = None, 0
    while True:
        with _open_lock, lmdb.open(local, subdir=False, readonly=True, lock=False, max_dbs=1) as db:
            # The library maps the file, and a page past its end would kill the process.
            if (db.info()["last_pgno"] + 1) * db.stat()["psize"] > os.path.getsize(local):
                raise DataError(f"{path} is cut short; fetch or write it again")
            expected, run = db.stat()["entries"], _run_after(path, db, last)
            if run and last is None:
                _check_is_no_database(path, db, run[0][0])
        count += len(run)
        if count > expected or (not run and count < expected):
            raise DataError(f"{path} is damaged: it should hold {expected} entries, and does not")
        if not run:
            return
        yield from ((len(key) + len(value), (key, value)) for key, value in run)
        last = run[-1][0]


def _run_after(path: str, db: Any, last: bytes | None) -> list[tuple[bytes, bytes]]:
    run, size_bytes = [], 0
    with db.begin(buffers=True) as transaction:
        cursor = transaction.cursor()
        if not (cursor.first() if last is None else cursor.set_key(last) and cursor.next()):
            return []
        for key, value in islice(cursor.iternext(), _RUN_ENTRIES_MAX):
            if len(value) > RECORD_BYTES_MAX:
                raise too_large(f"{path}, key {bytes(key)!r}", len(value))
            run.append((bytes(key), bytes(value)))
            size_bytes += len(value)
            if size_bytes >= PIECE_BYTES:
                break
    return run


def _check_is_no_database(path: str, db: Any, key: bytes) -> None:
    try:
        db.open_db(key, create=False)
    except lmdb.Error:
        return
    raise DataError(
        f"{path} keeps its entries in named databases, such as {key!r}; only the main one is read"
    )


def _parse(entry: tuple[bytes, bytes]) -> Row:
    return {"key": entry[0], "value": entry[1]}
