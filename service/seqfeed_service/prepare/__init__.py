"""Turns a source's files into blocks in the cache, and gives its examples back by number.

`units` groups the shards, `preprocessor` turns their records into fields, and `blocks` stores them.
`index` says which examples the filters keep, and `catalog` sums that up for planning. `preparer`
runs these steps, and `gather` takes examples from the result. An entry depends on the data and
the source's `recipe` alone, so any worker may build any of them.
"""
