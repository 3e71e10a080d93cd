"""Runs the tasks that a coordinator hands out.

`core` is the protocol's state machine, `runner` does a task, and `__main__` is the process around
the two. A worker keeps nothing that another could not make again.
"""
