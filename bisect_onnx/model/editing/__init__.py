"""Apply edits to a copy of a model."""
