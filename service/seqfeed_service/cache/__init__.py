"""A folder of entries that are named by their content, and are safe to lose.

It writes, verifies, evicts and locks entries, and knows nothing of what they mean. Whatever is
missing or damaged is built again by whoever needs it, so the stream never depends on the cache.
"""
