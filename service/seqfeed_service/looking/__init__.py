"""Looking at a stream before training on it: `peek`, `inspect` and `cat`."""
