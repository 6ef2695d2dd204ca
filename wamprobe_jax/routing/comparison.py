"""One training seed of the comparison: collect in each way, train, and play the same scenes."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from wamprobe_jax.routing import coordinator
from wamprobe_jax.routing.calls import Runner
from wamprobe_jax.routing.episodes import (
    Edges,
    Played,
    Router,
    at_random,
    play,
    preferring,
    whole_episodes,
    within_budget,
)
from wamprobe_jax.routing.states import EpisodeStates
from wamprobe_jax.routing.tree import ALLOCATIONS, search

COORDINATOR, PER_EPISODE = "coordinator", "one choice per episode"
UNTRAINED, UNPAIRED = "untrained coordinator", "unpaired coordinator"
SCENES_AT_ONCE = 512
Method = str | tuple[str, int]
"""A name, or an allocation with its continuations."""


class Cost(NamedTuple):
    """What one coordinator was trained on."""

    scenes: int
    examples: int
    steps: int

    @classmethod
    def of(cls, edges: Edges) -> "Cost":
        return cls(len(np.unique(edges.scene)), len(edges.scene), int(edges.steps.sum()))


class Trial(NamedTuple):
    played: dict[Method, Played]
    costs: dict[Method, Cost]
    exhausted: dict[Method, float]
    """The share of roots that had fewer routes than the budget."""


def trial(
    runner: Runner,
    held_out: EpisodeStates,
    *,
    seed: int,
    roots: int,
    continuations: int,
    budgets: Sequence[int],
    exploration: float,
    training_steps: int,
    progress: Callable[[str, int, int], None],
    training_scenes: int | None = None,
) -> Trial:
    """Collect, train and play under one seed, which draws scenes, ties, weights and batches.

    With `training_scenes`, every way of collecting revisits the same so many scenes.
    """
    training = functools.partial(runner.scenes, "train", seed=seed, distinct=training_scenes)
    starts, main = training(roots, stream="roots"), ("ucb", continuations)
    data: dict[Method, Edges] = {}
    exhausted: dict[Method, float] = {}
    for done, allocation in enumerate(ALLOCATIONS):
        progress("searching", done, len(ALLOCATIONS))
        reported = sorted({*budgets, continuations} if allocation == "ucb" else set(budgets))
        if not reported:
            continue
        tree = search(
            runner,
            starts,
            continuations=reported[-1],
            allocation=allocation,
            exploration=exploration,
            seed=seed,
        )
        for budget in reported:
            data[allocation, budget] = tree.within(budget)
            exhausted[allocation, budget] = float(np.isnan(tree.returns[:, budget - 1]).mean())

    def fresh(stream: str) -> Iterator[EpisodeStates]:
        # Episodes past the budget are thrown away, which costs little only in a compiled world.
        count = min(4 * roots if runner.problem.is_traceable else roots, SCENES_AT_ONCE)
        for number in itertools.count():
            yield training(count, stream=f"{stream}-{number}")

    spent, wander = Cost.of(data[main]).steps, at_random(np.random.default_rng(seed))
    unpaired = (play(runner, scenes, wander).edges for scenes in fresh("unpaired"))
    data[UNPAIRED] = within_budget(unpaired, spent)
    data[PER_EPISODE] = within_budget((whole_episodes(runner, s) for s in fresh("whole")), spent)

    trained = coordinator.train(
        list(data.values()),
        steps=training_steps,
        seed=seed,
        progress=lambda done, total, _: progress("training", done, total),
    )
    learned = dict(zip(data, trained, strict=True))
    favourites = learned[PER_EPISODE].values(runner.features(held_out)).argmax(1)
    routers: dict[Method, Router] = {
        **learned,
        PER_EPISODE: preferring(favourites),
        UNTRAINED: coordinator.untrained(data[main], seed),
    }
    played: dict[Method, Played] = {}
    for done, (method, router) in enumerate(routers.items()):
        progress("playing", done, len(routers))
        played[method] = play(runner, held_out, router)
    costs = {method: Cost.of(edges) for method, edges in data.items()}
    played[COORDINATOR], costs[COORDINATOR] = played[main], costs[main]
    return Trial(played, costs, exhausted)
