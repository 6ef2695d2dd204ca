"""The reports of `mpc`."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from wamprobe_jax.reporting import glossary
from wamprobe_jax.reporting.charts.branches import episode_key, episode_pictures
from wamprobe_jax.reporting.charts.plots import Series, chart
from wamprobe_jax.reporting.charts.scenes import last_scenes, scene_key
from wamprobe_jax.reporting.content import tables
from wamprobe_jax.reporting.document import (
    Block,
    Cell,
    Document,
    Figure,
    Gallery,
    Paragraph,
    Section,
    Table,
    faint,
    findings,
)
from wamprobe_jax.reporting.glossary import Json, marked
from wamprobe_jax.reporting.text import SKIPPED, counted, number, probability
from wamprobe_jax.runtime.result import Result, elsewhere_notes, verdict_sentence
from wamprobe_jax.storage.mpc_types import EpisodeEstimates, MpcSummary, ScorerResult

Scorers = Mapping[str, ScorerResult]
"""`summary["results"][ENVIRONMENT]`"""


def is_closed_loop(result: Result) -> bool:
    return result.summary.get("kind") == "mpc"


def _cell(metrics: EpisodeEstimates, name: str) -> Cell:
    entry = metrics.get(name)
    return tables.estimate(entry, entry["unit"] if entry else "")


def _criterion(metrics: EpisodeEstimates) -> str | None:
    return metrics["success"].get("criterion") if "success" in metrics else None


def _outcomes(title: str, models: Scorers, by_scorer: Sequence[EpisodeEstimates]) -> Table:
    """A row for each scorer, from its entry of `by_scorer`, which holds its metrics."""
    names = ["success", "success_if_unsolved", "return", "length", "utility_gain", "exploitability"]
    names = [name for name in names if any(name in metrics for metrics in by_scorer)]
    if "success_if_unsolved" in names:  # Towards a goal, the return is the success.
        names.remove("return")
    criterion = _criterion(by_scorer[0])
    header = [f"success ({criterion})" if name == "success" else name for name in names]
    rows = [
        [marked(*model), *(_cell(metrics, name) for name in names)]
        for model, metrics in zip(models.items(), by_scorer, strict=True)
    ]
    return Table(title, ["scorer", *header], rows, stacked=True)


def _breakdowns(models: Scorers) -> Iterator[Table]:
    by_task = [model["by_task"] for model in models.values()]
    by_split = [model["by_split"] for model in models.values()]
    for kind, groups in (("task", by_task), ("split", by_split)):
        for label in groups[0] if len(groups[0]) > 1 else ():
            yield _outcomes(f"The {kind} {label}", models, [group[label] for group in groups])


def _gains(models: Scorers) -> Table:
    # Imported on use, so that the report of an open-loop run does not load the planners.
    from wamprobe_jax.control.config import REFERENCES
    from wamprobe_jax.control.summary import gain_name

    references = [name for name in REFERENCES if name in models]
    rows = [
        [marked(name, model), *(_cell(model["metrics"], gain_name(r)) for r in references)]
        for name, model in models.items()
        if not model["reference"]
    ]
    return Table("Return gained over each reference", ["scorer", *references], rows)


def _flips(rows: Sequence[Json], criterion: str | None) -> Table:
    cells = [
        {
            "scorer": row["b"],
            "against": row["a"],
            "change in success": tables.difference(row),
            "won": str(row["won"]),
            "lost": str(row["lost"]),
            "McNemar's p": probability(row["p"]),
            "q": probability(row["q"]),
        }
        for row in rows
        if row["metric"] == "success"
    ]
    return Table.of(f"Episodes won and lost ({criterion})", cells, 2)


def _milliseconds(seconds: float | None) -> str:
    return SKIPPED if seconds is None else number(1000 * seconds)


def _cost(name: str, model: ScorerResult) -> dict[str, Cell]:
    cost = model["efficiency"]
    peak = number((cost["peak_memory_bytes"] or 0) / 1e9)
    return {
        "scorer": marked(name, model),
        "scores from": model["scores_from"].replace("_", " "),
        "runs": "compiled" if cost["compiled"] else "in turn",
        "first call (s)": number(cost["first_call_seconds"]),
        "ms a decision": _milliseconds(cost["seconds_per_decision"]),
        "ms a success": _milliseconds(cost["seconds_per_success"]),
        "candidate steps/s": number(cost["candidate_steps_per_second"]),
        "sampling steps": str(cost["sampling_steps"] or SKIPPED),
        "peak GB so far": f"{peak} ({cost['peak_memory_of']})",
        "Pareto front": "yes" if cost["pareto"] else "no",
    }


def _figures(models: Scorers) -> Iterator[Figure]:
    points, curves = {}, []
    for style, (name, model) in enumerate(models.items()):
        gain, cost = model["metrics"]["utility_gain"], model["efficiency"]["seconds_per_decision"]
        x, y, low, high = ([value] for value in (1000 * cost, gain["mean"], *gain["ci"]))
        points[name] = Series(marked(name, model), x, y, low, high, line=False, style=style)
        if curve := model["curves"].get("exploitability"):
            low, high = map(list, zip(*curve["ci"], strict=True))
            label, counts = marked(name, model), curve["candidates"]
            curves.append(Series(label, counts, curve["mean"], low, high, style=style))
    front = sorted(
        (point.x[0], point.y[0])
        for name, point in points.items()
        if models[name]["efficiency"]["pareto"]
    )
    line = Series("Pareto front", [p[0] for p in front], [p[1] for p in front])
    titles: Any = {"x_title": "time for a decision (ms)", "y_title": "utility_gain (return)"}
    caption = "Gain over random choice, against cost. The front leaves out scorers marked *."
    yield Figure(caption, [chart(list(points.values()), **titles, log_x=True, guide=line)])
    if curves:
        titles = {"x_title": "candidates", "y_title": "predicted less true (return)"}
        caption = "Exploitability: how far the best-scored candidate falls short of its promise."
        yield Figure(caption, [chart(curves, **titles, log_x=True, y_range=(0, 0))])


def _cautions(models: Scorers) -> Iterator[tuple[str, str]]:
    for name, model in models.items():
        length = model["metrics"].get("length")
        if model["nan_scores"]:
            held = counted(model["blind_decisions"], "decision")
            yield (
                f"{name} gave {counted(model['nan_scores'], 'score')} of NaN or infinity.",
                f"None was preferred to a number. "
                f"At {held} no score was usable, and the choice was random."
                + (" A chance of termination outside 0 to 1 counts as NaN." if length else ""),
            )
        if model.get("ignores_ends") and length and length["terminated"]:
            yield (
                f"{name} predicts no termination, so it plans as if no episode could end.",
                f"The environment ended {length['terminated']:,} of its "
                f"{counted(length['n'], 'episode')}. Return wp.Transition(..., terminated=...).",
            )
        if model["failure_count"]:
            yield (
                f"Under {name}, {counted(model['failure_count'], 'episode')} went unstable.",
                "They are left out of its means, and listed in summary.json.",
            )


def _claims(benchmark: str, models: Scorers) -> Iterator[tuple[str, str]]:
    """The findings on the user's models, or on the first scorer if there are none."""
    users = [(name, model) for name, model in models.items() if not model["reference"]]
    for name, model in users or list(models.items())[:1]:
        metrics = model["metrics"]
        evidence = f"Its gain in return is {_cell(metrics, 'utility_gain')}"
        if "oracle" in models and name != "oracle":
            evidence += f", and the oracle's {_cell(models['oracle']['metrics'], 'utility_gain')}"
        yield f"On {benchmark}, {name} {verdict_sentence(model)}.", f"{evidence}."
    yield from _cautions(models)


