"""The whole system on data that it makes itself."""
