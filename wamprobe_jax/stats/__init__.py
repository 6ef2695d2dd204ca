"""Intervals and tests for per-context scores. See docs/concepts/statistics.md.

This package knows no world or model, and can be imported for its own sake.
"""

from wamprobe_jax.stats.aggregates import (
    aggregate_iqm,
    aggregate_mean,
    aggregate_median,
    optimality_gap,
    performance_profile,
    probability_of_improvement,
)
from wamprobe_jax.stats.cluster_mass import (
    ClusterMassResult,
    Stretch,
    cluster_mass_test,
    two_sample_cluster_mass_test,
)
from wamprobe_jax.stats.contrasts import FactorialResult, factorial, mean_of_rates
from wamprobe_jax.stats.corrections import (
    TooFewResamplesWarning,
    benjamini_hochberg,
    benjamini_yekutieli,
    holm,
)
from wamprobe_jax.stats.correlations import CorrelationResult, correlation
from wamprobe_jax.stats.effect_sizes import cliffs_delta, cohens_d, hedges_g
from wamprobe_jax.stats.family_wise import MaxTResult, max_t, paired_max_t, two_sample_max_t
from wamprobe_jax.stats.general_bootstrap import StatisticResult, bootstrap_statistic
from wamprobe_jax.stats.intervals import Interval, independent_difference
from wamprobe_jax.stats.mean_bootstrap import BootstrapResult, bootstrap
from wamprobe_jax.stats.paired import Comparison, paired_test, sign_flip_test
from wamprobe_jax.stats.permutation import PermutationResult, permutation_test
from wamprobe_jax.stats.planning import contexts_needed, power
from wamprobe_jax.stats.proportions import McNemarResult, Proportion, clopper_pearson, mcnemar
from wamprobe_jax.stats.ranks import interquartile_mean, median
from wamprobe_jax.stats.seeds import crossed_test
from wamprobe_jax.stats.sequences import ConfidenceSequence, confidence_sequence
from wamprobe_jax.stats.signed_rank import WilcoxonResult, wilcoxon
from wamprobe_jax.stats.task_bootstrap import stratified_bootstrap
from wamprobe_jax.stats.two_sample import two_sample_test, welch_permutation_test

__all__ = [
    "BootstrapResult",
    "ClusterMassResult",
    "Comparison",
    "ConfidenceSequence",
    "CorrelationResult",
    "FactorialResult",
    "Interval",
    "MaxTResult",
    "McNemarResult",
    "PermutationResult",
    "Proportion",
    "StatisticResult",
    "Stretch",
    "TooFewResamplesWarning",
    "WilcoxonResult",
    "aggregate_iqm",
    "aggregate_mean",
    "aggregate_median",
    "benjamini_hochberg",
    "benjamini_yekutieli",
    "bootstrap",
    "bootstrap_statistic",
    "cliffs_delta",
    "clopper_pearson",
    "cluster_mass_test",
    "cohens_d",
    "confidence_sequence",
    "contexts_needed",
    "correlation",
    "crossed_test",
    "factorial",
    "hedges_g",
    "holm",
    "independent_difference",
    "interquartile_mean",
    "max_t",
    "mcnemar",
    "mean_of_rates",
    "median",
    "optimality_gap",
    "paired_max_t",
    "paired_test",
    "performance_profile",
    "permutation_test",
    "power",
    "probability_of_improvement",
    "sign_flip_test",
    "stratified_bootstrap",
    "two_sample_cluster_mass_test",
    "two_sample_max_t",
    "two_sample_test",
    "welch_permutation_test",
    "wilcoxon",
]