def _floors(result: Result[MpcSummary]) -> Iterator[tuple[str, str]]:
    """What a success towards goals from data is worth."""
    for name, benchmark in result.summary["benchmarks"].items():
        if goals := benchmark.get("goals"):
            solved, chance = (
                "{:.0%} [{:.0%}, {:.0%}]".format(share["mean"], *share["ci"])
                for share in (goals["starts_solved"], goals["random_actions"])
            )
            yield (
                f"On {name}, random actions reach {chance} of the goals.",
                f"Each goal is {counted(goals['steps'], 'step')} on in a recorded episode, and "
                f"{solved} of the episodes start solved. success_if_unsolved leaves those out.",
            )


def _method(result: Result[MpcSummary]) -> str:
    return (
        f"Brackets are {glossary.level(result.summary['settings'])} intervals over episodes: exact "
        "for success, and bootstrapped otherwise. Scorers marked * read the simulator or its "
        "expert."
    )


def _notes(result: Result[MpcSummary]) -> Iterator[str]:
    """The references that could not play, and what each simulator says of itself."""
    from wamprobe_jax.control.summary import gain_name

    for name, models in result.summary["results"].items():
        for reference in result.summary["settings"]["references"]:
            if why := models["random"]["skipped"].get(gain_name(reference)):
                yield f"On {name}, {reference} is left out, as {why}."
        yield from result.summary["benchmarks"][name].get("notes", ())


