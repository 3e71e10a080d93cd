"""Runs the whole system on data that it makes itself, for `seqfeed demo`."""
