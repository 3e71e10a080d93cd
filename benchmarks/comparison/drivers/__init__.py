"""How the works on pairs run in each peer's library.

Every one of them pays for each element that it moves, so the fastest way to use it is with a whole
window as the element: workers sort, cut and pad it into one buffer, and the trainer takes views.
"""
