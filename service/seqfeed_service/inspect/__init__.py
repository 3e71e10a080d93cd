"""Shows a stream before anyone trains on it, for `seqfeed peek`, `inspect` and `cat`.

All three read through the in-process feed, so they see the very batches that a trainer gets.
"""
