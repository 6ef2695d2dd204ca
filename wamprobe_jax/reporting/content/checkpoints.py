"""Several checkpoints against their step: from many runs, or from the models of one."""

import itertools
from collections.abc import Iterator, Sequence

from wamprobe_jax.comparing import checkpoints
from wamprobe_jax.comparing.checkpoints import Checkpoints, Point
from wamprobe_jax.reporting import glossary
from wamprobe_jax.reporting.charts.plots import Series, chart
from wamprobe_jax.reporting.content import tables
from wamprobe_jax.reporting.content.findings import plain_notes, suite_warnings, unranked_warnings
from wamprobe_jax.reporting.document import (
    Block,
    Document,
    Figure,
    Gallery,
    Paragraph,
    Records,
    Section,
    Table,
    faint,
)
from wamprobe_jax.reporting.glossary import Json, Models
from wamprobe_jax.reporting.text import axis_title, counted
from wamprobe_jax.runtime.result import Result, verdict_sentence

TITLE = "How does the model change with training?"
_OF_CLOSED_LOOP = ("return", "success", "utility_gain", "exploitability")
_BASELINES, _COST = ("action-only", "copy-last", "random"), "action_cost_spearman"


def _models(points: Sequence[Point]) -> Models:
    return {str(place): point.scores for place, point in enumerate(points)}


def _metrics(points: Sequence[Point]) -> list[str]:
    names = glossary.metric_names(_models(points))
    if "episodes" in points[0].described:
        return [name for name in _OF_CLOSED_LOOP if name in names]
    return glossary.headlines(names)


def _has_one_suite(points: Sequence[Point]) -> bool:
    return all(point.suite == 1 for point in points)


def _baseline(points: Sequence[Point], metric: str, unit: str) -> Series | None:
    """What is scored with no knowledge of the world, where that ran on the same suite."""
    if metric == "utility_gain" or not _has_one_suite(points):
        return None
    for point in points:
        models = point.summary["results"][point.benchmark]
        others = (name for name in _BASELINES if name in models and name != point.model)
        entries = {name: models[name]["metrics"].get(metric) for name in others}
        if metric == "spearman":
            entries = {_COST: point.scores["metrics"].get(_COST), **entries}
        for name, entry in entries.items():
            if entry and entry["unit"] == unit:
                return Series(name, [points[0].step, points[-1].step], [entry["mean"]] * 2)
    return None


def _series(points: Sequence[Point], metric: str) -> Iterator[Series]:
    """A series for each line of checkpoints. Points of different suites are not joined."""
    for style, line in enumerate(dict.fromkeys(point.line for point in points)):
        on_line = [p for p in points if p.line == line and metric in p.scores["metrics"]]
        entries = [point.scores["metrics"][metric] for point in on_line]
        if on_line:
            yield Series(
                line,
                [point.step for point in on_line],
                [entry["mean"] for entry in entries],
                low=[entry["ci"][0] for entry in entries],
                high=[entry["ci"][1] for entry in entries],
                line=len({point.suite for point in on_line}) == 1,
                style=style,
            )


def _charts(points: Sequence[Point]) -> Iterator[Block]:
    figures, unlike = [], []
    # The action's cost does not change with the model, so it is a line under `spearman`.
    for metric in (name for name in _metrics(points) if name != _COST):
        entries = list(glossary.entries(_models(points), metric).values())
        unit, term = entries[0]["unit"], glossary.term(metric)
        if any(entry["unit"] != unit for entry in entries) or unit.startswith("latents of"):
            unlike.append(metric)
            continue
        guide = _baseline(points, metric, unit)
        reach = [0, *(mean for mean in (guide.y if guide else ()) if mean is not None)]
        reach += term.range if None not in term.range and not unit else ()
        drawn = chart(
            list(_series(points, metric)),
            x_title="step",
            y_title=axis_title(metric, unit),
            y_range=(min(reach), max(reach)),
            guide=guide,
        )
        better = glossary.DIRECTIONS[glossary.direction(metric, entries[0])]
        figures.append(Figure(f"({better})", [drawn], metric))
    yield Gallery(figures)
    if unlike:
        text = "Not drawn, as each checkpoint has a unit of its own, such as its latents"
        yield Paragraph(f"{text}: {', '.join(unlike)}.", "faint")


