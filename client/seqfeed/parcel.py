"""Batches that version 0.1 pickled name this module and class, so both have to stay."""


class Parcel:
    """Holds what the pickle held, until `Batch.__setstate__` has made a Bundle of it."""
