"""What the registry says of the metrics in a result, which another installation may have made."""

import functools
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

from wamprobe_jax.catalog.metrics import METRICS, entry_for
from wamprobe_jax.comparing.run_pairing import is_baseline as is_baseline
from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.metric import SECTIONS, Card
from wamprobe_jax.core.suite import NOISY
from wamprobe_jax.reporting.text import Prose, counted

Json = Mapping[str, Any]
"""An object of a stored result."""
Models = Mapping[str, Json]
"""`summary["results"][BENCHMARK]`"""

GROUPS = ("task", "split", "phase")
SECTION_TITLES = {str(key): title for key, title in SECTIONS.items()} | {"other": "Other metrics"}
PRIVILEGED = "* Privileged: a baseline that reads the true futures, which no real model can."
WORST_CASE = (
    "Means leave failed contexts out. The worst case counts them at the metric's worst value, "
    "and is the figure to rank by."
)
PARTIAL = "Partial result: the run stopped early. Run the same command again to finish it."
DIRECTIONS = {"higher": "higher is better", "lower": "lower is better", None: "not ranked"}
ARROWS = {"higher": "↑", "lower": "↓", None: ""}
ARROW_KEY = "↑ marks a metric for which higher is better, and ↓ one for which lower is."
# Of each group, the first that a run has.
_HEADLINES = (
    ("decision_regret",),
    ("decision_optimism",),
    ("ade", "feature_ade"),
    ("ads",),
    ("cda",),
    ("cda_states",),
    ("spearman", "goal_spearman"),
    ("action_cost_spearman",),
    ("cda_objects", "shuffle_drop", "cross_shuffle_drop"),
    ("normalized_regret",),
    ("reward_error",),
    ("termination_brier",),
    ("termination_accuracy",),
    ("own_action_consistency",),
    ("own_action_gain",),
    ("action_error",),
    ("executed_regret", "executed_return"),
    ("chunk_continuity",),
)
_FEW = 6
_BY_TASK = ("outcome_accuracy", "cda", "executed_regret")


class Term(NamedTuple):
    """What a report needs to know of a metric."""

    meaning: str
    section: str
    card: Card | None
    range: tuple[float | None, float | None]
    part: str | None = None


@functools.cache
def term(name: str) -> Term:
    """The registry's entry for a metric, or a stand-in if it is not installed."""
    try:
        metric = entry_for(name)
    except InputError:
        return Term("This metric is not installed here.", "other", None, (None, None))
    return Term(Prose(metric.meaning), metric.card.section, metric.card, metric.range, metric.part)


def in_order(names: Iterable[str]) -> list[str]:
    """Each name once, in the registry's order."""
    places = {metric.name: place for place, metric in enumerate(METRICS)}

    def place(name: str) -> int:
        family = f"{name.partition('_')[0]}_*"
        return places.get(name, places.get(family, len(places)))

    return sorted(dict.fromkeys(names), key=place)


def metric_names(models: Models) -> list[str]:
    """Every metric that any of the models has, in the registry's order."""
    return in_order(name for model in models.values() for name in model["metrics"])


def headlines(names: Iterable[str]) -> list[str]:
    """The few metrics to read first, or all of them where there are only a few.

    >>> headlines(["cda", "cda_small", "ade", "fde", "ndcg", "spearman", "psnr"])
    ['ade', 'cda', 'spearman']
    """
    names = list(dict.fromkeys(names))
    firsts = (next((name for name in group if name in names), None) for group in _HEADLINES)
    usual = [name for name in firsts if name]
    if len(names) <= _FEW:
        ranked = (name for name in names if term(name).section != "auxiliary")
        return list(dict.fromkeys([*usual, *ranked])) or names
    return usual or names[:_FEW]


def leading(benchmark: Json, models: Models) -> list[str]:
    """A run's `headlines`. In a noisy world `ade` favours blur, so a proper score is first."""
    names = metric_names(models)
    is_led = NOISY in benchmark.get("notes", ()) and "calibration_energy" in names
    return list(dict.fromkeys([*(["calibration_energy"] if is_led else []), *headlines(names)]))


def failed_tests(model: Json) -> list[str]:
    """The names of the tests that a model's verdict failed."""
    return [
        test["name"] for test in model["verdict"].get("tests", ()) if test["status"] == "failed"
    ]


