"""Written formulas and success criteria, parsed without running them."""
