"""How a trainer talks to a service. The service's own processes use the same modules.

`wire` turns values and messages into frames, and `protocol` defines the messages. `reader` is the
trainer's state machine, which knows no socket or clock. `link` runs it on a background thread,
over a `connection` that `auth` secures. On one machine, bundles go through `shared_memory`.
"""
