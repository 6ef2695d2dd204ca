"""What differs when the compared runs are closed-loop, and each row is an episode."""

import fnmatch
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from wamprobe_jax import stats
from wamprobe_jax.catalog.metrics import entry_for
from wamprobe_jax.core.metric import Metric

# The gains over references would repeat `return`, since those play alike in both runs.
_USUAL = ("success", "return", "exploitability")


def _entry(name: str, **facts: Any) -> Metric:
    """A `Metric` for a column of episodes.

    Only a name, unit, range and direction count here, so any entry serves as the mould.
    """
    return entry_for("ade").variant(name, "", **facts)


SUCCESS = _entry("success", unit="", better="higher", range=(0.0, 1.0))


def choose_metrics(
    stored: Sequence[Mapping[str, Any]], patterns: Sequence[str]
) -> tuple[list[Metric], list[str]]:
    """The metrics to compare, and those of the first run that another lacks.

    `stored` holds each run's `metrics`.
    """
    chosen, lost = [], []
    for name, entry in stored[0].items():
        if not any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns or _USUAL):
            continue
        if any(name not in metrics for metrics in stored):
            lost.append(name)
        elif name == SUCCESS.name:
            chosen.append(SUCCESS)
        else:
            facts = {"unit": entry["unit"], "better": entry["better"], "range": (None, None)}
            chosen.append(_entry(name, **facts))
    return chosen, lost


def exact_test(a: np.ndarray, b: np.ndarray, confidence: float) -> tuple[list[float], float]:
    """McNemar's interval and p for [N] successes.

    Unlike a bootstrap, it has an interval when all agree.
    """
    test = stats.mcnemar(a, b, confidence=confidence)
    return [float(test.low), float(test.high)], float(test.p_value)
