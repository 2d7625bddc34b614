"""The structure of a model: its scopes, operators, names and edges."""
