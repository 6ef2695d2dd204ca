"""Shorter views of a run: for a terminal, a notebook, a paper, a model card and a spreadsheet."""

from collections.abc import Iterator

from wamprobe_jax.reporting import glossary
from wamprobe_jax.reporting.content import decisions, tables, verdicts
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
    Paragraph,
    Records,
    Section,
    Table,
    faint,
)
from wamprobe_jax.reporting.glossary import GROUPS, Json, Models, is_baseline
from wamprobe_jax.reporting.text import counted
from wamprobe_jax.runtime.result import Result, elsewhere_notes, verdict_sentence

_LEAST_HEADLINES = 4
_LEFT_TO_THE_PAGE = ("ads", "shuffle_drop", "normalized_regret")
_OF_EPISODES = ("action_cost_spearman", "reward_error", "termination_brier", "termination_accuracy")
_SCOPE = (
    "These figures hold for the suites, splits and horizons above. They are open-loop, and say "
    "nothing of other tasks or longer horizons. There is no overall score."
)


def _how_to_read(summary: Json) -> list[str]:
    notes = [f"Means with {glossary.level(summary['settings'])} intervals."]
    notes += glossary.cautions(summary)
    return [glossary.PARTIAL, *notes] if summary["partial"] else notes


def _headline_tables(benchmark: Json, models: Models) -> Iterator[Table]:
    """The headline metrics, for a terminal.

    An environment's ranking, rewards and ends get a table of their own, which is never cut.
    """
    names = glossary.metric_names(models)
    shown, apart = glossary.leading(benchmark, models), []
    if len(names) > len(shown):
        shown = [name for name in shown if name not in _LEFT_TO_THE_PAGE]
    if set(shown) & set(_OF_EPISODES):
        apart = [name for name in shown if glossary.term(name).section == "control"]
    if usual := [name for name in shown if name not in apart]:
        table = tables.by_model("", models, usual, brief=True)
        optional = table.header[1 + _LEAST_HEADLINES :] if len(names) > len(shown) else ()
        yield table._replace(optional=[[title] for title in optional], stacked=True)
    if apart:
        yield tables.by_model("", models, apart, brief=True)._replace(stacked=True)


def _benchmark_summary(benchmark_name: str, benchmark: Json, models: Models) -> Iterator[Block]:
    yield from _headline_tables(benchmark, models)
    yield from verdicts.main_tests(models)
    if metric := glossary.task_metric(benchmark, models):
        yield tables.task_scores(benchmark, models, metric, brief=True)._replace(stacked=True)
    yield from decisions.in_terminal(models)
    yield from faint([glossary.basis(benchmark)])
    yield tables.latency_by_steps(models, metrics=0)
    yield from verdicts.sentences(models)
    yield from elsewhere_warnings({benchmark_name: models})
    yield from failure_warnings({benchmark_name: models})
    yield from (*unranked_warnings({benchmark_name: models}), *suite_warnings(benchmark))
    yield from (Paragraph(f"Note: {note}") for note in plain_notes(benchmark))


def terminal_summary(result: Result) -> Document:
    """Each benchmark's headline metrics, verdicts and failures, and then findings and notes."""
    summary = result.summary
    blocks: list[Block] = []
    for name, models in summary["results"].items():
        benchmark, level = summary["benchmarks"][name], glossary.level(summary["settings"])
        title = f"{name}: {glossary.size(benchmark)}, {level} intervals"
        blocks.append(
            Section(title, list(_benchmark_summary(name, benchmark, glossary.users_first(models))))
        )
    blocks += [*run_findings(summary["results"]), *faint(glossary.cautions(summary))]
    blocks += (Paragraph(f"Note: {note}") for note in summary["notes"])
    if summary["partial"]:
        blocks.append(Paragraph(glossary.PARTIAL, "warning"))
    return Document(blocks)


def notebook_summary(result: Result) -> Document:
    """Each model's verdict and headline metrics, on each benchmark."""
    summary = result.summary
    blocks: list[Block] = []
    for name, stored in summary["results"].items():
        models, benchmark = glossary.users_first(stored), summary["benchmarks"][name]
        size = glossary.size(benchmark)
        scores = tables.by_model("", models, glossary.leading(benchmark, models))
        rows = [
            [label, verdict_sentence(model), *cells]
            for (label, *cells), model in zip(scores.rows, models.values(), strict=True)
        ]
        blocks.append(Table(f"{name}: {size}", ["model", "verdict", *scores.header[1:]], rows, 2))
        blocks += suite_warnings(benchmark)
    blocks += [*faint(_how_to_read(summary)), *failure_warnings(summary["results"])]
    blocks += unranked_warnings(summary["results"])
    return Document(blocks)


