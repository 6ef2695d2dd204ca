"""A result's tables as plain text cells, which each format then escapes in its own way."""

import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from wamprobe_jax.reporting.content import glossary
from wamprobe_jax.reporting.content.glossary import Models, marked
from wamprobe_jax.reporting.text import change, interval, measure, number, probability, with_unit
from wamprobe_jax.runtime.result import Result

SKIPPED = "-"
LISTED_FAILURES = 5


class Table(NamedTuple):
    title: str
    header: Sequence[str]
    rows: Sequence[Sequence[str]]
    labels: int = 1
    """How many of the first columns hold words. The others hold numbers."""


def estimate(entry: Mapping[str, Any] | None, unit: str) -> str:
    """The mean and its interval. A unit that is not the heading's is named."""
    if entry is None:
        return SKIPPED
    said = f"{measure(entry['mean'], entry['unit'])} {interval(entry)}".strip()
    said = with_unit(said, "" if entry["unit"] == unit else entry["unit"])
    if "worst_case_mean" in entry:
        said += f", worst {measure(entry['worst_case_mean'], entry['unit'])}"
    return f"{said} ({entry['failed']:,} failed)" if entry.get("failed") else said


def _row(models: Models, metric: str, found: Sequence[Mapping[str, Any]]) -> list[str]:
    unit = glossary.shared_unit(glossary.entries(models, metric).values())
    return [estimate(metrics.get(metric), unit) for metrics in found]


def _names(models: Models) -> list[str]:
    return [marked(*item) for item in models.items()]


def verdicts(models: Models) -> Table:
    rows = [
        [marked(name, model), model["verdict"]["sentence"], model["verdict"]["test"]]
        for name, model in models.items()
    ]
    return Table("Verdicts", ["model", "verdict", "test"], rows, 3)


def by_model(title: str, models: Models, metrics: Sequence[str]) -> Table:
    """One row for each model, as in a paper."""
    columns = [_row(models, name, [m["metrics"] for m in models.values()]) for name in metrics]
    header = ["model", *(glossary.heading(models, name) for name in metrics)]
    return Table(title, header, list(zip(_names(models), *columns, strict=True)))


def sections(models: Models) -> dict[str, list[str]]:
    """The run's metrics under each section's title."""
    names = glossary.metric_names(models)
    found = {
        title: [name for name in names if glossary.term(name).section == section]
        for section, title in glossary.SECTION_TITLES.items()
    }
    return {title: own for title, own in found.items() if own}


def by_metric(title: str, models: Models, metrics: Sequence[str]) -> Table:
    found = [model["metrics"] for model in models.values()]
    rows = [[glossary.heading(models, name), *_row(models, name, found)] for name in metrics]
    return Table(title, ["metric", *_names(models)], rows)


def breakdowns(benchmark: Mapping[str, Any], models: Models, kind: str) -> list[Table]:
    """The leading metrics for each task, split or phase. One group alone says nothing new."""
    groups = [model.get(f"by_{kind}", {}) for model in models.values()]
    labels = list(dict.fromkeys(label for group in groups for label in group))
    if len(labels) < 2:
        return []
    names = glossary.in_order(name for group in groups for own in group.values() for name in own)
    first = glossary.task_metric(benchmark, models) if kind == "task" else None
    return [
        Table(
            f"{glossary.heading(models, name)} by {kind}",
            [kind, *_names(models)],
            [[key, *_row(models, name, [g.get(key, {}) for g in groups])] for key in labels],
        )
        for name in dict.fromkeys(filter(None, [first, *glossary.headlines(names)]))
    ]


def action_null(models: Models) -> Table:
    rows = [
        [
            marked(name, model),
            measure(null["statistic"], ""),
            measure(null["effect"], "", 1),
            probability(null["p_value"]),
            f"{null['n']:,}",
            f"{null['permutations']:,}",
        ]
        for name, model in models.items()
        if (null := model.get("action_null"))
    ]
    header = ["model", "ads", "effect (null SDs)", "p", "contexts", "permutations"]
    return Table("The null of ads", header, rows)


