"""Delta debugging and its faster relatives, over plain items and DAGs."""
