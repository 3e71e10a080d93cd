"""What every layer uses: index arithmetic, hashing, retries and signs of life.

It imports no other package of the service.
"""
