"""A rescoring's findings, tables and charts, which each format then writes in its own way."""

from collections.abc import Iterator, Mapping
from typing import Any

from markupsafe import Markup

from wamprobe_jax.core import units
from wamprobe_jax.reporting.charts.plots import Series, chart
from wamprobe_jax.reporting.content import glossary
from wamprobe_jax.reporting.content.tables import Table
from wamprobe_jax.reporting.text import MISSING, axis_title, counted, probability
from wamprobe_jax.rescoring.episode_table import NEVER_TOGETHER
from wamprobe_jax.rescoring.factors import TESTED_REVERSALS
from wamprobe_jax.rescoring.rates import CURVE_SCALES

Json = Mapping[str, Any]
_LONGEST_CLAUSE, _LONGEST_CONDITION = 90, 300
_WHEN = {"end": "at the end", "any": "at any step", "held": "for {steps} steps in a row"}
_PLOTTED_UNITS = {"m": "cm", "rad": "deg"}


def percent(share: float | None) -> str:
    """Only none and all are shown as 0% and 100%.

    >>> [percent(share) for share in (0, 0.0001, 0.5, 0.9999, None)]
    ['0.0%', '<0.1%', '50.0%', '>99.9%', 'n/a']
    """
    if share is None:
        return MISSING
    return "<0.1%" if 0 < share < 0.0005 else ">99.9%" if 0.9995 <= share < 1 else f"{share:.1%}"


def _rate(entry: Json | None) -> str:
    if entry is None or entry["mean"] is None:
        return MISSING
    low, high = entry["ci"]
    return f"{percent(entry['mean'])} [{100 * low:.1f}, {100 * high:.1f}]"


def _points(row: Json | None) -> str:
    if row is None or row["difference"] is None:
        return MISSING
    difference, low, high = (100 * own for own in (row["difference"], *row["ci"]))
    return f"{difference:+z.1f} [{low:z.1f}, {high:z.1f}]"


def entries(result: Json) -> Iterator[tuple[str, str, Json]]:
    for model, own in result["models"].items():
        for criterion, entry in own["criteria"].items():
            yield model, criterion, entry


def _without_empty(table: Table) -> Table:
    """Leaves out the columns that have nothing to say."""
    kept = [at for at in range(len(table.header)) if any(row[at] for row in table.rows)]
    header, *rows = ([row[at] for at in kept] for row in (table.header, *table.rows))
    return Table(table.title, header, rows, sum(at < table.labels for at in kept))


def _weighting(result: Json) -> str:
    tasks = len(result["tasks"])
    return f", over {tasks} tasks, weighting episodes" if tasks > 1 else ""


def _conditions(labels: Json) -> str:
    return "".join(f", {key}: {value}" for key, value in labels.items())


def _aside(labels: Json) -> str:
    return f" ({_conditions(labels).removeprefix(', ')})" if labels else ""


def rates(result: Json) -> Table:
    rows = [
        [
            model,
            criterion,
            _rate(entry),
            f"{entry['successes']:,} of {entry['n']:,}",
            _rate(entry["tasks_equally"]) if "tasks_equally" in entry else "",
            f"{near['count']:,} ({percent(near['share'])})"
            if (near := entry.get("near")) and near["share"] is not None
            else "",
            *(
                f"{entry[key]:,}" * bool(entry[key])
                for key in ("cut_short", "lacks_field", "unstable")
            ),
            percent(entry["worst_case_mean"]) if "worst_case_mean" in entry else "",
        ]
        for model, criterion, entry in entries(result)
    ]
    success = "success, weighting episodes" if len(result["tasks"]) > 1 else "success"
    header = ["model", "criterion", success, "episodes", "weighting tasks", "near misses"]
    header += ["cut short", "lack a field", "unstable", "if those failed"]
    return _without_empty(Table("Success under each criterion", header, rows, 2))


def flips(result: Json) -> Table:
    rows = [
        [
            model,
            criterion,
            f"{own['gained']:,}",
            f"{own['lost']:,}",
            _points(own),
            probability(own["p"]),
            probability(own["q"]),
        ]
        for model, criterion, entry in entries(result)
        if (own := entry.get("flips"))
    ]
    title = f"Episodes that flip from {next(iter(result['criteria']))}{_weighting(result)}"
    return Table(title, ["model", "criterion", "gained", "lost", "points", "p", "q"], rows, 2)


def by_task(result: Json) -> Table:
    rows = [
        [model, task, own["criterion"], _rate(own), f"{own['successes']:,} of {own['n']:,}"]
        for model, _, entry in entries(result)
        for task, own in entry["by_task"].items()
        if len(result["tasks"]) > 1
    ]
    rows.sort(key=lambda row: result["tasks"].index(row[1]))
    return Table("Success by task", ["model", "task", "criterion", "success", "episodes"], rows, 3)


