"""The tables of a run, and those that other kinds of result share with it."""

import json
from collections.abc import Sequence
from typing import Any

from wamprobe_jax.catalog.metrics import METRICS
from wamprobe_jax.reporting import glossary
from wamprobe_jax.reporting.charts.drawing import difference_mark
from wamprobe_jax.reporting.document import Cell, Estimate, Section, Table
from wamprobe_jax.reporting.glossary import Json, Models, marked
from wamprobe_jax.reporting.text import SKIPPED, Prose, interval, measure, number, probability
from wamprobe_jax.runtime.result import Result, verdict_sentence

LISTED_FAILURES = 5


def estimate(entry: Json | None, unit: str, *, brief: bool = False) -> Cell:
    """The mean and its interval. A unit that is not the heading's `unit` is named.

    `brief` gives a share or a correlation two decimals, and not three.
    """
    if entry is None:
        return SKIPPED
    if "withheld" in entry:
        return "withheld"
    entry_unit, decimals = entry["unit"], 2 if brief and not entry["unit"] else 3
    return Estimate(
        measure(entry["mean"], entry_unit, decimals),
        interval(entry, decimals),
        "" if entry_unit == unit else entry_unit,
        measure(entry["worst_case_mean"], entry_unit, decimals)
        if "worst_case_mean" in entry
        else "",
        entry.get("failed", 0),
    )


def difference(row: Json) -> Estimate:
    """A difference and its interval. However small, it keeps the digits that show its sign.

    >>> print(difference({"difference": -0.0002, "ci": [-0.0003, -0.0001]}))
    -2.0e-4 [-3.0e-4, -1.0e-4]
    """
    ends = "" if None in row["ci"] else "[{}, {}]".format(*map(number, row["ci"]))
    return Estimate(number(row["difference"]), ends)


def _cells(
    models: Models, metric: str, groups: Sequence[Json] = (), *, brief: bool = False
) -> list[Cell]:
    """A metric's estimate for each model: overall, or in its entry of `groups`."""
    unit = glossary.shared_unit(glossary.entries(models, metric).values())
    groups = groups or [model["metrics"] for model in models.values()]
    return [estimate(metrics.get(metric), unit, brief=brief) for metrics in groups]


def _heading(models: Models, metric: str) -> str:
    return glossary.heading(metric, glossary.entries(models, metric).values())


def _names(models: Models) -> list[str]:
    return [marked(*item) for item in models.items()]


def verdicts(models: Models) -> Table:
    rows = [
        [marked(name, model), verdict_sentence(model), model["verdict"]["test"]]
        for name, model in models.items()
    ]
    return Table("Verdicts", ["model", "verdict", "test"], rows, 3)


def by_model(title: str, models: Models, metrics: Sequence[str], *, brief: bool = False) -> Table:
    """One row for each model, as in a paper."""
    columns = [_cells(models, name, brief=brief) for name in metrics]
    header = ["model", *(_heading(models, name) for name in metrics)]
    return Table(title, header, list(zip(_names(models), *columns, strict=True)))


def sections(models: Models) -> dict[str, list[str]]:
    """The run's metrics under each section's title."""
    names = glossary.metric_names(models)
    by_title = {
        title: [name for name in names if glossary.term(name).section == section]
        for section, title in glossary.SECTION_TITLES.items()
    }
    return {title: metrics for title, metrics in by_title.items() if metrics}


def by_metric(title: str, models: Models, metrics: Sequence[str]) -> Table:
    """One row for each metric, and one column for each model."""
    rows = [[_heading(models, name), *_cells(models, name)] for name in metrics]
    return Table(title, ["metric", *_names(models)], rows)


def task_scores(benchmark: Json, models: Models, metric: str, *, brief: bool = False) -> Table:
    """`glossary.task_metric` on each task. A row that shows another metric names it."""
    scores = glossary.task_scores(benchmark, models)
    scored = {
        n: m
        for n, m in models.items()
        if any(n in glossary.entries(on, shown) for shown, on in scores.values())
    }
    rows = [
        [
            task if shown == metric else f"{task}: {_heading(models, shown)}",
            *_cells({name: on_task[name] for name in scored}, shown, brief=brief),
        ]
        for task, (shown, on_task) in scores.items()
    ]
    title, meaning = f"{_heading(models, metric)} by task", glossary.term(metric).meaning
    return Table(title, ["task", *_names(scored)], rows, note=meaning)


def breakdowns(benchmark: Json, models: Models, kind: str) -> list[Table]:
    """The leading metrics for each task, split or phase. One group alone says nothing new."""
    groups = [model.get(f"by_{kind}", {}) for model in models.values()]
    labels = list(dict.fromkeys(label for group in groups for label in group))
    if len(labels) < 2:
        return []
    names = glossary.in_order(
        name for group in groups for metrics in group.values() for name in metrics
    )
    first = glossary.task_metric(benchmark, models) if kind == "task" else None
    return [
        Table(
            f"{_heading(models, name)} by {kind}",
            [kind, *_names(models)],
            [[key, *_cells(models, name, [g.get(key, {}) for g in groups])] for key in labels],
        )
        for name in dict.fromkeys(filter(None, [first, *glossary.headlines(names)]))
    ]


