"""The corrections for multiple comparisons that `compare` and `stats` offer.

They are named here, so that the command can list them without importing JAX.
"""

from typing import Literal

Correction = Literal["benjamini-hochberg", "benjamini-yekutieli", "holm", "max-t"]
DEFAULT: Correction = "benjamini-hochberg"