def _table(points: Sequence[Point], title: str = "") -> Table:
    """A row for each checkpoint, with its verdict."""
    scores = tables.by_model(title, _models(points), _metrics(points))
    header, has_one_suite = ["step", "model", "verdict"], _has_one_suite(points)
    repeats = len({(point.step, point.model) for point in points}) < len(points)
    rows = [
        [
            f"{point.step:,}",
            glossary.marked(point.model, point.scores) + (f" in {point.run}" if repeats else ""),
            verdict_sentence(point.scores),
            *([] if has_one_suite else [str(point.suite)]),
            *cells,
        ]
        for point, (_, *cells) in zip(points, scores.rows, strict=True)
    ]
    header += [] if has_one_suite else ["suite"]
    return Table(title, [*header, *scores.header[1:]], rows, 3)


def _verdicts(points: Sequence[Point]) -> Iterator[Paragraph]:
    """For each line, the steps through which each verdict holds."""
    for line in dict.fromkeys(point.line for point in points):
        on_line, sentences = [point for point in points if point.line == line], []
        for sentence, stretch in itertools.groupby(on_line, lambda p: verdict_sentence(p.scores)):
            first, *rest = (f"{point.step:,}" for point in stretch)
            steps = f"Steps {first} to {rest[-1]}" if rest else f"Step {first}"
            sentences.append(f"{steps}: {sentence}.")
        yield Paragraph("", "finding", line, sentences)


def _warnings(points: Sequence[Point]) -> Iterator[Paragraph]:
    latest = points[-1]
    if failed := [point for point in points if point.scores["failure_count"]]:
        text = f"There are failures at {len(failed):,} of the checkpoints, first at step"
        yield Paragraph(f"{text} {failed[0].step:,}. The plots leave them out.", "warning")
    yield from suite_warnings(latest.described)
    yield from unranked_warnings({latest.benchmark: {latest.model: latest.scores}})


def _size(points: Sequence[Point]) -> str:
    described = points[0].described
    if not _has_one_suite(points):
        return "Points of different suites are not joined, and the table numbers the suites."
    if "episodes" in described:
        return f"{counted(described['episodes'], 'episode')} at every step."
    return " ".join(
        [f"{glossary.size(described)}, the same at every step.", *plain_notes(described)]
    )


def _method(loaded: Checkpoints) -> str:
    summaries = [point.summary for points in loaded.points.values() for point in points]
    levels = " or ".join(
        dict.fromkeys(glossary.level(summary["settings"]) for summary in summaries)
    )
    return f"Means with {levels} intervals. Steps come from {loaded.steps_from}."


def _cautions(loaded: Checkpoints) -> list[str]:
    return glossary.cautions(
        {"results": {n: _models(points) for n, points in loaded.points.items()}}
    )


def in_one_run(result: Result, benchmark: str) -> Iterator[Section]:
    """A section of a run's report, if its models are the checkpoints of one."""
    if points := checkpoints.in_one_run(result, benchmark):
        note = "Each model's step is taken to be the number in its name."
        yield Section("Checkpoints against their step", [*_charts(points), _table(points)], [note])


def report(loaded: Checkpoints) -> Document:
    """The full report of several checkpoints."""
    advice = (
        "An interval covers the choice of contexts, and not the noise of training. To test two "
        "checkpoints against each other, use compare."
    )
    blocks: list[Block] = [*faint([f"{_method(loaded)} {advice}", *_cautions(loaded)])]
    blocks += (Paragraph(warning, "warning") for warning in loaded.warnings)
    for title, points in loaded.points.items():
        parts = [*_verdicts(points), *_warnings(points), *_charts(points)]
        table = _table(points, "Each checkpoint")
        blocks.append(Section(title, [*parts, table], [_size(points)], kind="benchmark"))
    return Document(blocks, "checkpoints", TITLE, subject=", ".join(loaded.points))


def paper_tables(loaded: Checkpoints) -> Document:
    """One table for each benchmark, with a row for each checkpoint."""
    titled = [_table(points, f"{title}: {TITLE}") for title, points in loaded.points.items()]
    return Document(
        titled, method=" ".join([_method(loaded), *_cautions(loaded), *loaded.warnings])
    )


def records(loaded: Checkpoints) -> Records:
    """Every overall estimate of every checkpoint."""

    def rows(point: Point) -> Iterator[Json]:
        names = {key: getattr(point, key) for key in ("step", "run", "model", "suite")}
        names |= {"benchmark": point.title, "verdict": point.scores["verdict"]["code"]}
        names["elsewhere"] = point.scores["verdict"].get("elsewhere")
        return ({**entry, **names, "metric": n} for n, entry in point.scores["metrics"].items())

    header = "step run benchmark model suite verdict metric unit better mean ci_low ci_high"
    every = (row for points in loaded.points.values() for point in points for row in rows(point))
    header += " n undefined failed worst_case_mean"
    if any("elsewhere" in p.scores["verdict"] for points in loaded.points.values() for p in points):
        header += " elsewhere"
    return Records(header.split(), every)
