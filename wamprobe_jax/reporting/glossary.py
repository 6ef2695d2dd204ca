"""What the registry says of the metrics in a result, which another installation may have made."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from wamprobe_jax.catalog.metrics import METRICS, entry_for
from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.metric import SECTIONS, Card

Models = Mapping[str, Mapping[str, Any]]
"""`summary["results"][BENCHMARK]`"""

SECTION_TITLES: dict[str, str] = {**SECTIONS, "other": "Other metrics"}  # type: ignore[dict-item]
DIRECTIONS = {"higher": "higher is better", "lower": "lower is better", None: "not ranked"}
ARROWS = {"higher": "↑", "lower": "↓", None: ""}
# Of each group, the first that a run has.
_HEADLINES = (
    ("ade", "feature_ade"),
    ("ads",),
    ("cda",),
    ("cda_objects", "shuffle_drop", "cross_shuffle_drop"),
    ("spearman", "goal_spearman"),
    ("normalized_regret",),
)


class Term(NamedTuple):
    name: str
    meaning: str
    section: str
    card: Card | None
    range: tuple[float | None, float | None]


def term(name: str) -> Term:
    try:
        metric = entry_for(name)
    except InputError:
        return Term(name, "This metric is not installed here.", "other", None, (None, None))
    return Term(name, metric.meaning, metric.card.section, metric.card, metric.range)


def in_order(names: Iterable[str]) -> list[str]:
    """Each name once, in the registry's order."""
    places = {metric.name: place for place, metric in enumerate(METRICS)}

    def place(name: str) -> int:
        family = f"{name.partition('_')[0]}_*"
        return places.get(name, places.get(family, len(places)))

    return sorted(dict.fromkeys(names), key=place)


def metric_names(models: Models) -> list[str]:
    return in_order(name for model in models.values() for name in model["metrics"])


def headlines(names: Iterable[str]) -> list[str]:
    """The few metrics to read first, or all of them where there are only a few.

    >>> headlines(["cda", "cda_small", "ade", "fde", "ndcg", "spearman", "psnr"])
    ['ade', 'cda', 'spearman']
    """
    names = list(dict.fromkeys(names))
    found = (next((name for name in group if name in names), None) for group in _HEADLINES)
    usual = [name for name in found if name]
    if len(names) <= len(_HEADLINES):
        return list(dict.fromkeys([*usual, *names]))
    return usual or names[: len(_HEADLINES)]


def direction(name: str, entry: Mapping[str, Any]) -> str | None:
    """Which way is better, or None for a metric that ranks nothing."""
    return None if term(name).section == "auxiliary" else entry.get("better")


def task_metric(benchmark: Mapping[str, Any], models: Models) -> str | None:
    """The metric to show for each task. A scenario probe's score is `outcome_accuracy`."""
    names = metric_names(models)
    if len(benchmark["tasks"]) < 2 or not names:
        return None
    return next((name for name in ("outcome_accuracy", "cda") if name in names), names[0])
