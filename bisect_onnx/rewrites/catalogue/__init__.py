"""Rules that write an operator, or a region of nodes, with other operators. Every module here is searched for them."""