def direction(name: str, entry: Json) -> str | None:
    """Which way is better, or None for a metric that ranks nothing."""
    return None if term(name).section == "auxiliary" else entry.get("better")


def task_metric(benchmark: Json, models: Models) -> str | None:
    """The metric to show for each task. A scenario probe's score is `outcome_accuracy`."""
    names = metric_names(models)
    if len(benchmark["tasks"]) < 2 or not names:
        return None
    return next((name for name in _BY_TASK if name in names), names[0])


def task_scores(benchmark: Json, models: Models) -> dict[str, tuple[str, Models]]:
    """Each task's metric and models. Where `task_metric` is undefined, another stands in."""
    usual = task_metric(benchmark, models)
    by_task: dict[str, tuple[str, Models]] = {}
    for task in benchmark["tasks"] if usual else ():
        on_task = {name: {**m, "metrics": m["by_task"].get(task, {})} for name, m in models.items()}
        choices = (usual, "outcome_agreement", "ade")
        defined = (m for m in choices if m and any(e["n"] for e in entries(on_task, m).values()))
        by_task[task] = next(defined, str(usual)), on_task
    return by_task


def users_first(models: Models) -> Models:
    """The models, with the user's before the baselines."""
    return dict(sorted(models.items(), key=lambda item: is_baseline(*item)))


def marked(name: str, model: Json) -> str:
    """A model's name, with a star if it is privileged."""
    return f"{name}*" if model["privileged"] else name


def entries(models: Models, metric: str) -> dict[str, Json]:
    """The estimate of each model that has this metric."""
    return {name: m["metrics"][metric] for name, m in models.items() if metric in m["metrics"]}


def shared_unit(estimates: Iterable[Json]) -> str:
    """The entries' unit, or nothing where they differ, and each must then name its own."""
    units = {entry["unit"] for entry in estimates}
    return units.pop() if len(units) == 1 else ""


def heading(metric: str, estimates: Collection[Json]) -> str:
    """A metric's name, with the unit and direction of its estimates, as in `ade (m) ↓`."""
    unit = shared_unit(estimates)
    name = metric if unit in ("", metric) else f"{metric} ({unit})"
    return f"{name} {ARROWS[direction(metric, next(iter(estimates)))]}".rstrip()


def size(benchmark: Json) -> str:
    """A suite's numbers of contexts, branches and steps, in words."""
    steps = counted(benchmark["horizon"], "step")
    branches = "1 branch" if benchmark["branches"] == 1 else f"{benchmark['branches']:,} branches"
    return f"{counted(benchmark['contexts'], 'context')}, {branches} of {steps}"


def has_arm(benchmark: Json) -> bool:
    """Whether any task has a robot arm. Results that do not record it are taken to have one."""
    return any(task.get("has_arm", True) for task in benchmark["tasks"].values())


def criteria(tasks: Json) -> str:
    """The names of the tasks' success criteria."""
    return ", ".join(
        dict.fromkeys(t["success"]["name"] for t in tasks.values() if t.get("success"))
    )


def basis(benchmark: Json) -> str:
    """What counts as success, and how an average over tasks is weighted.

    >>> basis({"tasks": {"a": {"success": {"name": "near"}}, "b": {"success": None}}})
    'Success: near. Averages over the 2 tasks weight contexts, not tasks.'
    """
    tasks, names = benchmark["tasks"], criteria(benchmark["tasks"])
    weighted = f"Averages over the {len(tasks)} tasks weight contexts, not tasks."
    sentences = names and f"Success: {names}.", weighted if len(tasks) > 1 else ""
    return " ".join(filter(None, sentences))


def level(settings: Json) -> str:
    """The confidence level as a percentage."""
    return f"{settings['confidence'] * 100:g}%"


def cautions(summary: Json) -> list[str]:
    """The footnotes that this run's numbers need."""
    everyone = [model for models in summary["results"].values() for model in models.values()]
    needed = {
        PRIVILEGED: any(model["privileged"] for model in everyone),
        WORST_CASE: any("worst_case_mean" in e for m in everyone for e in m["metrics"].values()),
    }
    return [note for note, is_needed in needed.items() if is_needed]
