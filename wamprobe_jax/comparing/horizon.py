"""At which steps of the horizon two models' errors differ, by a cluster-mass test."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wamprobe_jax import stats
from wamprobe_jax.comparing import families
from wamprobe_jax.comparing.run_pairing import Pair, Scored
from wamprobe_jax.evaluation.summary.estimates import Resampling
from wamprobe_jax.evaluation.tables import step_column
from wamprobe_jax.storage.comparison_types import HorizonComparison


def _errors(scored: Scored, contexts: pa.Table, steps: Sequence[int]) -> np.ndarray:
    """The [N, H] errors in the order of `contexts`, with NaN where the run kept none."""
    table = scored.run.result.per_step
    assert table is not None
    rows = table.filter(
        (pc.field("benchmark") == scored.benchmark) & (pc.field("model") == scored.model)
    )
    order = pc.index_in(contexts["context_id"], rows["context_id"].combine_chunks())
    rows = rows.take(order)
    return np.stack([rows[step_column(step)].to_numpy() for step in steps], 1).astype(np.float32)


def _mean(errors: np.ndarray, axis: int) -> np.ndarray:
    """The mean of what is not NaN, and with no warning where all is."""
    count = np.sum(~np.isnan(errors), axis)
    return np.nansum(errors, axis, np.float64) / np.where(count, count, np.nan)


def compare_steps(
    pair: Pair,
    tables: Sequence[pa.Table],
    compared: Collection[str],
    draws: Resampling,
    notes: list[str],
) -> HorizonComparison | None:
    """The `horizon` of a pair in comparison.json, if its error is among the `compared` metrics.

    `tables` holds each run's contexts, in one order.
    """
    runs, seeds = [*pair.a, *pair.b], len(pair.a)
    curves = [scored.summary.get("curves", {}).get("error") for scored in runs]
    if not all(curve and curve["metric"] == curves[0]["metric"] for curve in curves):
        return None
    metric = curves[0]["metric"]
    steps = sorted(set.intersection(*(set(curve["steps"]) for curve in curves)))
    if metric not in compared or len(steps) < 2:
        return None
    untested = f"The steps of the horizon are not compared on {runs[0].benchmark}"
    if old := [scored.run.label for scored in runs if scored.run.result.per_step is None]:
        notes.append(f"{untested}: {old[0]} has no errors by step. Run or score it again for them.")
        return None
    if len(runs) > 2 and min(seeds, len(pair.b)) < 2:
        notes.append(f"{untested}: that needs one run on each side, or several on each.")
        return None

    errors = np.stack(
        [_errors(*run_and_table, steps) for run_and_table in zip(runs, tables, strict=True)]
    )
    errors[:, ~np.isfinite(errors).all(0)] = np.nan
    used = ~np.isnan(errors[0]).all(1)
    errors, clusters = errors[:, used], draws.clusters_at(used)
    if len(errors[0] if clusters is None else np.unique(clusters)) < 2:
        notes.append(f"{untested}: under 2 contexts or episodes have errors by step in every run.")
        return None
    means, alpha = _mean(errors, 1), families.level(draws.confidence)
    options: dict[str, Any] = {"resamples": draws.resamples, "alpha": alpha}
    with families.noting_shortage(notes, "the steps of the horizon"):
        if len(runs) == 2:
            differences = errors[1] - errors[0]
            test = stats.cluster_mass_test(draws.seed, differences, clusters=clusters, **options)
        else:  # flipping contexts would take the luck of a few seeds for a difference of methods
            sides = means[:seeds], means[seeds:]
            test = stats.two_sample_cluster_mass_test(draws.seed, *sides, **options)
    mean_a, mean_b = means[:seeds].mean(0), means[seeds:].mean(0)
    return {
        "metric": metric,
        "unit": curves[0]["unit"],
        "permuted": "training seeds" if len(runs) > 2 else "signs",
        "n": int(used.sum()),
        "steps": steps,
        "mean_a": mean_a.tolist(),
        "mean_b": mean_b.tolist(),
        "t": np.asarray(test.statistic).tolist(),
        "stretches": [
            {
                "first": steps[stretch.start],
                "last": steps[stretch.stop - 1],
                "difference": (mean_b - mean_a)[stretch.where].mean(),
                "mass": stretch.mass,
                "p": stretch.p_value,
                "significant": bool(np.float32(stretch.p_value) <= np.float32(alpha)),
            }
            for stretch in test.stretches()
        ],
    }
