"""The data service: everything that a trainer need not import.

Its packages are layers that import one way, from `cli` at the top down to `util`.
docs/architecture.md lists them, and follows one example through them.
"""
