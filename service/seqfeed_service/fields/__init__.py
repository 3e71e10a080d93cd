"""Fields as columns: ragged arrays, tokenizers, and the user's functions."""
