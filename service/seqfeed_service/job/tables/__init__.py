"""The job file's tables, each with its keys. Other code imports them from `job/schema.py`."""
