"""A deterministic simulator that drives the real state machine. `python -m tests.sim --help` runs it."""
