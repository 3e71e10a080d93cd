"""Says which examples make each window, and where a saved position stands.

All of it is arithmetic on the job and its catalog, and reads no data. Its results are in users'
checkpoints and decide the stream, so for a given job they may never change.
"""
