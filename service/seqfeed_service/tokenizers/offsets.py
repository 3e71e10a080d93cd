"""Where each token lies in its text, for a tokenizer whose tokens are the text's bytes in order.

A table then gives the offsets, and the tokenizer need not keep them, which would cost it most of
its speed. Offsets count characters. The tokens that share a character all cover it.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from seqfeed_service.columns.ragged import Ragged
from seqfeed_service.util.arrays import Ints, offsets_of

# A byte-level vocabulary writes the bytes 80 to BF, which continue a character, as these.
_CONTINUING = {*range(0x122, 0x144), *range(0xA1, 0xAD), *range(0xAE, 0xC0)}


class Widths(NamedTuple):
    """It has an entry for each id."""

    begun: Ints  # How many characters begin in the token.
    continues: Ints  # 1 if its first byte belongs to a character that began before it.

    @staticmethod
    def of_bytes(size: int) -> "Widths":
        continues = (np.arange(size) >> 6 == 2).astype(np.int64)
        return Widths(1 - continues, continues)

    @staticmethod
    def of_vocabulary(size: int, pieces: Mapping[str, int], added: Mapping[int, str]) -> "Widths":
        widths, dropping = Widths(*np.zeros((2, size), np.int64)), dict.fromkeys(_CONTINUING)
        ids = list(pieces.values())
        widths.begun[ids] = [len(piece.translate(dropping)) for piece in pieces]
        widths.continues[ids] = [ord(piece[:1] or " ") in _CONTINUING for piece in pieces]
        widths.begun[list(added)] = list(map(len, added.values()))
        widths.continues[list(added)] = 0
        return widths

    def offsets(self, ids: Ragged) -> tuple[Ints, Ints, Ints]:
        """Return each token's start and stop in its own text, and each text's length."""
        items, edges = ids.flat(), offsets_of(ids.lengths)
        running = offsets_of(self.begun[items])
        shifts = running[edges[:-1]].repeat(ids.lengths)
        starts = running[:-1] - self.continues[items] - shifts
        return starts, running[1:] - shifts, np.diff(running[edges])