def action_null(models: Models) -> Table:
    """Each model's permutation test of `ads`."""
    rows = [
        {
            "model": marked(name, model),
            "ads": measure(null["statistic"], ""),
            "effect (null SDs)": measure(null["effect"], "", 1),
            "p": probability(null["p_value"]),
            "contexts": f"{null['n']:,}",
            "permutations": f"{null['permutations']:,}",
        }
        for name, model in models.items()
        if (null := model.get("action_null"))
    ]
    note = Prose(
        "Actions are permuted within each context, and the mean `ads` is tested, one-sided. A "
        "small p says that the future depends on the action, not that it is right."
    )
    return Table.of("The null of ads", rows, note=note)


def seed_variation(models: Models) -> Table:
    """How a stochastic model's headline metrics vary between its samples."""
    rows = [
        [
            marked(name, model),
            glossary.heading(metric, [entry]),
            str(len(entry["seeds"]["means"])),
            *map(number, (entry["seeds"]["sd"], entry["seeds"]["sd_within_context"], entry["sd"])),
        ]
        for name, model in models.items()
        for metric in glossary.headlines(model["metrics"])
        if "seeds" in (entry := model["metrics"][metric])
    ]
    spreads = ["SD of the seeds' means", "SD within a context", "SD between contexts"]
    header = ["model", "metric", "seeds", *spreads]
    note = (
        "These are a stochastic model's samples, not training seeds. Intervals resample contexts."
    )
    return Table("Variation between sampling seeds", header, rows, 2, note)


def _cost(model: Json) -> Json | None:
    """A model's timings, or None if it was not timed, or raised while it was."""
    cost = model.get("efficiency")
    return cost if cost and "error" not in cost else None


def latency_by_steps(models: Models, metrics: int = 3) -> Table:
    """Steady latency beside the leading metrics, where the run's models differ in their steps."""
    costs = {name: _cost(model) or {} for name, model in models.items()}
    steps = {n: c["sampling_steps"] for n, c in costs.items() if c.get("sampling_steps")}
    timed = {name: models[name] for name in steps if len(set(map(str, steps.values()))) > 1}
    shown = glossary.headlines(glossary.metric_names(timed))
    scores = by_model("", timed, [name for name in shown if name != "own_action_gain"][:metrics])
    rows = []
    for name, (label, *cells) in zip(timed, scores.rows, strict=True):
        cost = costs[name]
        seconds = cost["steady_seconds"] / (cost["contexts_per_call"] * cost["samples"])
        rows.append([label, str(steps[name]), number(1000 * seconds, 2), *cells])
    header = ["model", "steps", "ms per sample", *scores.header[1:]]
    note = "The steady time of a call, divided by its contexts and samples."
    return Table("Latency against sampling steps", header, rows, note=note)


def efficiency(models: Models) -> Table:
    """Each timed model's latency, throughput and memory."""
    rows = [
        {
            "model": marked(name, model),
            "device": cost["device"],
            "first call (ms)": number(1000 * cost["first_call_seconds"], 1),
            "steady call (ms)": number(1000 * cost["steady_seconds"], 2),
            "branches per s": number(cost["branches_per_second"], 1),
            "contexts per call": f"{cost['contexts_per_call']:,}",
            "sampling steps": str(cost["sampling_steps"] or SKIPPED),
            "peak memory (MiB)": f"{peak / 2**20:,.0f} ({cost['peak_memory_of']})"
            if (peak := cost["peak_memory_bytes"])
            else SKIPPED,
        }
        for name, model in models.items()
        if (cost := _cost(model))
    ]
    note = Prose(METRICS["efficiency"].card.fooled_by)
    return Table.of(glossary.SECTION_TITLES["efficiency"], rows, 2, note)


def _needs_roles(metric: str, reason: str) -> bool:
    """Whether a metric was skipped for want of an arm, objects or the like."""
    is_about_layout = reason.startswith(
        ("the layout ", "the task declares ", "the task has no gra")
    )
    return is_about_layout or glossary.term(metric).part == "robot"


def skips(benchmark: Json, models: Models) -> Table:
    """One row for each reason and set of metrics. With no arm, those that need one are counted."""
    groups: dict[tuple[str, str], list[str]] = {}
    foreign: set[str] = set()
    for name, model in models.items():
        if not glossary.has_arm(benchmark):
            foreign |= {key for key, why in model["skipped"].items() if _needs_roles(key, why)}
        skipped = {key: why for key, why in model["skipped"].items() if key not in foreign}
        for reason in dict.fromkeys(skipped.values()):
            metrics = ", ".join(key for key, why in skipped.items() if why == reason)
            groups.setdefault((reason, metrics), []).append(name)
    rows = [
        [*key, "every model" if len(names) == len(models) > 1 else ", ".join(names)]
        for key, names in sorted(groups.items())
    ]
    if foreign:
        reason = "they need fields with roles, such as objects, or declared kinematics or contacts"
        rows.append([reason, f"{len(foreign):,} more, which doctor lists", "every model"])
    return Table("Skipped metrics", ["reason", "metrics", "models"], rows, 3)


