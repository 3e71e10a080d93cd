"""What passes between workers and the coordinator, and how a worker's result reaches a reader.

The messages between the coordinator and a reader are in `seqfeed.net.protocol`.
"""
