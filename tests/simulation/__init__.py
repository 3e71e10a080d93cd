"""The real reader, coordinator and worker cores in one thread, with fake time and network.

A seed decides everything, so a failure replays. Not simulated: ZeroMQ, signals and disks.
"""
