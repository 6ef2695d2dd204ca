"""Which policy should act from this state?"""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np
from pydantic import Field

from wamprobe_jax import stats
from wamprobe_jax.core.errors import InputError, require, unknown_name
from wamprobe_jax.core.hashing import context_seeds, plain
from wamprobe_jax.core.user_code import load_user_object
from wamprobe_jax.routing.calls import MAX_FAMILIES, Runner
from wamprobe_jax.routing.episodes import Played, by_phase, call_counts, play, preferring
from wamprobe_jax.routing.families import PHASES, Family
from wamprobe_jax.routing.modular import MODULAR
from wamprobe_jax.routing.pick_and_place import PICK_AND_PLACE
from wamprobe_jax.routing.problem import Problem, Weights
from wamprobe_jax.routing.states import Ending
from wamprobe_jax.routing.tree import ALLOCATIONS, MAX_CONTINUATIONS
from wamprobe_jax.runtime.config import Whole
from wamprobe_jax.studies import base
from wamprobe_jax.studies.base import Curve, Estimate, Figure, Outcome, Progress, Study, Table
from wamprobe_jax.studies.base import format_estimate as said

if TYPE_CHECKING:
    from wamprobe_jax.routing.comparison import Trial

FIXED = "fixed hand-over"
Budget = Annotated[Whole, Field(ge=1, le=MAX_CONTINUATIONS)]


class Settings(base.Settings):
    """`problem` and each of `families` is a built-in's name, or `file.py:object`."""

    problem: Any = "pick-and-place"
    families: tuple[Any, ...] = Field(min_length=2, max_length=MAX_FAMILIES)
    hand_over: dict[str, str]
    weights: dict[Literal["perception", "manipulation", "success"], float] | None = None
    scenes: Literal["test", "validation"] = "test"
    episodes: Whole = Field(ge=2, le=1_000_000)
    training_seeds: Whole = Field(ge=1, le=100)
    roots: Whole = Field(ge=1, le=1_000_000)
    continuations: Budget = 20
    budgets: tuple[Budget, ...] = Field((), max_length=16)
    exploration: float = Field(1.0, ge=0)
    training_steps: Whole = Field(ge=1, le=10_000_000)
    demonstrations: Whole = Field(ge=1, le=100_000)
    cloning_steps: Whole = Field(ge=1, le=10_000_000)


def _loaded(entry: Any, kind: type, built_in: Mapping[str, Any]) -> Any:
    if isinstance(entry, dict) and set(entry) == {"source"}:
        entry = entry["source"]
    if isinstance(entry, str) and ":" not in entry:
        if entry not in built_in:
            raise unknown_name(kind.__name__.lower(), entry, built_in)
        return built_in[entry]
    found = load_user_object(entry) if isinstance(entry, str) else entry
    if not isinstance(found, kind):
        raise InputError(f"{entry!r} must name a wamprobe_jax.routing.{kind.__name__}.")
    return found


def _runner(settings: Settings, progress: Progress) -> Runner:
    """Everything is checked before the learned family is trained."""
    from wamprobe_jax.routing.end_to_end import UNTRAINED, end_to_end

    problem = _loaded(settings.problem, Problem, {"pick-and-place": PICK_AND_PLACE})
    built_in = {family.name: family for family in (MODULAR, UNTRAINED)}
    families = [_loaded(entry, Family, built_in) for entry in settings.families]
    if problem.layout != PICK_AND_PLACE.layout and {*families} & {*built_in.values()}:
        raise InputError("The built-in families work only on pick-and-place. Name your own.")
    if settings.weights is not None:
        weights = dataclasses.asdict(problem.weights) | dict(settings.weights)
        problem = dataclasses.replace(problem, weights=Weights(**weights))
    by_phase(Runner(problem, families), settings.hand_over)
    if UNTRAINED in families:
        families[families.index(UNTRAINED)] = end_to_end(
            demonstrations=settings.demonstrations,
            steps=settings.cloning_steps,
            progress=lambda done, total, _: progress("cloning the expert", done, total),
        )
    return Runner(problem, families)


def _mean(settings: Settings, values: np.ndarray) -> tuple[Estimate, float]:
    """Of `[seeds, N]` values or differences, resampling both, with the p-value against zero."""
    values = np.broadcast_to(values, (settings.training_seeds, values.shape[1])).astype(np.float32)
    test = stats.crossed_test(
        settings.seed,
        np.zeros_like(values[:1]),
        values,
        resamples=settings.bootstrap,
        confidence=settings.confidence,
    )
    ends = plain(np.clip([test.low, test.high], -1, 1).tolist())
    return {"mean": float(values.mean(dtype=float)), "ci": ends}, float(test.p_value)


