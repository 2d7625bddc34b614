"""Locate what fails in a model, take it out, and go on. `--all` cuts blockers out, and `workaround` replaces them."""
