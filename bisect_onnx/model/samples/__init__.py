"""The values that a model is fed."""
