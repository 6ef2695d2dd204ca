"""Where along its episodes a model goes wrong, in a run on a decision suite."""

from collections.abc import Iterator

from wamprobe_jax.decisions import PROGRESS_PHASES
from wamprobe_jax.reporting.charts.plots import Series, chart
from wamprobe_jax.reporting.content import tables
from wamprobe_jax.reporting.document import Block, Figure, Gallery, Paragraph, Section, Table
from wamprobe_jax.reporting.glossary import Json, Models, entries, is_baseline, marked
from wamprobe_jax.reporting.text import Prose, axis_title, number

_REGRET, _OPTIMISM, _CHANCE = "decision_regret", "decision_optimism", "chance_regret"
_RANDOM_PICK = "a random pick"


def _along(model: Json, metric: str) -> dict[str, Json]:
    """A model's estimate in each part of the episode that has one, in their order."""
    by_phase = ((phase, model["by_phase"].get(phase, {}).get(metric)) for phase in PROGRESS_PHASES)
    return {phase: entry for phase, entry in by_phase if entry and entry["n"]}


def _chance(models: Models) -> dict[str, Json]:
    """The regret of a random pick, which is the same for every model scored on all contexts."""
    whole = min(models.values(), key=lambda model: model["failure_count"] + model["pending"])
    return _along(whole, _CHANCE)


def _part(phase: str) -> str:
    return phase.removeprefix("progress ")


def _table(models: Models, metric: str) -> Table:
    by_model = {marked(name, model): _along(model, metric) for name, model in models.items()}
    by_model[_RANDOM_PICK] = _chance(models) if metric == _REGRET else {}
    phases = [
        phase for phase in PROGRESS_PHASES if any(phase in along for along in by_model.values())
    ]
    rows = [
        [name, *(tables.estimate(along.get(phase), "return") for phase in phases)]
        for name, along in by_model.items()
        if along
    ]
    title = f"{metric} by progress along the episode"
    return Table(title, ["model", *map(_part, phases)], rows, stacked=True)


def _weakest(name: str, model: Json, oracle: dict[str, Json]) -> Iterator[Paragraph]:
    """Where along the episode a model does worst.

    Measured against chance, since more is at stake in some parts of a task than in others.
    """
    regret, chance = _along(model, _REGRET), _along(model, _CHANCE)
    shares = {
        phase: regret[phase]["mean"] / entry["mean"]
        for phase, entry in chance.items()
        if phase in regret and entry["mean"]
    }
    if len(shares) < 2:
        return
    phase = max(shares, key=shares.__getitem__)
    if shares[phase]:
        text = (
            f"does worst against chance at {_part(phase)} of the episode, where it loses "
            f"{tables.estimate(regret[phase], 'return')}: {shares[phase]:.0%} of what "
            f"{_RANDOM_PICK} does."
        )
        if phase in oracle:
            text += f" The oracle loses {number(oracle[phase]['mean'])} there."
        yield Paragraph(text, lead=name)


def _sentences(models: Models) -> list[Paragraph]:
    users = (item for item in models.items() if not is_baseline(*item))
    oracle = _along(models["oracle"], _REGRET) if "oracle" in models else {}
    return [sentence for name, model in users for sentence in _weakest(name, model, oracle)]


def _series(name: str, along: dict[str, Json], style: int | None = None) -> Series:
    low, high = zip(*(entry["ci"] for entry in along.values()), strict=True)
    means = [entry["mean"] for entry in along.values()]
    return Series(name, [PROGRESS_PHASES[phase] for phase in along], means, low, high, style=style)


def _figure(models: Models, metric: str) -> Iterator[Figure]:
    lines = [
        _series(marked(name, model), along, style)
        for style, (name, model) in enumerate(models.items())
        if (along := _along(model, metric))
    ]
    if lines:
        chance = _chance(models) if metric == _REGRET else {}
        tops = [entry["mean"] for entry in chance.values()]
        drawn = chart(
            lines,
            x_title="progress along the episode (%)",
            y_title=axis_title(metric, "return"),
            y_range=(0, max(tops, default=0)),
            guide=_series(_RANDOM_PICK, chance) if chance else None,
        )
        yield Figure("", [drawn], metric)


def in_terminal(models: Models) -> list[Block]:
    """The regret along the episode, for a terminal. Nothing unless on a decision suite."""
    return [_table(models, _REGRET), *_sentences(models)] if entries(models, _REGRET) else []


def in_report(models: Models) -> list[Block]:
    """The section on regret and optimism along the episode. Only a decision suite has it."""
    if not (metrics := [name for name in (_REGRET, _OPTIMISM) if entries(models, name)]):
        return []
    figures = [figure for metric in metrics for figure in _figure(models, metric)]
    blocks: list[Block] = [*_sentences(models), Gallery(figures)]
    blocks += (_table(models, metric) for metric in metrics)
    remedy = "as `oracle` shows" if "oracle" in models else "so add `oracle` to see how much"
    note = Prose(
        "Contexts are grouped by the share of their episode that lies before them. The true model "
        f"has some regret too, {remedy}."
    )
    return [Section("Where along the task it goes wrong", blocks, [note])]
