"""Which policy should act from this state?"""

import functools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from wamprobe_jax import stats
from wamprobe_jax.core.hashing import context_seeds, plain
from wamprobe_jax.routing.calls import Runner
from wamprobe_jax.routing.episodes import Played, by_phase, call_counts, play, preferring
from wamprobe_jax.routing.families import PHASES
from wamprobe_jax.routing.problem import Problem
from wamprobe_jax.routing.states import Ending
from wamprobe_jax.routing.tree import ALLOCATIONS
from wamprobe_jax.studies.base import (
    Curve,
    Estimate,
    Figure,
    Outcome,
    Progress,
    Study,
    Table,
    format_estimate,
)
from wamprobe_jax.studies.routing_setup import (
    Settings,
    build_runner,
    model_failures,
    shipped_variant,
)

if TYPE_CHECKING:
    from wamprobe_jax.routing.comparison import Trial

FIXED = "fixed hand-over"
_TRIAL_KEYS = {
    "roots",
    "continuations",
    "budgets",
    "exploration",
    "training_steps",
    "training_scenes",
}
_COSTS = ("scenes", "examples", "simulator steps")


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
    share = _mean(settings, values)[0]
    return share | {"ci": [end and max(end, 0.0) for end in share["ci"]]}


def _stacked(runs: Sequence[Played], field: str = "successes") -> np.ndarray:
    return np.stack([getattr(run, field) for run in runs])


def _gain(settings: Settings, change: np.ndarray) -> tuple[Estimate, float]:
    """The mean of `[seeds, N]` differences in success, with its p-value against zero.

    A bootstrap is too sure of a few scenes. So p is at least that of an exact sign-flip test in
    which all scenes that differ agree. And equal differences allow for the share of other scenes
    that could have gone unseen.
    """
    gain, p = _mean(settings, change)
    p = max(p, min(1.0, 2 * 0.5 ** np.count_nonzero(change.sum(0))))
    if (change == change.flat[0]).all():
        unseen = float(
            stats.clopper_pearson(0, change.shape[1], confidence=settings.confidence).high
        )
        gain["ci"] = [gain["mean"] + unseen * (end - gain["mean"]) for end in (-1, 1)]
    return gain, p


def _contests(
    settings: Settings, pairs: Sequence[tuple[Sequence[Played], Sequence[Played]]]
) -> list[dict[str, Any]]:
    """Each first against its second, paired by scene and by seed."""
    rows = []
    for ours, theirs in pairs:
        change = _stacked(ours).astype(int) - _stacked(theirs)
        gain, p = _gain(settings, change)
        won, lost = int((change > 0).sum()), int((change < 0).sum())
        counts = {"won": won, "lost": lost, "tied": change.size - won - lost}
        rows.append({"gain": gain, **counts, "p": p})
    adjusted = np.asarray(stats.benjamini_hochberg(np.array([row["p"] for row in rows])))
    return [row | {"q": float(q)} for row, q in zip(rows, adjusted, strict=True)]


def _verdict(settings: Settings, row: Mapping[str, Any]) -> str:
    low, high = (end or 0 for end in row["gain"]["ci"])
    if low <= 0 <= high or not row["p"] <= 1 - settings.confidence:
        return "cannot be told from"
    return "beats" if low > 0 else "loses to"


def _evidence(row: Mapping[str, Any]) -> str:
    episodes = f"winning {row['won']:,} and losing {row['lost']:,} of the episodes"
    return f"{format_estimate(row['gain'])}, {episodes}"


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
    contests = _contests(settings, [(ours, theirs) for theirs in others])
    contests = [{"against": n} | row for n, row in zip(list(methods)[1:], contests, strict=True)]
    outcome.findings.append(
        (f"The coordinator's {success} is", f"{format_estimate(rows[0][success])}.")
    )
    for row in contests:
        claim = f"It {_verdict(settings, row)} `{row['against']}`:"
        outcome.findings.append((claim, f"{_evidence(row)}."))
    outcome.tables += [
        Table("methods", f"Each method, on {settings.scenes} scenes", rows, True),
        Table("against", f"The coordinator's gain in {success}", contests, True),
    ]


