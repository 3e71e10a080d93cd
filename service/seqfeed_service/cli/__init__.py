"""The `seqfeed` command."""
