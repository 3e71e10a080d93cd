"""One field of many rows, held in arrays, so that no Python runs for each row.

`ragged` holds rows of unequal length, `column` has what works on any column, and `values` makes
columns from what a format or a function gives. Nothing here knows of jobs or tokenizers.
"""
