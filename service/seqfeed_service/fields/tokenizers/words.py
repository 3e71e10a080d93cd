"""Tokenizes each distinct word once, for a tokenizer whose ids are those of its words end to end.

A word here runs up to a space or a line feed that follows a character other than white space. So
it begins with all the white space before it.
"""

from collections.abc import Callable

import numpy as np
import pyarrow as pa

from seqfeed_service.basics.arrays import Array, Ints
from seqfeed_service.fields.ragged import Ragged
from seqfeed_service.fields.tokenizers.base import string_buffers

_BYTES_MIN = 64 << 10  # In less text, too few words repeat.
_DISTINCT_SHARE_MAX = 0.5  # Of the bytes. A word by itself costs about twice what it does in text.


def encode_by_words(texts: pa.Array, encode: Callable[[pa.Array], Ragged]) -> Ragged:
    """The same as `encode(texts)`."""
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
    """Where in the UTF-8 each word starts, and where the last one ends."""
    blank = (content[1:] == ord(" ")) | (content[1:] == ord("\n"))
    ends = np.flatnonzero(blank & (content[:-1] > ord(" "))) + 1
    # White space beyond ASCII is two bytes from C2, or three from E1, E2 or E3. Whatever else
    # begins so stays with the next word, which is always safe.
    second, third = (content.take(ends - back, mode="clip") for back in (2, 3))
    is_edge = np.zeros(len(content) + 1, bool)
    is_edge[ends[(second != 0xC2) & ((third < 0xE1) | (third > 0xE3))]] = True
    is_edge[offsets] = True
    return np.flatnonzero(is_edge)