def _findings(result: Result[MpcSummary]) -> list[Paragraph]:
    claims = (claim for item in result.summary["results"].items() for claim in _claims(*item))
    return [*findings([*claims, *_floors(result)]), *faint([*_notes(result), _method(result)])]


def _headline(result: Result[MpcSummary], name: str) -> Table:
    benchmark, models = result.summary["benchmarks"][name], result.summary["results"][name]
    of = "of up to" if "length" in models["random"]["metrics"] else "of"
    size = f"{counted(benchmark['episodes'], 'episode')} {of} {counted(benchmark['steps'], 'step')}"
    weighted = ", averaged over episodes and not tasks" if len(benchmark["tasks"]) > 1 else ""
    table = _outcomes(f"{name}: {size}{weighted}", models, [m["metrics"] for m in models.values()])
    return table._replace(note=" ".join(elsewhere_notes({name: models})))


def _episodes(examples: Json) -> Section:
    is_game = "entities" in examples
    shown = examples["entities" if is_game else "fields"]
    pictures, key = (last_scenes, scene_key) if is_game else (episode_pictures, episode_key)
    what = (
        "Each picture shows the last step." if is_game else "A marker shows where each path ends."
    )
    rows = [
        Figure("", pictures(shown, scorers), id_) for id_, scorers in examples["episodes"].items()
    ]
    note = f"The first episodes, whatever their outcome. {what}"
    blocks = [Gallery([Figure("", [key(shown)])]), Gallery(rows, "rows")]
    return Section("Episodes side by side", blocks, [note], page_only=True)


def _benchmark(result: Result[MpcSummary], name: str, models: Scorers) -> Section:
    first = next(iter(models.values()))
    compared = [row for row in result.comparisons["comparisons"] if row["benchmark"] == name]
    flips = _flips(compared, _criterion(first["metrics"]))
    timing = (
        f"Times are for one episode's share of a batch, on {first['efficiency']['device']}. A "
        "compiled episode's time includes the steps that it executes."
    )
    costs = Table.of("Cost", [_cost(*item) for item in models.items()], 3)
    details = [_gains(models), flips, costs, *_breakdowns(models)]
    blocks: list[Block] = [
        _headline(result, name),
        Section("Gain and cost", [Gallery(list(_figures(models))), *details], [timing]),
        _episodes(result.examples["examples"][name]),
    ]
    return Section(name, blocks, kind="benchmark")


def report(result: Result[MpcSummary]) -> Document:
    """The full report of a closed-loop run."""
    settings = result.summary["settings"]
    planner = settings["planner"]
    lead = (
        f"The planner is {planner['kind']}: {counted(planner['iterations'], 'round')} of "
        f"{counted(planner['candidates'], 'candidate')}, {counted(planner['horizon'], 'step')} "
        f"long, of which it executes {planner['execute']}. Every scorer has the same starts, "
        "noise and candidate draws."
    )
    keys = [key for key in ("discount", "reward_scale", "end_penalty") if key in planner]
    if keys:
        lead += f" Its scores use {', '.join(f'{key} {planner[key]:g}' for key in keys)}."
    if "idle_when" in planner:
        lead += f" It takes the no-op when {planner['idle_when']}."
    software = {key: value for key, value in result.metadata.items() if key != "run"}
    facts = [tables.facts("Settings", settings), tables.facts("Software", software)]
    blocks: list[Block] = [Paragraph(lead), Section("Findings", _findings(result))]
    blocks += (_benchmark(result, *item) for item in result.summary["results"].items())
    blocks.append(Section("Provenance", facts))
    has_ends = any("length" in m["random"]["metrics"] for m in result.summary["results"].values())
    title = f"Does the model help to control the {'agent' if has_ends else 'robot'}?"
    return Document(blocks, "mpc", title, _method(result))


def summary(result: Result[MpcSummary]) -> Document:
    """Each scorer's outcomes and the findings, for a terminal or a notebook."""
    headlines = (_headline(result, name) for name in result.summary["results"])
    return Document([*headlines, *_findings(result)])