def paper_tables(result: Result) -> Document:
    """For each benchmark: the headline metrics, each section, the score by task, and tests."""
    sections = []
    for name, models in result.summary["results"].items():
        benchmark = result.summary["benchmarks"][name]
        metrics = glossary.leading(benchmark, models)
        shown = [tables.by_model(glossary.size(benchmark), models, metrics)] if metrics else []
        shown += (tables.by_metric(key, models, m) for key, m in tables.sections(models).items())
        shown += tables.breakdowns(benchmark, models, "task")[:1]
        shown.append(tables.primary_comparisons(result, name))
        titled = [table._replace(title=f"{name}: {table.title}") for table in shown]
        sections.append(
            Section(name, titled, [*elsewhere_notes({name: models}), glossary.basis(benchmark)])
        )
    return Document(sections, method=" ".join(_how_to_read(result.summary)))


def _card_section(result: Result, benchmark: str, name: str) -> Section:
    """One benchmark's part of a model's card."""
    models, described = (result.summary[key][benchmark] for key in ("results", "benchmarks"))
    model, alone = models[name], {name: models[name]}
    baselines = ("oracle", "copy-last", "action-only")
    beside = {key: models[key] for key in (name, *baselines) if key in models}
    verdict = (
        f"On {glossary.size(described)}, {name} {verdict_sentence(model)}: "
        f"{model['verdict']['test']}. It has failures in "
        f"{counted(model['failure_count'], 'context')}. {glossary.basis(described)}"
    )
    shown = [verdicts.every_test(model, "The verdict's tests")]
    shown += (tables.by_metric(title, beside, m) for title, m in tables.sections(alone).items())
    shown += (table for kind in GROUPS for table in tables.breakdowns(described, alone, kind))
    shown += [tables.efficiency(alone), tables.failures(alone)]
    shown.append(tables.skips(described, alone)._replace(title="Not measured"))
    shown += [tables.tasks(described), tables.suite_facts(described)]
    shown.append(tables.model_facts(result, benchmark, name)._replace(title="Model"))
    warnings = [*suite_warnings(described), *unranked_warnings({benchmark: alone})]
    return Section(benchmark, [*warnings, *shown], [verdict.strip()])


def model_cards(result: Result) -> Document:
    """One card for each of the user's models, or for each baseline in a run of only those."""
    cards: dict[str, list[Section]] = {}
    for benchmark, models in result.summary["results"].items():
        for name in [name for name in models if not is_baseline(name, models[name])] or models:
            cards.setdefault(name, []).append(_card_section(result, benchmark, name))
    scope = Section("Scope", [], [_SCOPE, *_how_to_read(result.summary)])
    ending = [scope, tables.provenance(result)]
    return Document([Section(f"Model card: {name}", card + ending) for name, card in cards.items()])


def _estimates(summary: Json) -> Iterator[Json]:
    for benchmark, models in summary["results"].items():
        tasks = summary["benchmarks"][benchmark]["tasks"]
        for name, model in models.items():
            groups = {("overall", ""): model["metrics"]}
            for kind in GROUPS:
                if len(by_label := model.get(f"by_{kind}", {})) > 1:
                    groups |= {(kind, label): metrics for label, metrics in by_label.items()}
            names = {"benchmark": benchmark, "model": name, "privileged": model["privileged"]}
            names["partial"] = summary["partial"]
            names["elsewhere"] = model["verdict"].get("elsewhere")
            for (kind, label), metrics in groups.items():
                judged = {label: tasks[label]} if kind == "task" else tasks
                names["success_criterion"] = glossary.criteria(judged)
                for metric, entry in metrics.items():
                    yield {**entry, **names, "by": kind, "group": label, "metric": metric}


def records(result: Result) -> Records:
    """Every estimate of an open-loop or closed-loop run: overall, and for each group."""
    names = "benchmark model privileged by group metric unit better mean ci_low ci_high"
    counts = "median sd n undefined failed worst_case_mean degenerate partial success_criterion"
    header = f"{names} {counts}".split()
    if elsewhere_notes(result.summary["results"]):
        header.append("elsewhere")
    return Records(header, _estimates(result.summary))
