"""The job file: its schema, its checks, and the files that it names.

`resolve` is the way in. It reads no data, and loads no Arrow or tokenizer, because it also runs in
the trainer's process and in the coordinator's.
"""
