"""The data service: everything that a trainer need not import."""
