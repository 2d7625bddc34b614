"""The process between us and a converter: it confines the converter, sees where it crashes, and ends it.

It starts once for each run, so it uses only the standard library, and the quick parts of that.
"""
