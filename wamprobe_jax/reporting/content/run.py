"""The full report of `run` and `score`."""

from collections.abc import Iterator, Mapping, Sequence

from wamprobe_jax.catalog.metrics import ERROR_METRICS
from wamprobe_jax.reporting import glossary
from wamprobe_jax.reporting.charts import panels
from wamprobe_jax.reporting.charts.branches import branch_picture, named_branches
from wamprobe_jax.reporting.charts.plots import Series, chart
from wamprobe_jax.reporting.charts.scenes import scene_picture
from wamprobe_jax.reporting.content import checkpoints, decisions, tables, verdicts
from wamprobe_jax.reporting.content.findings import (
    elsewhere_warnings,
    failure_warnings,
    plain_notes,
    run_findings,
    suite_warnings,
    unranked_warnings,
)
from wamprobe_jax.reporting.document import (
    Block,
    Document,
    Figure,
    Gallery,
    Paragraph,
    Section,
    Table,
    faint,
    folded,
)
from wamprobe_jax.reporting.glossary import GROUPS, Json, Models, is_baseline, marked
from wamprobe_jax.reporting.text import NO_SPREAD, Prose, axis_title, counted, number, with_unit
from wamprobe_jax.runtime.result import Result

_QUESTION = "From the same state, do different actions give the right different futures?"
_FEW_COMPARISONS = 12


def _verdicts(results: Mapping[str, Models]) -> Table:
    rows = [
        [name, *row] for name, models in results.items() for row in tables.verdicts(models).rows
    ]
    header = ["benchmark", "model", "verdict", "test"]
    return Table("Verdicts", header, rows, 4, drawn=panels.verdict_matrix(results))


def _with_panels(title: str, models: Models, metrics: Sequence[str]) -> Table:
    drawn = panels.grid(panels.panels(models, name) for name in metrics)
    return tables.by_metric(title, models, metrics)._replace(drawn=drawn)


def _headlines(benchmark: Json, models: Models, level: str) -> Iterator[Block]:
    """The leading metrics, and the score on each task."""
    table = _with_panels("", models, glossary.leading(benchmark, models))
    has_failures = any(model["failure_count"] for model in models.values())
    yield table._replace(drawn=panels.key(level, has_failures=has_failures) + (table.drawn or ""))
    if metric := glossary.task_metric(benchmark, models):
        drawn = panels.grid(
            panels.panels(on_task, shown, task if shown == metric else f"{task}: {shown}")
            for task, (shown, on_task) in glossary.task_scores(benchmark, models).items()
        )
        table = tables.task_scores(benchmark, models, metric)
        note = Prose(f"{table.note} Where a task leaves it undefined, another is shown.")
        table = table._replace(title="", note="", drawn=drawn)
        yield Section(f"{metric} on each task", [table], [note])


def _example(name: str, model: Json, kind: str, example: Json) -> Figure:
    metric, entry = example["metric"], model["metrics"][example["metric"]]
    strips = map(panels.film_strip, example["branches"], example.get("strips", ()))
    pictures = filter(None, [*strips, branch_picture(example, name), scene_picture(example, name)])
    if reason := entry.get("withheld"):
        caption = f"{example['context_id']}. Do not trust the predicted paths, since {reason}."
    else:
        value = with_unit(number(example["value"]), entry["unit"])
        caption = f"{example['context_id']}, {metric} {value}"
    return Figure(caption, list(pictures), f"{kind.capitalize()}:")


def _not_drawn(models: Models) -> list[str]:
    """Why these models have no pictured contexts: a sentence for each reason."""
    *first, last = ERROR_METRICS
    names_by_reason: dict[str, list[str]] = {}
    for name, model in models.items():
        if any(metric in model["metrics"] for metric in ERROR_METRICS):
            reason = "no context has both an error and predicted states or frames"
        else:
            reason = (
                f"contexts are chosen by their error, and none of {', '.join(first)} and {last} "
                "was measured. Add one that suits the model to --metrics"
            )
        names_by_reason.setdefault(reason, []).append(name)
    return [
        f"No paths or film strips are drawn for {', '.join(names)}: {reason}."
        for reason, names in names_by_reason.items()
    ]


