"""The reports of `rescore`. Each takes what rescore.json holds."""

from collections.abc import Hashable, Iterator

from wamprobe_jax.core.formulas import units
from wamprobe_jax.reporting import glossary
from wamprobe_jax.reporting.charts.plots import Series, chart
from wamprobe_jax.reporting.content.rescoring_tables import (
    aside,
    entries,
    every_table,
    percent,
    points,
    weighting,
)
from wamprobe_jax.reporting.document import (
    Block,
    Document,
    Figure,
    Gallery,
    Paragraph,
    Records,
    Section,
    faint,
)
from wamprobe_jax.reporting.text import axis_title, counted, probability
from wamprobe_jax.rescoring.rates import CURVE_SCALES
from wamprobe_jax.storage.rescore_types import (
    CriterionRecord,
    Ranking,
    RescoredBenchmark,
    RescoreDocument,
    RescoreSettings,
)

_PLOTTED_UNITS = {"m": "cm", "rad": "deg"}
_QUESTION = "Did the robot get better, or the success test looser?"
_CHARTS = (
    "Success against tolerance. A dashed rule marks a criterion's own tolerance, and a band is the "
    "exact interval at each tolerance."
)


def _ranking_finding(ranking: Ranking) -> str:
    where, swaps = aside(ranking["labels"]), ranking["reversals"]
    if swaps:
        clear = [swap for swap in swaps if swap.get("clear")]
        top = (clear or swaps)[0]
        noise = "Each gap is significant by itself." if clear else "Noise could explain the swap."
        return (
            f"The ranking changes{where}: {top['a']} leads {top['b']} under {ranking['from']}, and "
            f"trails it under {top['criterion']}. {noise} In all: {counted(len(swaps), 'swap')}."
        )
    if all(ranks == ranking["ranks"][ranking["from"]] for ranks in ranking["ranks"].values()):
        return f"The ranking of models is the same under every criterion{where}."
    return f"No two models swap places from {ranking['from']}{where}, but ties form or break."


def _findings(result: RescoredBenchmark, settings: RescoreSettings) -> Iterator[str]:
    changes = [
        (abs(change), model, criterion, entry)
        for model, criterion, entry in entries(result)
        if "flips" in entry and (change := entry["flips"]["difference"])
    ]
    if changes:
        _, model, criterion, entry = max(changes, key=lambda row: row[0])
        first = entry["flips"]["from"]
        before = result["models"][model]["criteria"][first]["mean"]
        yield (
            f"The criterion alone takes {model} from {percent(before)} under {first} to "
            f"{percent(entry['mean'])} under {criterion}{weighting(result)}."
        )
    elif len(result["criteria"]) > 1:
        yield "No criterion changes a rate, on the episodes that it shares with the first."
    yield from (
        _ranking_finding(ranking) for ranking in result["rankings"] if len(ranking["ranks"]) > 1
    )
    for analysis in result["factorial"]:
        both = " and ".join(analysis["factors"]) + aside(analysis["within"])
        if "skipped" in analysis:
            yield f"No analysis of {both}: {analysis['skipped']}."
        elif (p := analysis["p"]["interaction"]) is None:
            yield f"The interaction of {both} has too few episodes for one test over all levels."
        else:
            judged = (
                "is beyond noise" if p < 1 - settings["confidence"] else "cannot be told from noise"
            )
            is_two_by_two = sum(map(len, analysis["levels"])) == 4
            size = f"{points(analysis['effects'][-1])} points, " if is_two_by_two else ""
            yield f"The interaction of {both} {judged}: {size}p = {probability(p)}."
    if (check := result["reproduced"]) and not check["differing"]:
        yield (
            "Under the run's own criterion, every stored success and failure is reproduced "
            f"({counted(check['episodes'], 'episode')})."
        )


def _method(settings: RescoreSettings) -> str:
    return (
        f"Rates have exact {glossary.level(settings)} intervals (Clopper-Pearson), except those "
        "that weight tasks. A flip's p is McNemar's exact test, and q its Benjamini-Hochberg "
        "adjustment. Near misses are the failures that would pass with every tolerance "
        f"{settings['near']:g} times as loose. A clause has failed if it would fail as a "
        "criterion by itself."
    )


