"""Make weights and shape operands fit again after an edit has changed a shape."""