def _short(text: str, most: int = _LONGEST_CLAUSE) -> str:
    """Both ends, since a long formula's threshold comes last."""
    half = most // 2
    return text if len(text) <= most else f"{text[:half]} ... {text[-half:]}"


def failed_clauses(result: Json) -> Table:
    """For criteria of several clauses. With one, every failure is that clause's."""
    rows = []
    for model, _, entry in entries(result):
        for task, own in entry["by_task"].items():
            failures = own["n"] - own["successes"]
            if not failures or len(own["clauses"]) < 2:
                continue
            counts = [(_short(c["name"]), c["failed"], f"{c['alone']:,}") for c in own["clauses"]]
            counts += [(NEVER_TOGETHER, own["never_together"], "-")] * bool(own["never_together"])
            criterion = own["criterion"] + f" on {task}" * (len(result["tasks"]) > 1)
            rows += [
                [model, criterion, name, f"{count:,} of {failures:,}", alone]
                for name, count, alone in counts
            ]
    header = ["model", "criterion", "clause", "failures", "it alone"]
    return Table("Which clause failed", header, rows, 3)


def ranks(result: Json, ranking: Json) -> Table:
    models = list(ranking["ranks"][ranking["from"]])
    rows = [
        [criterion, *(str(own[model] or MISSING) for model in models)]
        for criterion, own in ranking["ranks"].items()
    ]
    title = f"Ranks{_conditions(ranking['labels'])}{_weighting(result)}"
    return Table(title, ["criterion", *models], rows if len(rows) > 1 else [])


def reversals(ranking: Json) -> Table:
    def gap(row: Json | None) -> list[str]:
        return [_points(row), probability(row["p"] if row else None)]

    rows = [
        [own["a"], own["b"], own["criterion"], *gap(own.get("before")), *gap(own.get("after"))]
        for own in ranking["reversals"][:TESTED_REVERSALS]
    ]
    header = ["a", "b", "criterion", "b - a before", "p before", "b - a after", "p after"]
    title = f"Pairs that swap places from {ranking['from']}, in points"
    return Table(title + _conditions(ranking["labels"]), header, rows, 3)


def factorial(result: Json, analysis: Json) -> Iterator[Table]:
    if "skipped" in analysis:
        return
    factors, (a, b) = analysis["factors"], analysis["levels"]
    scope = _conditions(analysis["within"]) + _weighting(result) * ("task" not in factors)
    rows = [[level, *map(_rate, own)] for level, own in zip(a, analysis["rates"], strict=True)]
    yield Table(f"Success by {factors[0]} and {factors[1]}{scope}", [factors[0], *b], rows)
    rows = []
    for own in analysis["effects"]:
        other = factors[own["factor"] == factors[0]]
        at = {
            "simple": f"{other}: {own['at']}",
            "main": f"main effect, weighting each {other} equally",
            "interaction": f"interaction: at {own['at']}, minus at {b[0]}",
        }
        change = f"{own['factor']}: {own['from']} to {own['to']}"
        rows.append([change, at[own["kind"]], _points(own), probability(own["p"])])
    yield Table(f"Effects{scope}", ["change", "where", "points", "p"], rows, 2)


def criteria(result: Json) -> Table:
    rows: dict[tuple[str, ...], list[str]] = {}
    for entry in result["criteria"].values():
        for task, own in entry["tasks"].items():
            condition = _short(own["condition"], _LONGEST_CONDITION)
            said = condition, _WHEN[own["when"]].format(**own), own["hash"][:12]
            if entry["is_recorded"]:
                said = "the table's own column of successes", "on any row", ""
            rows.setdefault((own["name"], *said), []).append(task)
    cells = [
        [name, "" if len(tasks) == len(result["tasks"]) else ", ".join(tasks), *rest]
        for (name, *rest), tasks in rows.items()
    ]
    return _without_empty(
        Table("Criteria", ["criterion", "task", "condition", "when", "hash"], cells, 5)
    )


def every_table(result: Json) -> Iterator[Table]:
    found = [rates(result), flips(result), by_task(result), failed_clauses(result)]
    for ranking in result["rankings"]:
        found += [ranks(result, ranking), reversals(ranking)]
    for analysis in result["factorial"]:
        found += factorial(result, analysis)
    return (table for table in (*found, criteria(result)) if table.rows)


