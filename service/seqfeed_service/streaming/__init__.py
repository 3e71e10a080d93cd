"""Reads a source as its stream needs it, with nothing hashed, counted or indexed first.

`units` divides the listing into units that can be read by themselves. `series` lays their blocks
out as the endless series of passes that a prepared source has too, so that windows stay ranges of
offsets. `source` makes the blocks, with the code that prepares, and `window` indexes those that one
window draws from. The coordinator reads no data, and learns each block's counts in its `ledger`.

Saved states name units and blocks by number. So the sizes and rules that decide them may never
change.
"""
