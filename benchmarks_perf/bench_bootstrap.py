"""The bootstrap of one column beside foostrap and rapidstats, and of runs by tasks beside rliable.

    python benchmarks_perf/bench_bootstrap.py [--rounds N]

Exits with 1 if a target is missed. The sides draw different random numbers, so their answers must
agree within Monte Carlo error.
"""

import argparse
import sys

import numpy as np
import rapidstats
from foostrap import foostrap
from rliable import library, metrics
from timing import Ratio, hardware_line, print_ratios, time_once, time_rounds

from wamprobe_jax import stats

RUNS, TASKS, TASK_RESAMPLES = 10, 26, 50_000


def tolerance(resamples, error):
    """Five standard errors of the difference of two 2.5% quantiles of normal replicates."""
    return 5 * np.sqrt(2) * 2.67 * error / np.sqrt(resamples)


def one_column(rows, resamples, rounds):
    wide = np.random.default_rng(0).normal(size=rows)
    narrow = wide.astype(np.float32)

    def with_foostrap(values):
        return foostrap(values, boot_samples=resamples, ci_method="percentile", random_state=0).ci

    # Each peer has both cores, and foostrap has whichever type it is faster with.
    times = time_rounds(
        {
            "ours": lambda: stats.bootstrap(0, narrow, resamples=resamples, method="percentile")[
                1:3
            ],
            "float32": lambda: with_foostrap(narrow),
            "float64": lambda: with_foostrap(wide),
            "rapidstats": lambda: rapidstats.Bootstrap(resamples, seed=0).mean(wide)[::2],
        },
        rounds=rounds,
    )
    ours = times.pop("ours")
    for theirs in times.values():
        np.testing.assert_allclose(
            theirs.result, ours.result, atol=tolerance(resamples, rows**-0.5)
        )
    peers = {
        "foostrap": min(times["float32"].seconds, times["float64"].seconds),
        "rapidstats": times["rapidstats"].seconds,
    }
    work = f"Percentile bootstrap of {rows:,} values, {resamples:,} resamples"
    return [Ratio(work, name, ours.seconds, seconds, 4) for name, seconds in peers.items()]


def with_rliable(statistic, scores, resamples):
    """Its estimate and ends."""
    np.random.seed(0)  # noqa: NPY002, since rliable draws from NumPy's global generator
    estimates, ends = library.get_interval_estimates(
        {"": scores}, lambda *samples: np.atleast_1d(statistic(*samples)), reps=resamples
    )
    return np.vstack([estimates[""], ends[""]]).squeeze()


def runs_by_tasks(rounds):
    rng = np.random.default_rng(0)
    x, y = rng.lognormal(rng.normal(-0.5, 1, TASKS), 0.5, (2, RUNS, TASKS))
    thresholds = np.linspace(0, 4, 81)
    jobs = {
        "interquartile mean": (stats.aggregate_iqm, metrics.aggregate_iqm, x, (), TASK_RESAMPLES),
        "performance profile": (
            stats.performance_profile,
            lambda scores: library.score_distributions(scores, thresholds),
            x,
            (thresholds,),
            2000,
        ),
        "probability of improvement": (
            stats.probability_of_improvement,
            metrics.probability_of_improvement,
            (x, y),
            (),
            200,
        ),
    }

    def ratio(name, statistic, their_statistic, scores, args, resamples):
        tables = scores if isinstance(scores, tuple) else (scores,)

        def call():
            return stats.stratified_bootstrap(0, statistic, *tables, args=args, resamples=resamples)

        ours = time_rounds({name: call}, rounds=rounds)[name]
        # It compiles nothing, and takes seconds, so it is timed once.
        seconds, theirs = time_once(lambda: with_rliable(their_statistic, scores, resamples))
        np.testing.assert_allclose(ours.result.estimate, theirs[0], atol=1e-6)
        # The ends of a profile move in steps of one run.
        step = 1.001 / x.size if args else 0
        allowed = step + tolerance(resamples, np.asarray(ours.result.standard_error))
        assert (np.abs(np.array(ours.result[1:3]) - theirs[1:]) <= allowed).all()
        work = f"Stratified {name}, {RUNS} runs by {TASKS} tasks, {resamples:,} resamples"
        target = 50 if resamples == TASK_RESAMPLES else None
        return Ratio(work, "rliable", ours.seconds, seconds, target)

    return [ratio(name, *job) for name, job in jobs.items()]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=9)
    rounds = parser.parse_args().rounds
    print(hardware_line(("jax", "foostrap", "numba", "rapidstats", "rliable")), end="\n\n")
    ratios = one_column(5000, 2000, rounds) + one_column(10**6, 500, -(-rounds // 3))
    return 0 if print_ratios(ratios + runs_by_tasks(rounds)) else 1


if __name__ == "__main__":
    sys.exit(main())