def _scale_free(entry: CriterionRecord) -> Hashable:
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


def _charts(result: RescoredBenchmark) -> Iterator[Figure]:
    """Success against tolerance. Criteria that differ only in that tolerance share a chart."""
    sizes = {
        name: entry["tolerance"]["value"]
        for name, entry in result["criteria"].items()
        if entry["tolerance"]
    }
    families: dict[Hashable, list[str]] = {}
    for name, entry in result["criteria"].items():
        if any("curve" in scores["criteria"][name] for scores in result["models"].values()):
            key = _scale_free(entry)
            if key in families:
                is_on_curve = (
                    CURVE_SCALES[0] <= sizes[name] / sizes[families[key][0]] <= CURVE_SCALES[-1]
                )
                key = key if is_on_curve else name
            families.setdefault(key, []).append(name)
    for name, *others in families.values():
        tolerance = result["criteria"][name]["tolerance"]
        size, title, marks = 1.0, "tolerances (multiples of the criterion's)", {"": 1.0}
        if tolerance:
            unit = _PLOTTED_UNITS.get(tolerance["unit"], tolerance["unit"])
            factor = 1.0
            if unit != tolerance["unit"]:
                factor = float(units.convert(f"1 {tolerance['unit']}", unit))
            size, title = factor * tolerance["value"], axis_title("tolerance", unit)
            values = (factor * sizes[n] for n in (name, *others))
            marks = {f"{value:.3g}": value for value in values}
        series = []
        for place, (model, scores) in enumerate(result["models"].items()):
            if curve := scores["criteria"][name].get("curve"):
                y, low, high = map(_percents, (curve["mean"], curve["low"], curve["high"]))
                x = [size * scale for scale in curve["scale"]]
                series.append(Series(model, x, y, low, high, style=place))
        picture = chart(
            series,
            x_title=title,
            y_title="success (%)",
            log_x=True,
            y_range=(0, 100),
            x_marks=marks,
        )
        yield Figure(", ".join([name, *others]) + weighting(result), [picture])


def report(stored: RescoreDocument) -> Document:
    """The full report of a rescoring."""
    settings, sections = stored["settings"], []
    first = [Paragraph(warning, "warning", "Warning.") for warning in stored["warnings"]]
    for name, result in stored["results"].items():
        first += (Paragraph(text, "finding", f"{name}:") for text in _findings(result, settings))
        charts = list(_charts(result))
        curves = Section("Curves", [Gallery(charts)], [_CHARTS] if charts else [], page_only=True)
        sections.append(Section(name, [curves, *every_table(result)], kind="benchmark"))
    lead = f"The same stored episodes under each criterion, from {', '.join(settings['sources'])}."
    blocks: list[Block] = [Paragraph(lead), *(Paragraph(f"Note: {n}") for n in stored["notes"])]
    blocks += [Section("Findings", [*first, *faint([_method(settings)])]), *sections]
    return Document(blocks, "rescoring", _QUESTION, _method(settings))


def terminal_summary(stored: RescoreDocument) -> Document:
    """Each benchmark's tables and findings."""
    settings, sections = stored["settings"], []
    for name, result in stored["results"].items():
        findings = (Paragraph("", "finding", text) for text in _findings(result, settings))
        sections.append(Section(name, [*every_table(result), *findings]))
    return Document([*sections, *faint([_method(settings)])])


def records(stored: RescoreDocument) -> Records:
    """Every rate: over all tasks in both weightings, and for each task."""
    rows: list[dict[str, object]] = []
    for benchmark, result in stored["results"].items():
        for model, criterion, entry in entries(result):
            names = {"benchmark": benchmark, "model": model, "criterion": criterion}
            if len(result["tasks"]) > 1:
                rows += [{**names, **rate} for rate in (entry, entry.get("tasks_equally")) if rate]
            for task, rate in entry["by_task"].items():
                defined = result["criteria"][criterion]
                hash_ = None if defined["is_recorded"] else defined["tasks"][task]["hash"]
                rows.append({**names, **rate, "task": task, "hash": hash_})
    header = "benchmark model task weighted_by criterion hash mean ci_low ci_high successes n"
    return Records(f"{header} cut_short lacks_field unstable".split(), rows)
