"""How a command ends. An error carries its own code: 2 for bad input, 3 for an unable model."""

FAULT = 1
"""A gate or a validation found a fault."""
FAILED_CONTEXTS = 4
"""Done, but some contexts or episodes failed."""
INTERRUPTED = 130