def seed_variation(models: Models) -> Table:
    rows = [
        [
            marked(name, model),
            glossary.heading({name: model}, metric),
            str(len(entry["seeds"]["means"])),
            *map(number, (entry["seeds"]["sd"], entry["seeds"]["sd_within_context"], entry["sd"])),
        ]
        for name, model in models.items()
        for metric in glossary.headlines(model["metrics"])
        if "seeds" in (entry := model["metrics"][metric])
    ]
    spreads = ["SD of the seeds' means", "SD within a context", "SD between contexts"]
    return Table(
        "Variation between sampling seeds", ["model", "metric", "seeds", *spreads], rows, 2
    )


def _cost(model: Mapping[str, Any]) -> Mapping[str, Any] | None:
    """None for a model that was not timed, or that raised while it was."""
    cost = model.get("efficiency")
    return cost if cost and "error" not in cost else None


def latency_by_steps(models: Models) -> Table:
    """Steady latency beside the leading metrics, where the run's models differ in their steps."""
    costs = {name: _cost(model) or {} for name, model in models.items()}
    steps = {n: c["sampling_steps"] for n, c in costs.items() if c.get("sampling_steps")}
    timed = {name: models[name] for name in steps if len(set(map(str, steps.values()))) > 1}
    shown = glossary.headlines(glossary.metric_names(timed))
    scores = by_model("", timed, [name for name in shown if name != "own_action_gain"][:3])
    rows = []
    for name, (label, *cells) in zip(timed, scores.rows, strict=True):
        cost = costs[name]
        seconds = cost["steady_seconds"] / (cost["contexts_per_call"] * cost["samples"])
        rows.append([label, str(steps[name]), number(1000 * seconds, 2), *cells])
    header = ["model", "steps", "ms per sample", *scores.header[1:]]
    return Table("Latency against sampling steps", header, rows)


def efficiency(models: Models) -> Table:
    rows = [
        [
            marked(name, model),
            cost["device"],
            number(1000 * cost["first_call_seconds"], 1),
            number(1000 * cost["steady_seconds"], 2),
            number(cost["branches_per_second"], 1),
            f"{cost['contexts_per_call']:,}",
            str(cost["sampling_steps"] or SKIPPED),
            f"{peak / 2**20:,.0f} ({cost['peak_memory_of']})"
            if (peak := cost["peak_memory_bytes"])
            else SKIPPED,
        ]
        for name, model in models.items()
        if (cost := _cost(model))
    ]
    header = ["model", "device", "first call (ms)", "steady call (ms)", "branches per s"]
    header += ["contexts per call", "sampling steps", "peak memory (MiB)"]
    return Table(glossary.SECTION_TITLES["efficiency"], header, rows, 2)


def skips(models: Models) -> Table:
    """One row for each reason and set of metrics."""
    groups: dict[tuple[str, str], list[str]] = {}
    for name, model in models.items():
        for reason in dict.fromkeys(model["skipped"].values()):
            metrics = ", ".join(key for key, why in model["skipped"].items() if why == reason)
            groups.setdefault((reason, metrics), []).append(name)
    rows = [
        [*key, "every model" if len(names) == len(models) > 1 else ", ".join(names)]
        for key, names in sorted(groups.items())
    ]
    return Table("Skipped metrics", ["reason", "metrics", "models"], rows, 3)


def failures(models: Models) -> Table:
    """The first few of each kind. summary.json lists more."""
    rows = []
    for name, model in models.items():
        own = []
        for kind in dict.fromkeys(failure["kind"] for failure in model["failures"]):
            alike = [failure for failure in model["failures"] if failure["kind"] == kind]
            own += [[name, kind, f["context_id"], f["message"]] for f in alike[:LISTED_FAILURES]]
        more = model["failure_count"] - len(own)
        rows += own + [[name, "", f"and {more:,} more", ""]] * (more > 0)
    return Table("Failures", ["model", "kind", "context", "message"], rows, 4)


