"""The job file: its schema, its checks, and the files that it names."""
