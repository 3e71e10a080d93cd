"""Reads a unit's shards from front to back, and cuts their pieces into blocks.

Where a block ends depends on the data alone. To reach one, the reader passes over those before it
without parsing them. It stays open there, so the next block costs only its own bytes.
"""

from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing
from typing import NamedTuple

from seqfeed_service.files.streams import bytes_read
from seqfeed_service.formats.records import Reading, name_record, read_shard
from seqfeed_service.job.shards import Shard
from seqfeed_service.prepare.pieces import Located
from seqfeed_service.util.activity import activity


class UnitEnd(NamedTuple):
    blocks: int  # An empty unit has one empty block.
    records: int


class BlockReader:
    def __init__(
        self,
        shards: Sequence[Shard],
        reading: Reading,
        fingerprints: Callable[[], Sequence[bytes]],
        block_bytes: Callable[[int], int],
    ) -> None:
        """`fingerprints` gives one for each shard, and `block_bytes` a block's size by number."""
        self.read_bytes = 0  # About so much of the files, as they are stored, has been read.
        self.end: UnitEnd | None = None  # It is known once the last block has been reached.
        self._shards = shards
        self._reading = reading
        self._fingerprints = fingerprints
        self._block_bytes = block_bytes
        self._blocks: Generator[tuple[list[Located], bool]] | None = None
        self._next = 0

    def pieces(self, number: int) -> list[Located] | None:
        """Return the block's pieces, or None if the unit ends before it."""
        try:
            if self._blocks is None or number < self._next:
                self.close()
                self._blocks = self._read_blocks()
            while not (self.end and number >= self.end.blocks):
                pieces, is_last = next(self._blocks)
                is_found, self._next = self._next == number, self._next + 1
                if is_last:
                    records = sum(last.first_in_unit + last.piece.records for last in pieces[-1:])
                    self.end = UnitEnd(self._next, records)
                    self.close()
                if is_found:
                    return pieces
        except BaseException:
            self.close()
            raise
        return None

    def locate(self, number: int, record: int) -> str:
        """Name the file and line of a block's record. It reads again, so it is for errors."""
        return _located(self.pieces(number) or (), record)

    def locate_in_unit(self, record: int) -> str:
        """Do as `locate` does, for a record that is counted from the unit's start."""
        with closing(self._read_pieces()) as pieces:
            return _located(pieces, record)

    def close(self) -> None:
        blocks, self._blocks, self._next = self._blocks, None, 0
        if blocks:
            blocks.close()

    def _read_blocks(self) -> Generator[tuple[list[Located], bool]]:
        """Yield each block's pieces, and whether it is the last."""
        pieces: list[Located] = []
        size_bytes = number = 0
        for located in self._read_pieces():
            if size_bytes >= self._block_bytes(number):
                yield pieces, False
                pieces, size_bytes, number = [], 0, number + 1
            pieces.append(located)
            size_bytes += located.piece.size_bytes
        yield pieces, True

    def _read_pieces(self) -> Generator[Located]:
        in_unit, passed_bytes = 0, 0
        for shard, fingerprint in zip(self._shards, self._fingerprints(), strict=True):
            in_shard = piece_bytes = 0
            for piece in read_shard(shard, self._reading):
                piece_bytes += piece.size_bytes
                # Several sections of a file may be open at once, so its offset says nothing.
                stored = (
                    piece_bytes if shard.section else sum(bytes_read(f.path) for f in shard.files)
                )
                self.read_bytes = passed_bytes + min(stored, shard.size)
                activity.tick()
                yield Located(piece, shard, fingerprint, in_shard, in_unit)
                in_shard += piece.records
                in_unit += piece.records
            passed_bytes += shard.size


def _located(pieces: Iterable[Located], record: int) -> str:
    for located in pieces:
        if record < located.piece.records:
            return name_record(located.shard, int(located.piece.load().numbers[record]))
        record -= located.piece.records
    raise AssertionError("there are fewer records")