def _add_allocation(
    outcome: Outcome, settings: Settings, success: str, trials: Sequence["Trial"]
) -> None:
    budgets = sorted(set(settings.budgets))
    runs = {(a, b): [trial.played[a, b] for trial in trials] for b in budgets for a in ALLOCATIONS}
    rates = {key: _share(settings, _stacked(played)) for key, played in runs.items()}
    contests = _contests(settings, [(runs["ucb", b], runs["uniform", b]) for b in budgets])
    contests = [{"continuations": b} | row for b, row in zip(budgets, contests, strict=True)]
    rows = [
        {
            "allocation": key[0],
            "continuations": key[1],
            success: rate,
            "simulator steps": round(np.mean([trial.costs[key].steps for trial in trials])),
            "roots exhausted": float(np.mean([trial.exhausted[key] for trial in trials])),
        }
        for key, rate in rates.items()
    ]
    parts = [f"at {row['continuations']}, {format_estimate(row['gain'])}" for row in contests]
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
        {"phase": phase} | {f"calls of {n}": int(c) for n, c in zip(runner.names, row, strict=True)}
        for phase, row in zip(PHASES, counts, strict=True)
    ]
    kinds = [ending.name.lower().replace("_", " ") for ending in Ending]
    by_family = dict(zip(runner.names, runner.endings, strict=True))
    endings = [
        {"family": name} | dict(zip(kinds, calls.tolist(), strict=True))
        for name, calls in by_family.items()
    ]
    outcome.tables += [
        Table("choices", "What the coordinator chose", choices),
        Table("endings", "How every call of the study ended", endings),
    ]
    if errors := [
        {"family": name, "phase": phase, "first error": runner.phase_errors[name][phase]}
        for name in runner.names
        for phase in PHASES
        if phase in runner.phase_errors.get(name, ())
    ]:
        outcome.tables.append(Table("errors", "What the families raised", errors))
    for name, calls in by_family.items():
        if failed := calls[Ending.RAISED :].sum():
            first = f" It first raised {runner.errors[name]}" if name in runner.errors else ""
            evidence = f"{failed:,} of its {calls.sum():,} calls.{first}"
            outcome.findings.append((f"`{name}` left failed edges:", evidence))


def _notes(settings: Settings, problem: Problem) -> list[str]:
    seeds, criterion = settings.training_seeds, problem.criterion
    success = f"`{criterion.name}`: `{criterion.condition}`"
    success = "the simulator's own flag" if problem.uses_success_flag else success
    covered = (
        f"{seeds} training seeds, each with its own training scenes, search, weights and batches"
        if seeds > 1
        else "not training noise, since there is one training seed"
    )
    notes = [
        f"Success is {success}, within {problem.max_steps} "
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
    if count := settings.training_scenes:
        notes.append(
            f"Each seed collects on {count:,} training scene{'s' if count > 1 else ''} only. Its "
            "roots, and the episodes of the other ways of collecting, start there again and again, "
            "each with new camera errors and samples."
        )
    if settings.writer is not None or settings.blocks_path:
        source = "were replayed from a file" if settings.blocks_path else "are an outside writer's"
        notes.append(f"The blocks of code {source}. `blocks.json` holds them.")
    return notes


def conduct(settings: Settings, progress: Progress) -> Outcome:
    runner = build_runner(settings, progress)
    # These need the `train` extra, which has just been checked.
    from wamprobe_jax.routing import comparison
    from wamprobe_jax.studies.routing_trials import TrialStore

    split = "test" if settings.scenes == "test" else "train"
    scenes = runner.scenes(split, settings.episodes, seed=settings.seed, stream=settings.scenes)
    numbers = np.arange(1, settings.training_seeds + 1).astype(str)
    seeds = context_seeds(numbers, settings.seed, 1, purpose="routing")[:, 0]
    fixed = {f"{name} only": preferring(index) for index, name in enumerate(runner.names)}
    fixed[FIXED] = by_phase(runner, settings.hand_over)
    unlearned = {name: play(runner, scenes, router) for name, router in fixed.items()}
    store = TrialStore(progress.work, runner, list(unlearned.values()), settings.blocks_path)

    def trial(number: str, seed: int) -> comparison.Trial:
        return comparison.trial(
            runner,
            scenes,
            seed=seed,
            progress=lambda what, *done: progress(f"seed {number}: {what}", *done),
            **settings.model_dump(include=_TRIAL_KEYS),
        )

    trials = [
        store.trial(number, functools.partial(trial, number, int(seed)))
        for number, seed in zip(numbers, seeds, strict=True)
    ]

    def learned(*names: str) -> dict[str, list[Played]]:
        return {name: [each.played[name] for each in trials] for name in names}

    methods = {
        **learned(comparison.COORDINATOR),
        **{name: [played] for name, played in unlearned.items()},
        **learned(comparison.PER_EPISODE, comparison.UNTRAINED, comparison.UNPAIRED),
    }
    outcome = Outcome(
        notes=_notes(settings, runner.problem), failures=model_failures(settings, runner)
    )
    success = f"success ({runner.problem.criterion.name})"
    _add_methods(outcome, settings, success, methods)
    if settings.budgets:
        _add_allocation(outcome, settings, success, trials)
    costs = []
    for name in (comparison.COORDINATOR, comparison.UNPAIRED, comparison.PER_EPISODE):
        means = np.mean([each.costs[name] for each in trials], 0).round().astype(int).tolist()
        row = {"method": name} | dict(zip(_COSTS, means, strict=True))
        if settings.training_scenes:
            row |= {"scenes": min(means[0], settings.training_scenes), "scene visits": means[0]}
        costs.append(row)
    outcome.tables.append(Table("budgets", "What each was trained on, in a mean seed", costs))
    _add_calls(outcome, runner, methods[comparison.COORDINATOR])
    return outcome


STUDY = Study(Settings, conduct, shipped_variant)
