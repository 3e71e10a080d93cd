"""What every layer uses: index arithmetic, keyed randomness, and signs of life."""