def _branches(benchmark: Json, models: Models, stored: Json, whole: Models) -> Iterator[Section]:
    """The section that draws each model's branches beside the true ones.

    The user's models start open, or else the most telling baseline.
    """
    has_arm = glossary.has_arm(benchmark)
    examples = {
        name: {kind: named_branches(example, has_arm=has_arm) for kind, example in by_kind.items()}
        for name, by_kind in stored.items()
    }
    names = [name for name in models if examples.get(name)]
    order = {"wrong_way": 0, "follows": 2}
    telling = sorted(names, key=lambda name: order.get(models[name]["verdict"]["code"], 1))
    opened = [name for name in names if not is_baseline(name, models[name])] or telling[:1]
    folds = [
        Section(
            marked(name, models[name]),
            [Gallery([_example(name, whole[name], *item) for item in examples[name].items()])],
            fold="open" if name in opened else "closed",
            aside=panels.verdict(models[name]),
        )
        for name in names
    ]
    note = (
        "The typical context has the median error of the first batch, and the worst has the "
        "largest of all. A stochastic model shows its first sample."
    )
    if "own_action_consistency" in glossary.metric_names(models):
        note += " For a model's own action, the truth is that action run in the simulator."
    shown = [example for name in names for example in examples[name].values()]
    if any(len(example.get("columns", ())) > 2 for example in shown):
        note += (
            " The rows are the two columns that the action moves most, and of the rest the worst "
            "predicted."
        )
    if any("choices" in example for example in shown):
        note += " The numbers after a branch's name are its choices, in order."
    notes = [note] if folds else []
    notes += _not_drawn({name: whole[name] for name in models if name not in names})
    yield Section("Predicted and true branches", folds, notes, page_only=True)


def _curves(models: Models) -> Iterator[Figure]:
    """One chart for each kind of curve and unit. A model has the same look in all of them."""
    groups: dict[tuple[str, str, str], list[Series]] = {}
    for style, (name, model) in enumerate(models.items()):
        if curve := model["curves"].get("error"):
            key = "Error over the horizon", "step", axis_title(curve["metric"], curve["unit"])
            series = Series(marked(name, model), curve["steps"], curve["mean"], style=style)
            groups.setdefault(key, []).append(series)
        if curve := model["curves"].get("risk_coverage"):
            kept = "contexts kept, least spread first (share)"
            key = "Risk and coverage", kept, axis_title("error", curve["unit"])
            series = Series(marked(name, model), curve["coverage"], curve["risk"], style=style)
            groups.setdefault(key, []).append(series)
    for (title, x_title, y_title), lines in sorted(groups.items()):
        yield Figure("", [chart(lines, x_title=x_title, y_title=y_title, y_range=(0, 0))], title)


def _every_metric(benchmark: Json, models: Models) -> Iterator[Section]:
    for title, metrics in tables.sections(models).items():
        table = _with_panels(title, models, metrics)
        yield folded(table, aside=counted(len(metrics), "metric"))
    yield folded(tables.efficiency(models))
    for kind in GROUPS:
        yield Section(f"By {kind}", tables.breakdowns(benchmark, models, kind), fold="closed")


def _tests(result: Result, name: str, models: Models) -> Iterator[Section]:
    """The verdicts' tests, the null of `ads`, and the comparisons between models."""
    if len(result.summary["results"]) > 1:
        yield folded(tables.verdicts(models))._replace(page_only=True)
    yield folded(tables.action_null(models))
    yield folded(tables.seed_variation(models))
    primary = tables.primary_comparisons(result, name)
    is_short = len(primary.rows) <= _FEW_COMPARISONS
    yield folded(primary, "open" if is_short else "closed", "declared before the run")
    by_pair: dict[str, list[Json]] = {}
    for row in tables.run_comparisons(result, name, exploratory=True):
        by_pair.setdefault(f"{row['b']} (b) against {row['a']} (a)", []).append(row)
    folds = [folded(tables.comparisons(*item, named=False)) for item in by_pair.items()]
    pairs = f"{counted(len(folds), 'pair')} of models"
    yield Section("Exploratory comparisons", folds, fold="closed", aside=pairs, page_only=True)