def comparisons(title: str, rows: Sequence[Mapping[str, Any]], *, named: bool = True) -> Table:
    """Rows that carry `unit` and `better`. Those between runs also have means and an outcome."""
    between_runs = bool(rows) and "outcome" in rows[0]
    header = [*(["a", "b"] if named else []), "metric", *(["mean a", "mean b"] * between_runs)]
    header += ["b - a", "effect", "q", "n", *(["b is"] * between_runs)]
    cells = [
        [
            *([row["a"], row["b"]] if named else []),
            glossary.heading({"": {"metrics": {row["metric"]: row}}}, row["metric"]),
            *(measure(row[key], row["unit"]) for key in ("mean_a", "mean_b") if between_runs),
            change(row),
            measure(row["effect_size"], "", 2),
            probability(row["q"]),
            f"{row['n']:,}",
            *([row["outcome"]] if between_runs else []),
        ]
        for row in rows
    ]
    return Table(title, header, cells, 3 if named else 1)


def own_comparisons(result: Result, benchmark: str) -> list[dict[str, Any]]:
    """A run's comparisons on one benchmark, each with its metric's unit and direction."""
    models = result.summary["results"][benchmark]
    return [
        row | {key: models[row["a"]]["metrics"][row["metric"]][key] for key in ("unit", "better")}
        for row in result.comparisons["comparisons"]
        if row["benchmark"] == benchmark
    ]


def changed_most(row: Mapping[str, Any]) -> Table:
    cells = [
        [own["context_id"], *(number(own[key]) for key in ("a", "b", "difference"))]
        for own in row["changed_most"]
    ]
    return Table(f"Largest changes in {row['metric']}", ["context", "a", "b", "b - a"], cells)


def tasks(benchmark: Mapping[str, Any]) -> Table:
    def criterion(success: Mapping[str, Any] | None) -> list[str]:
        if not success:
            return ["none", ""]
        held = f", for {success['steps']} steps" if success["steps"] > 1 else ""
        return [success["name"], f"{success['condition']} (when: {success['when']}{held})"]

    rows = [
        [name, *criterion(task["success"]), task["reward"] or "none"]
        for name, task in benchmark["tasks"].items()
    ]
    return Table("Tasks", ["task", "success criterion", "condition", "reward"], rows, 4)


def facts(title: str, values: Mapping[str, Any]) -> Table:
    """The values that were recorded, by name."""

    def said(value: Any) -> str:
        if isinstance(value, dict) and not any(isinstance(v, dict | list) for v in value.values()):
            return ", ".join(f"{key} {said(own)}" for key, own in value.items())
        if isinstance(value, list) and all(isinstance(item, str) for item in value):
            return ", ".join(value)
        return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)

    rows = [
        [k.replace("_", " "), said(v)] for k, v in values.items() if v not in (None, "", [], {})
    ]
    return Table(title, ["name", "value"], rows, 2)


def provenance(result: Result) -> Iterator[Table]:
    nested = ("schema_version", "status", "models", "files", "benchmarks", "seed")
    yield facts("Run", {key: value for key, value in result.metadata.items() if key not in nested})
    yield facts("Settings", result.summary["settings"])


def suite_facts(benchmark: Mapping[str, Any]) -> Table:
    keys = ("identity", "splits", "resampled_by", "weighted_by", "recipe")
    return facts("Suite", {key: benchmark.get(key) for key in keys})


def model_facts(result: Result, benchmark: str, name: str) -> Table:
    model = result.summary["results"][benchmark][name]
    keys = ("future", "privileged", "samples", "states_from", "scores_from")
    record = result.metadata.get("models", {}).get(benchmark, {}).get(name, {})
    return facts(name, {key: model.get(key) for key in keys} | record)