def _ranking_finding(ranking: Json) -> str:
    where, swaps = _aside(ranking["labels"]), ranking["reversals"]
    if swaps:
        clear = [own for own in swaps if own.get("clear")]
        top = (clear or swaps)[0]
        noise = "Each gap is significant by itself." if clear else "Noise could explain the swap."
        return (
            f"The ranking changes{where}: {top['a']} leads {top['b']} under {ranking['from']}, and "
            f"trails it under {top['criterion']}. {noise} In all: {counted(len(swaps), 'swap')}."
        )
    if all(own == ranking["ranks"][ranking["from"]] for own in ranking["ranks"].values()):
        return f"The ranking of models is the same under every criterion{where}."
    return f"No two models swap places from {ranking['from']}{where}, but ties form or break."


def findings(result: Json, settings: Json) -> Iterator[str]:
    changes = [own for own in entries(result) if own[2].get("flips", {}).get("difference")]
    if changes:
        model, criterion, entry = max(changes, key=lambda own: abs(own[2]["flips"]["difference"]))
        first = entry["flips"]["from"]
        before = result["models"][model]["criteria"][first]["mean"]
        yield (
            f"The criterion alone takes {model} from {percent(before)} under {first} to "
            f"{percent(entry['mean'])} under {criterion}{_weighting(result)}."
        )
    elif len(result["criteria"]) > 1:
        yield "No criterion changes a rate, on the episodes that it shares with the first."
    yield from (_ranking_finding(own) for own in result["rankings"] if len(own["ranks"]) > 1)
    for own in result["factorial"]:
        both = " and ".join(own["factors"]) + _aside(own["within"])
        if "skipped" in own:
            yield f"No analysis of {both}: {own['skipped']}."
        elif (p := own["p"]["interaction"]) is None:
            yield f"The interaction of {both} has too few episodes for one test over all levels."
        else:
            said = (
                "is beyond noise" if p < 1 - settings["confidence"] else "cannot be told from noise"
            )
            size = f"{_points(own['effects'][-1])} points, " * (sum(map(len, own["levels"])) == 4)
            yield f"The interaction of {both} {said}: {size}p = {probability(p)}."
    if (check := result["reproduced"]) and not check["differing"]:
        yield (
            "Under the run's own criterion, every stored success and failure is reproduced "
            f"({counted(check['episodes'], 'episode')})."
        )


def method(settings: Json) -> str:
    return (
        f"Rates have exact {glossary.level(settings)} intervals (Clopper-Pearson), except those "
        "that weight tasks. A flip's p is McNemar's exact test, and q its Benjamini-Hochberg "
        "adjustment. Near misses are the failures that would pass with every tolerance "
        f"{settings['near']:g} times as loose. A clause has failed if it would fail as a "
        "criterion by itself."
    )


def _scale_free(entry: Json) -> Any:
    """What two criteria share if one is the other at another tolerance."""
    if (tolerance := entry["tolerance"]) is None:
        return id(entry)
    bound = repr(tolerance["value"])
    return tuple(
        (t["condition"].replace(f"< {bound}", "<"), t["when"], t["steps"])
        for t in entry["tasks"].values()
    )


def _percents(shares: list[float | None]) -> list[float | None]:
    return [None if share is None else 100 * share for share in shares]


def charts(result: Json) -> Iterator[tuple[str, Markup]]:
    """Success against tolerance. Criteria that differ only in that tolerance share a chart."""
    families: dict[Any, list[str]] = {}
    for name, entry in result["criteria"].items():
        if any("curve" in own["criteria"][name] for own in result["models"].values()):
            key = _scale_free(entry)
            if key in families:
                first = result["criteria"][families[key][0]]["tolerance"]["value"]
                is_on_curve = (
                    CURVE_SCALES[0] <= entry["tolerance"]["value"] / first <= CURVE_SCALES[-1]
                )
                key = key if is_on_curve else name
            families.setdefault(key, []).append(name)
    for name, *others in families.values():
        tolerance = result["criteria"][name]["tolerance"]
        size, title, marks = 1.0, "tolerances (multiples of the criterion's)", {"": 1.0}
        if tolerance:
            unit = _PLOTTED_UNITS.get(tolerance["unit"], tolerance["unit"])
            factor = (
                float(units.convert(f"1 {tolerance['unit']}", unit))
                if unit != tolerance["unit"]
                else 1
            )
            size, title = factor * tolerance["value"], axis_title("tolerance", unit)
            values = (factor * result["criteria"][n]["tolerance"]["value"] for n in (name, *others))
            marks = {f"{value:.3g}": value for value in values}
        series = [
            Series(
                model,
                [size * scale for scale in curve["scale"]],
                _percents(curve["mean"]),
                _percents(curve["low"]),
                _percents(curve["high"]),
                style=place,
            )
            for place, (model, own) in enumerate(result["models"].items())
            if (curve := own["criteria"][name].get("curve"))
        ]
        picture = chart(
            series,
            x_title=title,
            y_title="success (%)",
            log_x=True,
            y_range=(0, 100),
            x_marks=marks,
        )
        yield ", ".join([name, *others]) + _weighting(result), picture
