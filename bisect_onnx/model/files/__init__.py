"""Read a model from its files, and write a candidate's."""
