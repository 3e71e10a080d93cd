"""The `seqfeed` command, with one module for each subcommand.

These parse options and print. The work is done in `launch`, `inspect` and `demo`.
"""
