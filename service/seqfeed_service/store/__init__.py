"""The cache: prepare once, then gather by number."""
