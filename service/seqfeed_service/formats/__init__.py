"""One file per format: a path in, pieces of records out."""
