"""How often the IQM's 95% interval holds the truth, in simulated tables of 4 runs by 8 tasks.

python benchmarks_perf/task_coverage.py
"""

import jax
import numpy as np
import scipy.stats

from wamprobe_jax import stats

TABLES, RUNS, TASKS = 1000, 4, 8


def coverage(method):
    rng = np.random.default_rng(0)
    samples = rng.lognormal(rng.normal(size=TASKS), 0.5, (TABLES, RUNS, TASKS))
    truth = scipy.stats.trim_mean(samples, 0.25, axis=None)

    def interval(seed, scores):
        options = {"resamples": 399, "method": method}
        return stats.stratified_bootstrap(
            jax.random.key(seed), stats.aggregate_iqm, scores, **options
        )

    intervals = jax.lax.map(lambda pair: interval(*pair), (np.arange(TABLES), samples))
    return float(np.mean((intervals.low <= truth) & (truth <= intervals.high)))


if __name__ == "__main__":
    for method in ("percentile", "t"):
        print(f"{method}: {coverage(method):.3f}")
