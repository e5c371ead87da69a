"""The code that runs inside every box. It needs only the standard library of Python 3.10.

It is loaded anew for each box, so it avoids slow imports such as pathlib, subprocess and typing.
"""
