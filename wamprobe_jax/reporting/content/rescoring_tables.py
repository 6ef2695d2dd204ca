"""The tables of a rescoring. Each takes one benchmark's entry in rescore.json."""

from collections.abc import Iterator, Mapping

from wamprobe_jax.reporting.document import Cell, Estimate, Table
from wamprobe_jax.reporting.text import MISSING, probability
from wamprobe_jax.rescoring.episode_table import NEVER_TOGETHER
from wamprobe_jax.rescoring.factors import TESTED_REVERSALS
from wamprobe_jax.storage.rescore_types import (
    CriterionResult,
    Effect,
    Factorial,
    Proportion,
    Ranking,
    RescoredBenchmark,
)
from wamprobe_jax.storage.summary_types import Interval

_LONGEST_CLAUSE, _LONGEST_CONDITION = 90, 300
_WHEN = {"end": "at the end", "any": "at any step", "held": "for {steps} steps in a row"}


def percent(share: float | None) -> str:
    """A share as a percentage. Only none and all are shown as 0% and 100%.

    >>> [percent(share) for share in (0, 0.0001, 0.5, 0.9999, None)]
    ['0.0%', '<0.1%', '50.0%', '>99.9%', 'n/a']
    """
    if share is None:
        return MISSING
    if 0 < share < 0.0005:
        return "<0.1%"
    return ">99.9%" if 0.9995 <= share < 1 else f"{share:.1%}"


def _percentages(ends: Interval) -> list[float]:
    """The ends of an interval whose estimate is defined, out of 100."""
    return [100 * end for end in ends if end is not None]


def _rate(entry: Proportion | None) -> Cell:
    if entry is None or entry["mean"] is None:
        return MISSING
    low, high = _percentages(entry["ci"])
    return Estimate(percent(entry["mean"]), f"[{low:.1f}, {high:.1f}]")


def points(row: Effect | None) -> Cell:
    """A difference of rates with its interval, in percentage points."""
    if row is None or row["difference"] is None:
        return MISSING
    difference, (low, high) = 100 * row["difference"], _percentages(row["ci"])
    return Estimate(f"{difference:+z.1f}", f"[{low:z.1f}, {high:z.1f}]")


def entries(result: RescoredBenchmark) -> Iterator[tuple[str, str, CriterionResult]]:
    """Each model and criterion, with their figures."""
    for model, scores in result["models"].items():
        for criterion, entry in scores["criteria"].items():
            yield model, criterion, entry


def _without_empty(table: Table) -> Table:
    """Leaves out the columns that have nothing to say."""
    kept = [at for at in range(len(table.header)) if any(row[at] for row in table.rows)]
    rows = [[row[at] for at in kept] for row in table.rows]
    labels = sum(at < table.labels for at in kept)
    return Table(table.title, [table.header[at] for at in kept], rows, labels)


def weighting(result: RescoredBenchmark) -> str:
    """Words for a title that say how tasks are pooled, if there are several."""
    tasks = len(result["tasks"])
    return f", over {tasks} tasks, weighting episodes" if tasks > 1 else ""


def _conditions(labels: Mapping[str, str]) -> str:
    return "".join(f", {key}: {value}" for key, value in labels.items())


def aside(labels: Mapping[str, str]) -> str:
    """A table's conditions in brackets, or nothing."""
    return f" ({_conditions(labels).removeprefix(', ')})" if labels else ""


def _rates_row(entry: CriterionResult, success: str) -> dict[str, Cell]:
    near, misses = entry.get("near"), ""
    if near and near["share"] is not None:
        misses = f"{near['count']:,} ({percent(near['share'])})"
    unjudged = {
        "cut short": entry["cut_short"],
        "lack a field": entry["lacks_field"],
        "unstable": entry["unstable"],
    }
    return {
        success: _rate(entry),
        "episodes": f"{entry['successes']:,} of {entry['n']:,}",
        "weighting tasks": _rate(entry["tasks_equally"]) if "tasks_equally" in entry else "",
        "near misses": misses,
        **{title: f"{count:,}" if count else "" for title, count in unjudged.items()},
        "if those failed": percent(entry["worst_case_mean"]) if "worst_case_mean" in entry else "",
    }


def rates(result: RescoredBenchmark) -> Table:
    success = "success, weighting episodes" if len(result["tasks"]) > 1 else "success"
    rows = [{"model": m, "criterion": c, **_rates_row(e, success)} for m, c, e in entries(result)]
    return _without_empty(Table.of("Success under each criterion", rows, 2))


def flips(result: RescoredBenchmark) -> Table:
    rows = [
        {
            "model": model,
            "criterion": criterion,
            "gained": f"{flipped['gained']:,}",
            "lost": f"{flipped['lost']:,}",
            "points": points(flipped),
            "p": probability(flipped["p"]),
            "q": probability(flipped["q"]),
        }
        for model, criterion, entry in entries(result)
        if (flipped := entry.get("flips"))
    ]
    title = f"Episodes that flip from {next(iter(result['criteria']))}{weighting(result)}"
    return Table.of(title, rows, 2)


