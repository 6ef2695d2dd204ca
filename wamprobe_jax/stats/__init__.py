"""Intervals and tests for per-context scores. See docs/statistics.md.

This package knows no world or model, and can be imported for its own sake.
"""

from wamprobe_jax.stats.mean_bootstrap import BootstrapResult, bootstrap
from wamprobe_jax.stats.p_values import benjamini_hochberg
from wamprobe_jax.stats.paired import Comparison, paired_test, sign_flip_test
from wamprobe_jax.stats.proportions import McNemarResult, Proportion, clopper_pearson, mcnemar

__all__ = [
    "BootstrapResult",
    "Comparison",
    "McNemarResult",
    "Proportion",
    "benjamini_hochberg",
    "bootstrap",
    "clopper_pearson",
    "mcnemar",
    "paired_test",
    "sign_flip_test",
]
