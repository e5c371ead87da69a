"""The code that runs inside every box. It needs only the standard library of Python 3.10.

It is loaded anew for each box, so it avoids slow imports such as json, pathlib and typing, and
takes `_signal` and `_blake2` without their wrappers.
"""