def by_task(result: RescoredBenchmark) -> Table:
    rows = [
        [model, task, rate["criterion"], _rate(rate), f"{rate['successes']:,} of {rate['n']:,}"]
        for task in result["tasks"]
        for model, _, entry in entries(result)
        if len(result["tasks"]) > 1 and (rate := entry["by_task"].get(task))
    ]
    return Table("Success by task", ["model", "task", "criterion", "success", "episodes"], rows, 3)


def _short(text: str, most: int = _LONGEST_CLAUSE) -> str:
    """A long formula with its middle cut out, since its threshold comes last."""
    half = most // 2
    return text if len(text) <= most else f"{text[:half]} ... {text[-half:]}"


def failed_clauses(result: RescoredBenchmark) -> Table:
    """How often each clause failed, for criteria that have several."""
    rows = []
    for model, _, entry in entries(result):
        for task, rate in entry["by_task"].items():
            failures = rate["n"] - rate["successes"]
            if not failures or len(rate["clauses"]) < 2:
                continue
            counts = [(_short(c["name"]), c["failed"], f"{c['alone']:,}") for c in rate["clauses"]]
            if rate["never_together"]:
                counts.append((NEVER_TOGETHER, rate["never_together"], "-"))
            criterion = rate["criterion"] + (f" on {task}" if len(result["tasks"]) > 1 else "")
            rows += [
                [model, criterion, name, f"{count:,} of {failures:,}", alone]
                for name, count, alone in counts
            ]
    header = ["model", "criterion", "clause", "failures", "it alone"]
    return Table("Which clause failed", header, rows, 3)


def ranks(result: RescoredBenchmark, ranking: Ranking) -> Table:
    models = list(ranking["ranks"][ranking["from"]])
    rows = [
        [criterion, *(str(by_model[model] or MISSING) for model in models)]
        for criterion, by_model in ranking["ranks"].items()
    ]
    title = f"Ranks{_conditions(ranking['labels'])}{weighting(result)}"
    return Table(title, ["criterion", *models], rows if len(rows) > 1 else [])


def reversals(ranking: Ranking) -> Table:
    def gap(row: Effect | None) -> list[Cell]:
        return [points(row), probability(row["p"] if row else None)]

    rows = [
        [swap["a"], swap["b"], swap["criterion"], *gap(swap.get("before")), *gap(swap.get("after"))]
        for swap in ranking["reversals"][:TESTED_REVERSALS]
    ]
    header = ["a", "b", "criterion", "b - a before", "p before", "b - a after", "p after"]
    title = f"Pairs that swap places from {ranking['from']}, in points"
    return Table(title + _conditions(ranking["labels"]), header, rows, 3)


def factorial(result: RescoredBenchmark, analysis: Factorial) -> Iterator[Table]:
    """The rates and the effects of one two-factor analysis."""
    if "skipped" in analysis:
        return
    factors, (a, b) = analysis["factors"], analysis["levels"]
    scope = _conditions(analysis["within"]) + ("" if "task" in factors else weighting(result))
    rows = [
        [level, *map(_rate, level_rates)]
        for level, level_rates in zip(a, analysis["rates"], strict=True)
    ]
    yield Table(f"Success by {factors[0]} and {factors[1]}{scope}", [factors[0], *b], rows)
    rows = []
    for effect in analysis["effects"]:
        other = factors[1] if effect["factor"] == factors[0] else factors[0]
        at = {
            "simple": f"{other}: {effect['at']}",
            "main": f"main effect, weighting each {other} equally",
            "interaction": f"interaction: at {effect['at']}, minus at {b[0]}",
        }
        change = f"{effect['factor']}: {effect['from']} to {effect['to']}"
        rows.append([change, at[effect["kind"]], points(effect), probability(effect["p"])])
    yield Table(f"Effects{scope}", ["change", "where", "points", "p"], rows, 2)


def criteria(result: RescoredBenchmark) -> Table:
    """Each criterion's definition, with the tasks that share it."""
    rows: dict[tuple[str, ...], list[str]] = {}
    for entry in result["criteria"].values():
        for task, rule in entry["tasks"].items():
            condition = _short(rule["condition"], _LONGEST_CONDITION)
            definition = condition, _WHEN[rule["when"]].format(**rule), rule["hash"][:12]
            if entry["is_recorded"]:
                definition = "the table's own column of successes", "on any row", ""
            rows.setdefault((rule["name"], *definition), []).append(task)
    cells = [
        [name, "" if len(tasks) == len(result["tasks"]) else ", ".join(tasks), *rest]
        for (name, *rest), tasks in rows.items()
    ]
    return _without_empty(
        Table("Criteria", ["criterion", "task", "condition", "when", "hash"], cells, 5)
    )


def every_table(result: RescoredBenchmark) -> list[Table]:
    tables = [rates(result), flips(result), by_task(result), failed_clauses(result)]
    for ranking in result["rankings"]:
        tables += [ranks(result, ranking), reversals(ranking)]
    for analysis in result["factorial"]:
        tables += factorial(result, analysis)
    return [*tables, criteria(result)]
