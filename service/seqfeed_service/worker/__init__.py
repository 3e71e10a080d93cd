"""Runs tasks for a coordinator: a state machine, and a process around it."""
