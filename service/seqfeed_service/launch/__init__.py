"""Starts and stops processes: a service with its workers, or workers alone.

`in_process` is the route that needs no process at all, and is the reference for every other.
"""
