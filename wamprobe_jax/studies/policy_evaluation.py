"""Does a world model rank policies as the simulator does?"""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from pydantic import Field

from wamprobe_jax import stats
from wamprobe_jax.control.config import MAX_EPISODE_STEPS, MAX_EPISODES
from wamprobe_jax.control.policies import LADDER, named_policies
from wamprobe_jax.control.policy_episodes import Values
from wamprobe_jax.control.policy_values import (
    PolicySetup,
    PolicyValues,
    policy_setups,
    policy_values,
)
from wamprobe_jax.control.run import load_environment
from wamprobe_jax.control.scorers import has_episodes
from wamprobe_jax.control.sizes import DEFAULT_STEPS
from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.hashing import plain
from wamprobe_jax.evaluation.loading import load_readouts
from wamprobe_jax.evaluation.run import loaded_models
from wamprobe_jax.evaluation.trained_on import elsewhere
from wamprobe_jax.metrics.policies import mean_maximum_rank_violation
from wamprobe_jax.runtime.config import Anything, Whole, resolve, split_objects
from wamprobe_jax.simulation.generated import GeneratedBenchmark, most_contexts
from wamprobe_jax.stats.correlations import weighted_pearson, weighted_spearman
from wamprobe_jax.studies import base
from wamprobe_jax.studies.base import (
    Curve,
    Estimate,
    Figure,
    Outcome,
    Progress,
    Row,
    Table,
    format_estimate,
)
from wamprobe_jax.studies.subjects import Entries

LEAST_POLICIES, MOST_POLICIES = 3, 256
_EPISODES, _LEAST_EPISODES = 100, 10
# By default each policy plays at most about so many steps, on the host or in JAX.
_HOST_STEPS, _TRACED_STEPS = 10_000, 50_000
_STATISTICS = ("Pearson", "Spearman", "MMRV")
_MEASURES = {"return": "returns", "success": "successes"}


class Settings(base.Settings):
    """docs/reference/studies.md describes each key."""

    benchmark: Anything
    model: Entries = Field(min_length=1)
    policy: Anything = ()
    episodes: Whole | None = Field(None, ge=2, le=MAX_EPISODES)
    steps: Whole | None = Field(None, ge=1, le=MAX_EPISODE_STEPS)
    camera: str | None = None
    reward: Anything = None
    tracker: Anything = None
    compiled: bool = True

    def policies(self) -> dict[str, Any]:
        """The user's, by name. None at all means the default ones."""
        named = named_policies(self.policy)
        if named and not LEAST_POLICIES <= len(named) <= MOST_POLICIES:
            raise InputError(
                f"A ranking needs from {LEAST_POLICIES} to {MOST_POLICIES} policies, not "
                f"{len(named)}. Repeat --policy, or name a list or a dictionary of them."
            )
        return named

    def check(self) -> None:
        self.policies()


def _agreement(predicted: jax.Array, truth: jax.Array, weights: jax.Array) -> jax.Array:
    """The three statistics of the policies' means, over [N, P] episodes taken `weights` times."""
    x, y = ((weights[:, None] * values).sum(0) / weights.sum() for values in (predicted, truth))
    correlations = (kind(x, y, jnp.ones_like(x)) for kind in (weighted_pearson, weighted_spearman))
    return jnp.stack([*correlations, mean_maximum_rank_violation(x, y)])


def _estimates(result: tuple) -> list[Estimate | None]:
    """Each entry of a result whose first three fields are the mean and its interval."""
    rows = plain(np.asarray(result[:3], float).T)
    return [base.estimate({"mean": mean, "ci": ends}) for mean, *ends in rows]


def agreement(
    predicted: np.ndarray, truth: np.ndarray, settings: base.Settings
) -> dict[str, Estimate | None]:
    """How the columns' means agree, for [N, P] values. Whole episodes are resampled."""
    if len(truth) < 2:
        return dict.fromkeys(_STATISTICS)
    # A shift changes none of the three, and keeps float32's digits for the differences.
    shifted = ((values - values[:, :1]).astype(np.float32) for values in (predicted, truth))
    intervals = stats.bootstrap_statistic(
        settings.seed,
        _agreement,
        *shifted,
        resamples=settings.bootstrap,
        confidence=settings.confidence,
        method="percentile",
        weighted=True,
    )
    return dict(zip(_STATISTICS, _estimates(intervals), strict=True))


def _means(values: np.ndarray, measure: str, settings: Settings) -> list[Estimate | None]:
    """The mean of each column of [N, P] values, with its interval."""
    if len(values) < 2:
        return [None] * values.shape[1]
    if measure == "success":
        counts = values.sum(0).astype(int), len(values)
        return _estimates(stats.clopper_pearson(*counts, confidence=settings.confidence))
    return _estimates(
        stats.bootstrap(
            settings.seed, values, resamples=settings.bootstrap, confidence=settings.confidence
        )
    )


def _scatter(model: str, measure: str, rows: Sequence[Mapping[str, Any]], place: int) -> Figure:
    curves = [
        Curve(row["policy"], [row["simulator"]["mean"]], [row["in the model"]], line=False)
        for row in rows
        if row["simulator"]
    ]
    caption = f"Each policy's mean {measure} inside {model}, against that in the simulator."
    unit = "sum of rewards" if measure == "return" else "share of episodes"
    titles = (f"{measure} in the simulator ({unit})", f"{measure} in the model ({unit})")
    return Figure(f"{place}-{model}-{measure}", caption, *titles, curves, diagonal=True)


