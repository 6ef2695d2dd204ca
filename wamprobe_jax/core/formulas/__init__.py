"""Written formulas and their units, parsed without running them."""
