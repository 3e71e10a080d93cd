"""Keeps each reader's stream in order, and keeps the workers busy ahead of it.

`core` is a state machine with no socket, file or clock, and so are the modules that it uses. That
is what lets the simulation run it under faults. `server` is the loop around it, with `router` as
the socket, `gate` to check keys, and `rate_limiter` to say when a peer loses its connection. The
coordinator reads no data, and never looks inside a bundle.
"""
