"""What every tokenizer offers, and the one that needs no model."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Mapping

import numpy as np
import pyarrow as pa

from seqfeed.errors import JobError
from seqfeed_service.columns.ragged import Ragged
from seqfeed_service.job.schema import NBEST
from seqfeed_service.tokenizers.offsets import Widths
from seqfeed_service.tokenizers.word_spans import WordSpans, spans_at
from seqfeed_service.util.arrays import Array, Ints

_NOT_UNIGRAM = "sampling needs a SentencePiece unigram model; for a BPE model, set dropout"


class Tokenizer(ABC):
    """Turns text into ids and back. A function gets one from `context.tokenizer(field)`.

    It adds no special tokens of its own. A field's `bos`, `eos` and `prefix` are added elsewhere.
    """

    fingerprint: bytes  # It covers the model and vocabulary. Users' checkpoints hold it.
    # What else decides the ids of some texts. The names of cache entries cover it. Checkpoints do
    # not, since they would then be refused even if the data had no such text.
    options: object = None
    specials: dict[str, int]  # Those of "bos", "eos" and "pad" that it has.
    size: int  # One more than its highest id.
    unknown_id: int | None = None
    has_offsets = False  # Whether it has `encode_with_offsets`, which a chat field needs.
    takes_markup = False  # Whether a chat template's special tokens can be given to it as text.
    named_tokens: Mapping[str, str] = {}  # The texts that a template knows as `eos_token` and such.

    @abstractmethod
    def encode_all(self, texts: pa.Array) -> Ragged:
        """Return a row of ids for each of `texts`, which are large strings without nulls."""

    @abstractmethod
    def decode(self, ids: Iterable[int]) -> str:
        """Return the text that `ids` stand for."""

    @abstractmethod
    def pieces(self) -> list[str]:
        """Return the text that names each id, from 0 up to `size`."""

    @abstractmethod
    def token_id(self, token: str) -> int | None:
        """Return the id of one whole token, such as "<s>", or None if there is no such token."""

    def encode(self, text: str) -> list[int]:
        """Return the ids of `text`, without bos, eos or prefix."""
        return list(self.encode_all(pa.array([text], pa.large_string())).flat().tolist())

    def encode_with_offsets(self, texts: pa.Array) -> tuple[Ragged, Ints, Ints]:
        """Do as `encode_all`. Also return the character at which each token starts, and stops."""
        raise NotImplementedError

    @property
    def splitter(self) -> "Tokenizer":
        """The tokenizer that splits the text. It is another if this one only numbers the pieces."""
        return self

    def word_spans(self, texts: pa.Array, tokens: Ragged, words: Ints) -> WordSpans:
        """Return the words of each of `tokens`, which are the splitter's own for `texts`.

        `words` says how many words each text has.
        """
        return spans_at(texts, tokens.lengths, *self.encode_with_offsets(texts)[1:])

    def added_tokens(self) -> list[str]:
        """Return the texts that are one token wherever they stand."""
        return []

    def chat_templates(self) -> dict[str, str]:
        """Return the model's own templates by name. Raise a ValueError if they are damaged."""
        return {}

    def sample(self, text: str, strength: float, draw: float, nbest: int = NBEST) -> Array:
        """Return the ids of one of the `nbest` best splits, chosen by `draw`, which is in [0, 1).

        The higher `strength` is, the more the best splits are favoured. Only a SentencePiece
        unigram model can sample. Any other tokenizer raises a JobError.
        """
        raise JobError(_NOT_UNIGRAM)

    def sample_all(self, texts: pa.Array, strength: float, seeds: Array) -> Ragged:
        """Do as `sample` for many texts, each with a seed, and draw from all of their splits."""
        raise JobError(_NOT_UNIGRAM)

    def encode_with_dropout(self, texts: pa.Array, dropout: float, seeds: Array) -> Ragged:
        """Do as `encode_all`, but pass over each of a BPE model's merges with this probability."""
        raise JobError("dropout needs a BPE model; for a SentencePiece unigram model, set sampling")


class Bytes(Tokenizer):
    has_offsets = takes_markup = True

    def __init__(self) -> None:
        self.fingerprint = b"bytes"
        self.specials = {"pad": 256, "bos": 257, "eos": 258}
        self.size = 259

    def encode_all(self, texts: pa.Array) -> Ragged:
        offsets, items = string_buffers(texts)
        return Ragged.of(items.astype(np.uint16), np.diff(offsets))

    def encode_with_offsets(self, texts: pa.Array) -> tuple[Ragged, Ints, Ints]:
        ids = self.encode_all(texts)
        return ids, *Widths.of_bytes(self.size).offsets(ids)[:2]

    def decode(self, ids: Iterable[int]) -> str:
        return bytes(int(each) for each in ids if 0 <= each < 256).decode(errors="replace")

    def pieces(self) -> list[str]:
        return [*(f"<0x{byte:02X}>" for byte in range(256)), "<pad>", "<s>", "</s>"]

    def token_id(self, token: str) -> int | None:
        return ord(token) if len(token.encode()) == 1 else None


def string_buffers(strings: pa.Array) -> tuple[Array, Array]:
    """Return the offsets, from 0, and the bytes of an array of large strings or binaries."""
    if not len(strings):
        return np.zeros(1, np.int64), np.zeros(0, np.uint8)
    _, offsets, content = strings.buffers()
    edges = np.frombuffer(offsets, np.int64, len(strings) + 1, strings.offset * 8)
    return edges - edges[0], np.frombuffer(content, np.uint8)[edges[0] : edges[-1]]
