"""Runs the same clients against stock HSDS and against HSDS with the agent, and compares the results.

Its modules import h5py, h5pyd and numpy, so a test imports them only in its body.
"""
