"""The readers, one module for each format. Each turns a shard into pieces of records.

`records` defines what a reader gets and yields, and the table in `job.built_ins` names them all. A
reader's pieces depend on the file's content alone, and it knows nothing of fields or the cache.
"""
