"""What every tokenizer offers, and the one that needs no model."""

from abc import ABC, abstractmethod
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from seqfeed.errors import JobError
from seqfeed_service.basics.arrays import Array, offsets_of
from seqfeed_service.fields.ragged import Ragged


class Tokenizer(ABC):
    """Adds no special tokens of its own. Functions get one from `context.tokenizer(field)`."""

    digest: bytes  # Of its model and vocabulary. Users' checkpoints hold it.
    # What else decides the ids of some texts. The cache's keys hold it, but checkpoints do not:
    # they would be refused also where the data has no such text.
    options: object = None
    specials: dict[str, int]  # Those of "bos", "eos" and "pad" that it has.
    size: int  # One more than its highest id.
    unknown_id: int | None = None

    @abstractmethod
    def encode_all(self, texts: pa.Array) -> Ragged:
        """`texts` are large strings, none of them null."""

    @abstractmethod
    def decode(self, ids: Iterable[int]) -> str: ...

    @abstractmethod
    def token_id(self, token: str) -> int | None: ...

    def encode(self, text: str) -> list[int]:
        return list(self.encode_all(pa.array([text], pa.large_string())).flat().tolist())

    def sample(self, text: str, strength: float, draw: float) -> Array:
        """One of the ways to split `text`, chosen by `draw`, which is uniform in [0, 1)."""
        raise JobError("sampling needs a SentencePiece unigram model")


class Bytes(Tokenizer):
    def __init__(self) -> None:
        self.digest = b"bytes"
        self.specials = {"pad": 256, "bos": 257, "eos": 258}
        self.size = 259

    def encode_all(self, texts: pa.Array) -> Ragged:
        offsets, items = string_buffers(texts)
        return Ragged.of(items.astype(np.uint16), np.diff(offsets))

    def decode(self, ids: Iterable[int]) -> str:
        return bytes(int(each) for each in ids if 0 <= each < 256).decode(errors="replace")

    def token_id(self, token: str) -> int | None:
        return ord(token) if len(token.encode()) == 1 else None


def string_buffers(strings: pa.Array) -> tuple[Array, Array]:
    """The offsets, from 0, and the bytes of an array of large strings or large binaries."""
    if not len(strings):
        return offsets_of(np.zeros(len(strings), np.int64)), np.zeros(0, np.uint8)
    _, offsets, content = strings.buffers()
    edges = np.frombuffer(offsets, np.int64, len(strings) + 1, strings.offset * 8)
    return edges - edges[0], np.frombuffer(content, np.uint8)[edges[0] : edges[-1]]