def _benchmark(result: Result, name: str, whole: Models) -> Section:
    benchmark, models = result.summary["benchmarks"][name], result.summary["results"][name]
    facts = [tables.tasks(benchmark), tables.suite_facts(benchmark)]
    facts += (tables.model_facts(result, name, model) for model in models)
    record = [folded(tables.failures(models), "open"), folded(tables.skips(benchmark, models))]
    record.append(Section("Tasks, suite and models", facts, fold="closed"))
    blocks = [
        *_headlines(benchmark, models, glossary.level(result.summary["settings"])),
        *decisions.in_report(models),
        verdicts.in_report(models),
        tables.latency_by_steps(models),
        *checkpoints.in_one_run(result, name),
        *_branches(benchmark, models, result.examples["examples"].get(name, {}), whole),
        Section("Curves", [Gallery(list(_curves(models)))], page_only=True),
        Section("Every metric", list(_every_metric(benchmark, models))),
        Section("Tests", list(_tests(result, name, models))),
        Section("What was and was not measured", record),
    ]
    size = f"{glossary.size(benchmark)}. Split: {', '.join(benchmark['splits'])}."
    note = " ".join([size, glossary.basis(benchmark), *plain_notes(benchmark)]).strip()
    return Section(name, blocks, [note], kind="benchmark")


def _methods(summary: Json) -> Iterator[Block]:
    """The paragraphs and metric cards under "How to read this"."""
    settings = summary["settings"]
    intervals = f"bootstrap intervals from {counted(settings['bootstrap'], 'resample')}"
    test, caveat = "a sign-flip test", ""
    if "stop_when" in settings:
        intervals = "confidence sequences, which allow for an early stop, over the sample"
        test = "the sequence's own p-value"
        caveat = (
            " Their level is guaranteed for a metric with a bounded range, on episodes of equal "
            "size. It is approximate for the others, such as ade and the verdict's ratios."
        )
    yield Paragraph(
        "Each context is scored first, then contexts are averaged. Intervals are "
        f"{glossary.level(settings)} {intervals} "
        f"of contexts, or of whole episodes where contexts share one.{caveat} "
        f"{NO_SPREAD} marks a degenerate interval: every context gave the same "
        "value. A value is undefined where the data cannot pose the question, as when all true "
        "returns tie."
    )
    yield Paragraph(
        "Comparisons are b minus a on the same contexts, with a failed context at the metric's "
        f"worst value where it has one. {glossary.ARROW_KEY} The effect size is Cohen's d_z. q is "
        f"the Benjamini-Hochberg adjustment of {test}, over a benchmark's primary "
        "comparisons, and apart over its exploratory ones."
    )
    names = (
        name for models in summary["results"].values() for name in glossary.metric_names(models)
    )
    cards = (glossary.term(name).card for name in glossary.in_order(names))
    for card in dict.fromkeys(filter(None, cards)):
        text = [Paragraph(Prose(card.formula))]
        text.append(Paragraph(Prose(card.fooled_by), lead="How it can be fooled."))
        yield Section(card.title, text, fold="closed", aside=card.question, page_only=True)


def report(whole: Result, abridged: Result | None = None) -> Document:
    """Everything in a run, or in its `abridged` copy. The findings are always the whole run's."""
    result, stored = abridged or whole, whole.summary["results"]
    summary, results = result.summary, result.summary["results"]
    models = {name for on_benchmark in stored.values() for name in on_benchmark}
    lead = (
        f"{counted(len(models), 'model')} on {counted(len(stored), 'benchmark')}. The branches of "
        "a context share its start, and differ only in the action. There is no overall score."
    )
    first: list[Block] = [*elsewhere_warnings(results), *run_findings(stored)]
    first += failure_warnings(results)
    first += (
        warning for name in results for warning in suite_warnings(summary["benchmarks"][name])
    )
    first += unranked_warnings(results)
    first += [_verdicts(results), *faint([*glossary.cautions(summary), *summary["notes"]])]
    blocks: list[Block] = [
        *faint([lead]),
        *([Paragraph(glossary.PARTIAL, "warning")] if summary["partial"] else []),
        Section("Findings", first),
        *(_benchmark(result, name, stored[name]) for name in results),
        Section("How to read this", list(_methods(summary))),
        tables.provenance(result),
    ]
    return Document(blocks, "report", _QUESTION, subject=", ".join(results))
