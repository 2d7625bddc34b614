"""The process between us and a converter: it confines the converter, sees where it crashes, and ends it.

It starts once for each run, so it uses only the standard library, and the quick parts of that. It also runs in a
converter's own interpreter and on devices, so it keeps to Python 3.8.
"""

TYPE_CHECKING = False  # importing `typing` would take a third of the start