def failures(models: Models) -> Table:
    """The first few failures of each kind. summary.json lists more."""
    rows = []
    for name, model in models.items():
        listed = []
        for kind in dict.fromkeys(failure["kind"] for failure in model["failures"]):
            alike = [failure for failure in model["failures"] if failure["kind"] == kind]
            listed += [[name, kind, f["context_id"], f["message"]] for f in alike[:LISTED_FAILURES]]
        if (more := model["failure_count"] - len(listed)) > 0:
            listed.append([name, "", f"and {more:,} more", ""])
        rows += listed
    return Table("Failures", ["model", "kind", "context", "message"], rows, 4)


def comparisons(title: str, rows: Sequence[Json], *, named: bool = True) -> Table:
    """A table of differences, from rows that carry `unit` and `better`.

    Rows that compare runs also have means and an outcome. `named` adds the models' names.
    """

    def cells(row: Json) -> dict[str, Cell]:
        by_title: dict[str, Cell] = {side: row[side] for side in "ab" if named}
        by_title["metric"] = glossary.heading(row["metric"], [row])
        if "outcome" in row:
            by_title |= {f"mean {side}": measure(row[f"mean_{side}"], row["unit"]) for side in "ab"}
        by_title |= {"b - a": difference(row), "effect": measure(row["effect_size"], "", 2)}
        by_title |= {"q": probability(row["q"]), "n": f"{row['n']:,}"}
        return by_title | {"b is": row["outcome"]} if "outcome" in row else by_title

    shown, marks = list(map(cells, rows)), list(map(difference_mark, rows))
    table = Table.of(title, shown, 3 if named else 1)
    return table._replace(marks=marks, optional=[("mean a", "mean b")])


def run_comparisons(result: Result, benchmark: str, *, exploratory: bool) -> list[Json]:
    """A run's comparisons on one benchmark, each with its metric's unit and direction."""
    models = result.summary["results"][benchmark]
    return [
        row | {key: models[row["a"]]["metrics"][row["metric"]][key] for key in ("unit", "better")}
        for row in result.comparisons["comparisons"]
        if row["benchmark"] == benchmark and row["exploratory"] == exploratory
    ]


def primary_comparisons(result: Result, benchmark: str) -> Table:
    return comparisons("Primary comparisons", run_comparisons(result, benchmark, exploratory=False))


def tasks(benchmark: Json) -> Table:
    """Each task's success criterion and reward."""

    def criterion(success: Json | None) -> list[str]:
        if not success:
            return ["none", ""]
        held = f", for {success['steps']} steps" if success["steps"] > 1 else ""
        return [success["name"], f"{success['condition']} (when: {success['when']}{held})"]

    def row(task: Json) -> list[str]:
        builtin = dict.fromkeys(task.get("own", ()), "the benchmark's own")
        success = [builtin["success"], ""] if "success" in builtin else criterion(task["success"])
        return [*success, builtin.get("reward") or task["reward"] or "none"]

    rows = [[name, *row(task)] for name, task in benchmark["tasks"].items()]
    return Table("Tasks", ["task", "success criterion", "condition", "reward"], rows, 4)


def facts(title: str, values: Json) -> Table:
    """The values that were recorded, by name."""

    def as_text(value: Any) -> str:
        if isinstance(value, dict) and not any(isinstance(v, dict | list) for v in value.values()):
            return ", ".join(f"{key} {as_text(item)}" for key, item in value.items())
        if isinstance(value, list) and all(isinstance(item, str) for item in value):
            return ", ".join(value)
        return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)

    rows = [
        [k.replace("_", " "), as_text(v)] for k, v in values.items() if v not in (None, "", [], {})
    ]
    return Table(title, ["name", "value"], rows, 2)


def provenance(result: Result) -> Section:
    """The section on how a run was made."""
    nested = ("schema_version", "status", "models", "files", "benchmarks", "seed")
    run = facts("Run", {key: value for key, value in result.metadata.items() if key not in nested})
    return Section("Provenance", [run, facts("Settings", result.summary["settings"])])


def suite_facts(benchmark: Json) -> Table:
    keys = ("identity", "splits", "resampled_by", "weighted_by", "recipe")
    return facts("Suite", {key: benchmark.get(key) for key in keys})


def model_facts(result: Result, benchmark: str, name: str) -> Table:
    model = result.summary["results"][benchmark][name]
    keys = ("future", "privileged", "samples", "states_from", "scores_from")
    record = result.metadata.get("models", {}).get(benchmark, {}).get(name, {})
    return facts(name, {key: model.get(key) for key in keys} | record)
