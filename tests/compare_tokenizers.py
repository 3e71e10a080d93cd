"""Holds the fast tokenizer against `tokenizers`. Run it after a change of either one's version.

python tests/compare_tokenizers.py [STRINGS]

For each kind it takes every character in several places, and then a million odd strings.
"""

import sys

from seqfeed_service.tokenizers import fast
from support.odd_text import CODES, KINDS, around, differing, odd_strings, tokenizer_of

_AT_ONCE = 50_000


def main(count):
    fast._BYTES_MIN = 0
    for kind in KINDS:
        by_pairs, trained = tokenizer_of(kind, "pairs"), tokenizer_of(kind)
        found = differing(by_pairs, (around(CODES[n::16]) for n in range(16)))
        seeds = range(-(-count // _AT_ONCE))
        found += differing(trained, (odd_strings(seed, _AT_ONCE) for seed in seeds))
        print(f"{kind}: {len(found)} differ", *map(ascii, found[:10]), flush=True)
        if found:
            sys.exit(1)


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 1_000_000)
