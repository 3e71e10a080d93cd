"""Tokenizes each distinct word once, for a tokenizer whose ids are those of its words end to end.

A word here runs up to a space or a line feed that follows a character other than white space. So
it begins with all the white space before it.
"""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from seqfeed_service.columns.ragged import Ragged
from seqfeed_service.tokenizers.base import string_buffers
from seqfeed_service.util.arrays import Array, Ints

_BYTES_MIN = 64 << 10  # In less text, too few words repeat.
# The distinct words may be this share of the bytes, since a word by itself costs twice as much.
_DISTINCT_SHARE_MAX = 0.5


def encode_by_words(texts: pa.Array, encode: Callable[[pa.Array], Ragged]) -> Ragged:
    """Return what `encode(texts)` would, but sooner if many words repeat."""
    offsets, content = string_buffers(texts)
    if len(content) < _BYTES_MIN:
        return encode(texts)
    edges = _word_edges(offsets, content)
    buffers = [None, pa.py_buffer(edges), pa.py_buffer(content)]
    words = pa.Array.from_buffers(pa.large_string(), len(edges) - 1, buffers).dictionary_encode()
    if string_buffers(words.dictionary)[0][-1] > _DISTINCT_SHARE_MAX * len(content):
        return encode(texts)
    ids = encode(words.dictionary).take(words.indices.to_numpy())
    return ids.joined(edges.searchsorted(offsets))


def _word_edges(offsets: Ints, content: Array) -> Ints:
    """Return the byte offset at which each word starts, and then where the last one ends."""
    blank = (content[1:] == ord(" ")) | (content[1:] == ord("\n"))
    ends = np.flatnonzero(blank & (content[:-1] > ord(" "))) + 1
    # White space beyond ASCII is two bytes from C2, or three from E1, E2 or E3. Whatever else
    # begins so stays with the next word, which is always safe.
    second, third = (content.take(ends - back, mode="clip") for back in (2, 3))
    is_edge = np.zeros(len(content) + 1, bool)
    is_edge[ends[(second != 0xC2) & ((third < 0xE1) | (third > 0xE3))]] = True
    is_edge[offsets] = True
    return np.flatnonzero(is_edge)
