"""Standalone scripts. They run in the converter's interpreter (Python 3.8 or newer) and import nothing of ours."""
