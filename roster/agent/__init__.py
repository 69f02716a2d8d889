"""The agent: runs inside each stock HSDS process, on HSDS's interpreter and event loop.

It uses Python 3.10 syntax, the standard library and HSDS's own dependencies. Its imports are relative,
because it is loaded from an archive under another package name.
"""
