"""Calls the user's functions, and holds the built-in transforms that work on any text.

A built-in is called just as a user's function is. The table in `job.built_ins` names them all.
"""
