"""What `seqfeed.torch`, `seqfeed.lightning` and `seqfeed.hf` are built from. It is not public."""
