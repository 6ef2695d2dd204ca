"""Metric kernels. See docs/reference/metrics.md.

Each is jitted, takes any leading batch axes, accepts NumPy arrays, and works inside a caller's
`jit` and `vmap`. Predicted comes first and truth second, and `where=` masks steps or branches.
NaN means that the data cannot pose the question, or that a prediction is not finite.
"""

from wamprobe_jax.metrics.accuracy import ade, drift, fde, step_errors
from wamprobe_jax.metrics.causal import (
    action_dependence,
    added_error,
    contrast,
    direction_cosine,
    mask_drop,
    shuffle_drop,
)
from wamprobe_jax.metrics.contact import contact_time_error, excess_motion, penetration
from wamprobe_jax.metrics.control import (
    kendall_tau,
    ndcg,
    normalized_regret,
    optimism_bias,
    outcome_accuracy,
    outcome_agreement,
    pairwise_accuracy,
    ranking,
    spearman,
    top1_regret,
)
from wamprobe_jax.metrics.decisions import decision_optimism, decision_regret
from wamprobe_jax.metrics.dependence_null import action_dependence_null
from wamprobe_jax.metrics.episodes import reward_error, termination_accuracy, termination_brier
from wamprobe_jax.metrics.kinematics import (
    action_recovery,
    command_tracking,
    discontinuity,
    limit_violation_rate,
    violation_rate,
)
from wamprobe_jax.metrics.long_horizon import long_horizon_score
from wamprobe_jax.metrics.policies import mean_maximum_rank_violation
from wamprobe_jax.metrics.proposals import chunk_continuity, executed_outcome
from wamprobe_jax.metrics.uncertainty import (
    best_of_samples,
    calibration_error,
    energy_distance,
    energy_score,
    error_of_mean,
    gaussian_nll,
    interval_coverage,
    risk_coverage,
    risk_coverage_area,
    sample_spread,
    spread_correlation,
)
from wamprobe_jax.metrics.video import (
    frechet_distance,
    moving_region_error,
    perceptual_distance,
    pooled_change,
    psnr,
    ssim,
)

__all__ = [
    "action_dependence",
    "action_dependence_null",
    "action_recovery",
    "added_error",
    "ade",
    "best_of_samples",
    "calibration_error",
    "chunk_continuity",
    "command_tracking",
    "contact_time_error",
    "contrast",
    "decision_optimism",
    "decision_regret",
    "direction_cosine",
    "discontinuity",
    "drift",
    "energy_distance",
    "energy_score",
    "error_of_mean",
    "excess_motion",
    "executed_outcome",
    "fde",
    "frechet_distance",
    "gaussian_nll",
    "interval_coverage",
    "kendall_tau",
    "limit_violation_rate",
    "long_horizon_score",
    "mask_drop",
    "mean_maximum_rank_violation",
    "moving_region_error",
    "ndcg",
    "normalized_regret",
    "optimism_bias",
    "outcome_accuracy",
    "outcome_agreement",
    "pairwise_accuracy",
    "penetration",
    "perceptual_distance",
    "pooled_change",
    "psnr",
    "ranking",
    "reward_error",
    "risk_coverage",
    "risk_coverage_area",
    "sample_spread",
    "shuffle_drop",
    "spearman",
    "spread_correlation",
    "ssim",
    "step_errors",
    "termination_accuracy",
    "termination_brier",
    "top1_regret",
    "violation_rate",
]
