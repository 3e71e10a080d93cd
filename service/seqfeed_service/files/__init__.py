"""Finds and opens the user's files, on a disk or in an object store.

A request that fails is retried and is then an error. It is never taken to mean that a file is not
there. Nothing here knows of formats or of the job file.
"""
