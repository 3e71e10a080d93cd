"""Which examples make each window. Pure: a position in, a window plan out."""