def _share(settings: Settings, values: np.ndarray) -> Estimate:
    """The same for values from 0 to 1. Successes that no seed changes get an exact interval."""
    if values.dtype == bool and (values == values[:1]).all():
        exact = stats.clopper_pearson(
            values[0].sum(), values.shape[1], confidence=settings.confidence
        )
        return {"mean": float(values.mean()), "ci": [float(exact.low), float(exact.high)]}
    found = _mean(settings, values)[0]
    return found | {"ci": [end and max(end, 0.0) for end in found["ci"]]}


def _stacked(runs: Sequence[Played], field: str = "successes") -> np.ndarray:
    return np.stack([getattr(run, field) for run in runs])


def _contests(
    settings: Settings, pairs: Sequence[tuple[Sequence[Played], Sequence[Played]]]
) -> list[dict[str, Any]]:
    """Each first against its second, paired by scene and by seed."""
    rows = []
    for ours, theirs in pairs:
        change = _stacked(ours).astype(int) - _stacked(theirs)
        gain, p = _mean(settings, change)
        won, lost = int((change > 0).sum()), int((change < 0).sum())
        counts = {"won": won, "lost": lost, "tied": change.size - won - lost}
        rows.append({"gain": gain, **counts, "p": p})
    adjusted = np.asarray(stats.benjamini_hochberg(np.array([row["p"] for row in rows])))
    return [row | {"q": float(q)} for row, q in zip(rows, adjusted, strict=True)]


def _verdict(row: Mapping[str, Any]) -> str:
    low, high = (end or 0 for end in row["gain"]["ci"])
    return "beats" if low > 0 else "loses to" if high < 0 else "cannot be told from"


def _evidence(row: Mapping[str, Any]) -> str:
    return f"{said(row['gain'])}, with {row['won']:,} episodes won and {row['lost']:,} lost"


def _add_methods(
    outcome: Outcome, settings: Settings, success: str, methods: Mapping[str, Sequence[Played]]
) -> None:
    rows: list[dict[str, Any]] = [
        {
            "method": name,
            success: _share(settings, _stacked(runs)),
            "return": _share(settings, _stacked(runs, "returns")),
            "steps an episode": float(_stacked(runs, "steps").mean()),
        }
        for name, runs in methods.items()
    ]
    ours, *others = methods.values()
    contests = _contests(settings, [(ours, own) for own in others])
    contests = [{"against": n} | own for n, own in zip(list(methods)[1:], contests, strict=True)]
    outcome.findings.append((f"The coordinator's {success} is", f"{said(rows[0][success])}."))
    for row in contests:
        claim = f"It {_verdict(row)} `{row['against']}`:"
        outcome.findings.append((claim, f"{_evidence(row)}."))
    outcome.tables += [
        Table("methods", f"Each method, on {settings.scenes} scenes", rows, True),
        Table("against", f"The coordinator's gain in {success}", contests, True),
    ]


def _add_allocation(
    outcome: Outcome, settings: Settings, success: str, trials: Sequence["Trial"]
) -> None:
    budgets = sorted(set(settings.budgets))
    runs = {(a, b): [own.played[a, b] for own in trials] for b in budgets for a in ALLOCATIONS}
    rates = {key: _share(settings, _stacked(own)) for key, own in runs.items()}
    contests = _contests(settings, [(runs["ucb", b], runs["uniform", b]) for b in budgets])
    contests = [{"continuations": b} | own for b, own in zip(budgets, contests, strict=True)]
    rows = [
        {
            "allocation": key[0],
            "continuations": key[1],
            success: rate,
            "simulator steps": round(np.mean([own.costs[key].steps for own in trials])),
            "roots exhausted": float(np.mean([own.exhausted[key] for own in trials])),
        }
        for key, rate in rates.items()
    ]
    parts = [f"at {row['continuations']}, {said(row['gain'])}" for row in contests]
    outcome.findings.append(("UCB's gain over uniform allocation is:", "; ".join(parts) + "."))
    outcome.tables += [
        Table("allocation", "Coordinators by allocation and budget", rows),
        Table("ucb_against_uniform", f"UCB's gain in {success}", contests),
    ]
    curves = [Curve(name, budgets, [rates[name, b] for b in budgets]) for name in ALLOCATIONS]
    caption = f"The coordinator's {success}, against the search's budget."
    titles = "continuations a root", "success (share of episodes)"
    outcome.figures.append(Figure("allocation", caption, *titles, curves, log_x=True))