def _finding(row: Mapping[str, Any], values: Sequence[Mapping[str, Any]]) -> tuple[str, str]:
    """Which policy a model picks, and what that loses."""
    model = row["model"]
    if row["MMRV"] is None:
        return f"{model} cannot rank the policies.", "Fewer than 2 episodes ran to their end."
    true, predicted = ([v[key]["mean"] for v in values] for key in ("simulator", "in the model"))
    if min(true) == max(true):
        return f"{model} has nothing to rank.", "The policies' true returns are all equal."
    if min(predicted) == max(predicted):
        return f"{model} cannot tell the policies apart.", "It gives all of them one return."
    best, picked = (values[int(np.argmax(means))]["policy"] for means in (true, predicted))
    loss = max(true) - true[int(np.argmax(predicted))]
    claim = f"{model} picks {picked}, whose true return is {loss:.3g} below that of {best}."
    evidence = ", ".join(f"{name} {format_estimate(row[name])}" for name in _STATISTICS)
    return claim if loss else f"{model} picks the best policy, {picked}.", f"{evidence}."


def _outcome(
    values: Mapping[str | None, Values], policies: Sequence[str], settings: Settings
) -> Outcome:
    """The findings, tables and figures of every model against the simulator."""
    outcome = Outcome()
    headline: list[Row] = []
    every: list[Row] = []
    for model in filter(None, values):
        for measure, field in _MEASURES.items():
            pair = [getattr(values[stepper], field) for stepper in (model, None)]
            if any(side is None for side in pair):
                continue
            # An episode counts under all policies or under none, so that they stay paired.
            is_kept = ~np.isnan(pair).any((0, 2))
            predicted, truth = (side[is_kept] for side in pair)
            labels = {"model": model, "measure": measure}
            statistics = agreement(predicted, truth, settings)
            headline.append({**labels, **statistics, "episodes": int(is_kept.sum())})
            means = (_means(side, measure, settings) for side in (truth, predicted))
            rows: list[Row] = [
                {**labels, "policy": policy, "simulator": true, "in the model": in_model}
                for policy, true, in_model in zip(policies, *means, strict=True)
            ]
            every += rows
            outcome.figures.append(_scatter(model, measure, rows, len(headline)))
            if measure == "return":
                outcome.findings.append(_finding(headline[-1], rows))
    outcome.tables = [
        Table("agreement", "Agreement with the simulator's values of the policies", headline, True),
        Table("values", "Each policy's mean value", every),
    ]
    return outcome


def _notes(setup: PolicySetup, played: PolicyValues, steps: int) -> list[str]:
    notes = [
        f"Each of {len(setup.policies.names)} policies plays the same starts for {steps:,} steps. "
        "Inside a model it sees only that model's predictions after the start.",
        "MMRV is SIMPLER's mean maximum rank violation, in the measure's own unit, and 0 is best. "
        "Intervals resample episodes, and hold for these policies alone. A correlation is "
        "undefined where all policies have one value.",
    ]
    notes += [note for stepper in setup.steppers.values() for note in stepper.notes]
    notes += [
        f"The policy {name} has its own memory or generator, so runs will differ."
        for name, policy in setup.policies.on_host.items()
        if not policy.repeats
    ]
    names = ", ".join(name or "the simulator" for name in played.compiled) or "none"
    return [*notes, f"Episodes that ran as one compiled program: {names}."]


def _sized(benchmark: GeneratedBenchmark, settings: Settings) -> tuple[GeneratedBenchmark, int]:
    """The benchmark with a context for each episode and a horizon of 1, and the time limit."""
    simulators = benchmark.simulators
    longest = max(getattr(simulator, "episode_steps", DEFAULT_STEPS) for simulator in simulators)
    steps = settings.steps or min(longest, MAX_EPISODE_STEPS)
    is_traced = all(getattr(simulator, "traceable", False) for simulator in simulators)
    fitting = max(_LEAST_EPISODES, (_TRACED_STEPS if is_traced else _HOST_STEPS) // steps)
    usual = most_contexts(simulators, benchmark.splits, min(_EPISODES, fitting))
    # No branch is played, but one step of a discrete action has only so many.
    branches = 2 if any(map(has_episodes, simulators)) else benchmark.branches
    contexts = settings.episodes or usual
    return dataclasses.replace(benchmark, contexts=contexts, horizon=1, branches=branches), steps


def conduct(settings: Settings, progress: Progress) -> Outcome:
    policies, (entries, objects) = settings.policies(), split_objects(list(settings.model))
    readouts = {"reward": settings.reward, "tracker": settings.tracker}
    config = resolve(model=entries, benchmark=[settings.benchmark], seed=settings.seed)
    benchmark, steps = _sized(load_environment(config.benchmark[0]), settings)
    with loaded_models(config, objects) as models:
        for model in models:
            if words := elsewhere(model.capabilities, benchmark.info):
                progress.elsewhere[model.capabilities.name] = words
        readers = load_readouts(config, readouts)
        by_task = policy_setups(config, benchmark, models, readers, policies, settings.camera)
        played = policy_values(
            benchmark,
            by_task,
            steps=steps,
            seed=settings.seed,
            compiled=settings.compiled,
            progress=progress,
            folder=progress.work,
        )
    names = list(policies or LADDER)
    is_lost = {name: np.isnan(values.returns) for name, values in played.values.items()}
    if is_lost[None].any(1).all():
        raise InputError(
            f"No episode of {benchmark.name} ran to its end under every policy. Under "
            f"{names[is_lost[None].sum(0).argmax()]}, an action was NaN or no valid choice, or the "
            "simulation went unstable."
        )
    for name, lost in is_lost.items():
        progress.trouble[name or "The simulator", "failed episodes"] += int(lost.any(1).sum())
    outcome = _outcome(played.values, names, settings)
    outcome.notes = _notes(next(iter(by_task.values())), played, steps)
    return outcome


STUDY = base.Study(Settings, conduct)
