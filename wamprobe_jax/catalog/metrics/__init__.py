"""Metrics by name. The evaluator, `list`, `doctor`, the report and the docs all read these."""

from wamprobe_jax.catalog.metrics import (
    auxiliary,
    causal,
    control,
    physics,
    proposals,
    settings,
    uncertainty,
)
from wamprobe_jax.core.metric import Metric
from wamprobe_jax.core.registry import Registry

ERROR_METRICS = ("ade", "feature_ade", proposals.CONSISTENCY.name)
"""The first of these that a model has gives its error curve and its pictured contexts."""
METRICS = Registry(
    "metric",
    "wamprobe_jax.metrics",
    [
        entry
        for family in (causal, settings, physics, control, proposals, uncertainty, auxiliary)
        for entry in family.ENTRIES
    ],
)


def entry_for(name: str) -> Metric:
    """The entry behind a result's name, which for a field, as in `ade_block`, is `ade_*`."""
    if name not in METRICS:
        for metric in METRICS:
            stem = metric.name.removesuffix("*")
            if metric.part == "*" and name.startswith(stem):
                field = name.removeprefix(stem)
                return metric.variant(name, metric.meaning.replace("each field", field), part=field)
    return METRICS[name]