def _add_calls(outcome: Outcome, runner: Runner, ours: Sequence[Played]) -> None:
    counts = call_counts([run.edges for run in ours], len(runner.names))
    choices = [
        {"phase": phase} | {f"calls of {n}": int(c) for n, c in zip(runner.names, own, strict=True)}
        for phase, own in zip(PHASES, counts, strict=True)
    ]
    kinds = [ending.name.lower().replace("_", " ") for ending in Ending]
    endings = [
        {"family": name} | dict(zip(kinds, own.tolist(), strict=True))
        for name, own in zip(runner.names, runner.endings, strict=True)
    ]
    outcome.tables += [
        Table("choices", "What the coordinator chose", choices),
        Table("endings", "How every call of the study ended", endings),
    ]
    for name, own in zip(runner.names, runner.endings, strict=True):
        if failed := own[Ending.RAISED :].sum():
            first = f" It first raised {runner.errors[name]}" if name in runner.errors else ""
            evidence = f"{failed:,} of its {own.sum():,} calls.{first}"
            outcome.findings.append((f"`{name}` left failed edges:", evidence))


def _notes(settings: Settings, problem: Problem) -> list[str]:
    seeds, criterion = settings.training_seeds, problem.criterion
    covered = (
        f"{seeds} training seeds, each with its own training scenes, search, weights and batches"
        if seeds > 1
        else "not training noise, since there is one training seed"
    )
    return [
        f"Success is `{criterion.name}`: `{criterion.condition}`, within {problem.max_steps} "
        f"steps and {problem.max_calls} calls. This is RoboAware's method (arXiv 2610.11480) on "
        f"the task {problem.simulator.task.name}, and no reproduction of that paper's figures.",
        f"Intervals cover the draw of {settings.episodes:,} scenes, and {covered}. The families "
        "are held fixed. Won, lost and tied count each scene once for each seed. q is "
        "Benjamini-Hochberg's, within a table.",
        "The unpaired coordinator, and the one choice per episode, get as many simulator steps "
        f"as the search spent on {settings.continuations} continuations from each of "
        f"{settings.roots:,} roots. A family that runs alone gives way, in a phase that bars it, "
        "to the first that is allowed.",
    ]


def conduct(settings: Settings, progress: Progress) -> Outcome:
    for module in ("flax", "optax", "orbax.checkpoint"):
        require(module, extra="train")
    from wamprobe_jax.routing import comparison
    from wamprobe_jax.studies.routing_trials import TrialStore

    runner = _runner(settings, progress)
    split = "test" if settings.scenes == "test" else "train"
    scenes = runner.scenes(split, settings.episodes, seed=settings.seed, stream=settings.scenes)
    sizes = {"roots", "continuations", "budgets", "exploration", "training_steps"}
    numbers = np.arange(1, settings.training_seeds + 1).astype(str)
    seeds = context_seeds(numbers, settings.seed, 1, purpose="routing")[:, 0]
    fixed = {f"{name} only": preferring(index) for index, name in enumerate(runner.names)}
    fixed[FIXED] = by_phase(runner, settings.hand_over)
    unlearned = {name: play(runner, scenes, router) for name, router in fixed.items()}
    store = TrialStore(progress.work, runner, list(unlearned.values()))

    def trial(number: str, seed: int) -> comparison.Trial:
        return comparison.trial(
            runner,
            scenes,
            seed=seed,
            progress=lambda what, *done: progress(f"seed {number}: {what}", *done),
            **settings.model_dump(include=sizes),
        )

    trials = [
        store.trial(number, functools.partial(trial, number, int(seed)))
        for number, seed in zip(numbers, seeds, strict=True)
    ]

    def learned(*names: str) -> dict[str, list[Played]]:
        return {name: [own.played[name] for own in trials] for name in names}

    methods = {
        **learned(comparison.COORDINATOR),
        **{name: [played] for name, played in unlearned.items()},
        **learned(comparison.PER_EPISODE, comparison.UNTRAINED, comparison.UNPAIRED),
    }
    outcome = Outcome(notes=_notes(settings, runner.problem))
    success = f"success ({runner.problem.criterion.name})"
    _add_methods(outcome, settings, success, methods)
    if settings.budgets:
        _add_allocation(outcome, settings, success, trials)
    costs = []
    for name in (comparison.COORDINATOR, comparison.UNPAIRED, comparison.PER_EPISODE):
        means = np.mean([own.costs[name] for own in trials], 0).round().astype(int).tolist()
        columns = ("scenes", "examples", "simulator steps")
        costs.append({"method": name} | dict(zip(columns, means, strict=True)))
    outcome.tables.append(Table("budgets", "What each was trained on, in a mean seed", costs))
    _add_calls(outcome, runner, methods[comparison.COORDINATOR])
    return outcome


STUDY = Study(Settings, conduct)
