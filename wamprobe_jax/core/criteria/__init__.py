"""Written success criteria, which compile to formulas."""
