"""Turns a window's plan into bundles of padded batches.

`assemble` makes the window's rows, `layout` sorts and cuts them, `pad` fetches and pads the batches
that are wanted, and `builder` drives the three. `executor` is what a worker calls. The result is a
pure function of the plan and the prepared data: nothing here may depend on the worker, the time, or
which part and ranks were asked for.
"""
