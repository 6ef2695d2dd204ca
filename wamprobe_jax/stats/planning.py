"""Power: how many contexts it takes to detect a difference.

These plan an experiment from plain numbers, on the host. They use the t-test's power, which the
sign-flip test's approaches from a few dozen contexts on.
"""

import bisect
import math

from wamprobe_jax.stats import inputs
from wamprobe_jax.stats.inputs import Alternative

MAX_CONTEXTS = 10**12


def power(
    difference: float,
    sd: float,
    contexts: int,
    *,
    alpha: float = 0.05,
    alternative: Alternative = "two-sided",
    paired: bool = True,
    cluster_size: int = 1,
    cluster_correlation: float = 0.0,
) -> float:
    """The chance that a test at level `alpha` detects a true `difference` (b minus a).

    Args:
        sd: The standard deviation of the per-context differences, or if not `paired`, of the
            scores within a group.
        contexts: How many each model is scored on.
        cluster_size: Contexts in each cluster, such as an episode.
        cluster_correlation: The correlation between two contexts of one cluster.

    >>> round(power(0.5, 1.0, 34), 3)
    0.808
    """
    from scipy import stats

    inputs.check_probability(alpha, "alpha")
    inputs.check_choice(alternative, Alternative, "alternative")
    inputs.check_count(cluster_size, "cluster_size")
    if not (math.isfinite(difference) and 0 < sd < math.inf):
        raise ValueError(f"Need a finite difference and a positive sd, not {difference} and {sd}.")
    if not 0 <= cluster_correlation <= 1:
        raise ValueError(f"`cluster_correlation` must be from 0 to 1, not {cluster_correlation}.")
    if not contexts >= 2 * cluster_size:
        raise ValueError(f"A test needs at least {2 * cluster_size} contexts, not {contexts}.")
    groups = 1 if paired else 2
    design_effect = 1 + (cluster_size - 1) * cluster_correlation
    shift = difference / sd * math.sqrt(contexts / (groups * design_effect))
    freedom = groups * (contexts / cluster_size - 1)
    signs = {"two-sided": (1, -1), "greater": (1,), "less": (-1,)}[alternative]
    critical = stats.t.isf(alpha / len(signs), freedom)
    return float(sum(stats.nct.sf(critical, freedom, sign * shift) for sign in signs))


_power = power


def contexts_needed(
    difference: float,
    sd: float,
    *,
    power: float = 0.8,
    alpha: float = 0.05,
    alternative: Alternative = "two-sided",
    paired: bool = True,
    cluster_size: int = 1,
    cluster_correlation: float = 0.0,
) -> int:
    """The fewest contexts, in whole clusters, that reach `power`. See `power` for the arguments.

    >>> contexts_needed(0.5, 1.0), contexts_needed(0.5, 1.0, paired=False)
    (34, 64)
    """
    inputs.check_probability(power, "power")

    def enough(clusters: int) -> bool:
        return power <= _power(
            difference,
            sd,
            clusters * cluster_size,
            alpha=alpha,
            alternative=alternative,
            paired=paired,
            cluster_size=cluster_size,
            cluster_correlation=cluster_correlation,
        )

    most = 2
    while not enough(most):
        most *= 2
        if most * cluster_size > MAX_CONTEXTS:
            raise ValueError(
                f"Not even {MAX_CONTEXTS:.0e} contexts detect a difference of {difference} "
                f"with alternative={alternative!r}. Check its size and its sign."
            )
    return cluster_size * bisect.bisect_left(range(most + 1), True, lo=2, key=enough)
