"""Any two keys of a job work together, the same on every route, or are refused with a reason.

`settings` has a small setting for each key, `data` the files that those name, and `trial` tries
one pair. `tests/service/job/test_key_pairs.py` runs a sample, and `tests/try_key_pairs.py` more.
"""
