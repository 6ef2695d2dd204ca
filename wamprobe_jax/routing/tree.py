"""Tree search over restorable states, with one tree for each root and all roots in step."""

from typing import Literal, NamedTuple

import jax
import numpy as np

from wamprobe_jax.core.errors import InputError, unknown_name
from wamprobe_jax.core.limits import check_range
from wamprobe_jax.routing.batches import joined, put, take
from wamprobe_jax.routing.calls import Runner
from wamprobe_jax.routing.episodes import Edges, edges_between
from wamprobe_jax.routing.states import Ending, EpisodeStates

Allocation = Literal["ucb", "uniform"]
ALLOCATIONS: tuple[Allocation, ...] = ("ucb", "uniform")
MAX_CONTINUATIONS, MAX_NODES = 10_000, 50_000_000
_NONE = -1


class Search(NamedTuple):
    """Every call that was run, in order. Node r < R is a root, and edge e leads to node R + e."""

    edges: Edges
    parent: np.ndarray
    """`[E]` the node that each edge leaves."""
    continuation: np.ndarray
    """`[E]` the one, from 0, in which it ran."""
    returns: np.ndarray
    """`[R, B]` of each continuation, and NaN once a root has no route left."""
    leaves: np.ndarray
    """`[R, B]` the node at which each ended."""

    def within(self, continuations: int) -> Edges:
        """What a search with this smaller budget would have collected."""
        return take(self.edges, self.continuation < continuations)

    def best_route(self, root: int) -> list[int]:
        """The families, call by call, of the best continuation from a root."""
        roots, node = len(self.returns), self.leaves[root, np.nanargmax(self.returns[root])]
        route: list[int] = []
        while node >= roots:
            route.insert(0, int(self.edges.family[node - roots]))
            node = self.parent[node - roots]
        return route


class _Nodes(NamedTuple):
    stored: EpisodeStates
    """With snapshots in place of states."""
    children: np.ndarray
    visits: np.ndarray
    total: np.ndarray
    """The summed returns of the continuations through it."""
    is_spent: np.ndarray
    """Every route through it has been followed."""


def _as_wide_as(rows: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Pad with zeros. An environment's snapshot lists its actions, so a late one can be longer."""
    if rows.shape[1:] >= others.shape[1:]:
        return rows
    return np.pad(rows, ((0, 0), (0, others.shape[1] - rows.shape[1])))


class _Forest:
    def __init__(self, runner: Runner, roots: EpisodeStates) -> None:
        self.runner = runner
        self.nodes, self.count = self._new(roots), len(roots.phase)
        self.expansions: list[tuple[Edges, np.ndarray, np.ndarray]] = []

    def _new(self, now: EpisodeStates) -> _Nodes:
        count = len(now.phase)
        stored = self.runner.stored(now)
        children = np.full((count, len(self.runner.families)), _NONE)
        return _Nodes(stored, children, np.zeros(count), np.zeros(count), np.zeros(count, bool))

    def expand(self, at: np.ndarray, roots: np.ndarray, continuation: int) -> None:
        """Restore these nodes, and try each allowed family once. Failed edges are kept."""
        before = self.runner.restored(take(self.nodes.stored, at))
        rows, chosen, after = self.runner.branch(before)
        new = np.arange(self.count, self.count + len(rows))
        self.count += len(rows)
        if self.count > len(self.nodes.visits):
            size = 2 * self.count
            self.nodes = jax.tree.map(lambda x: np.resize(x, (size, *x.shape[1:])), self.nodes)
        added = self._new(after)
        self.nodes = jax.tree.map(_as_wide_as, self.nodes, added)
        put(self.nodes, new, jax.tree.map(_as_wide_as, added, self.nodes))
        self.nodes.children[at[rows], chosen] = new
        edges = edges_between(self.runner, take(before, rows), chosen, after, roots[rows])
        self.expansions.append((edges, at[rows], np.full(len(rows), continuation)))

    def is_open(self, at: np.ndarray) -> np.ndarray:
        """`[N, F]`: which edges still lead to a route that has not been followed."""
        children = self.nodes.children[at]
        return (children != _NONE) & ~self.nodes.is_spent[children]

    def select(
        self, at: np.ndarray, exploration: float | None, rng: np.random.Generator
    ) -> np.ndarray:
        """The child with the best bound, or without `exploration` the least visited."""
        nodes, children = self.nodes, self.nodes.children[at]
        visits = nodes.visits[children]
        scores = -visits
        if exploration is not None:
            tries = np.maximum(visits, 1)
            doubt = np.sqrt(np.log(np.maximum(nodes.visits[at], 1))[:, None] / tries)
            scores = np.where(visits, nodes.total[children] / tries + exploration * doubt, np.inf)
        scores = np.where(self.is_open(at), scores, -np.inf)
        is_best = scores == scores.max(1, keepdims=True)
        return children[np.arange(len(at)), np.argmax(is_best + rng.random(scores.shape), 1)]


def search(
    runner: Runner,
    roots: EpisodeStates,
    *,
    continuations: int = 20,
    allocation: Allocation = "ucb",
    exploration: float = 1.0,
    seed: int = 0,
) -> Search:
    """Follow up to `continuations` different routes from each root to the end of its episode.

    A continuation follows an edge that none has taken if there is one, and else that with the
    largest `mean return + exploration * sqrt(ln(node's visits) / edge's visits)`. Ties are drawn
    by lot. A restored state repeats its noise, so no edge is run twice, and no route either.
    """
    check_range("continuations", continuations, 1, MAX_CONTINUATIONS)
    if allocation not in ALLOCATIONS:
        raise unknown_name("allocation", allocation, ALLOCATIONS)
    if not 0 <= exploration < np.inf:
        raise InputError(f"exploration must be a number from 0 up, not {exploration}.")
    count = len(roots.phase)
    most = count * continuations * runner.problem.max_calls * len(runner.families)
    check_range("roots * continuations * calls * families", most, 1, MAX_NODES)
    forest, rng = _Forest(runner, roots), np.random.default_rng(seed)
    returns = np.full((count, continuations), np.nan, np.float32)
    leaves = np.full((count, continuations), _NONE)
    for number in range(continuations):
        rows = searched = np.flatnonzero(~forest.nodes.is_spent[:count])
        at, path = rows, []
        while len(rows):
            path.append((rows, at))
            if (is_new := forest.nodes.visits[at] == 0).any():
                forest.expand(at[is_new], rows[is_new], number)
            leaves[rows, number] = at = forest.select(
                at, exploration if allocation == "ucb" else None, rng
            )
            goes_on = forest.nodes.stored.ending[at] == Ending.HANDED_OVER
            rows, at = rows[goes_on], at[goes_on]

        nodes, ends = forest.nodes, leaves[searched, number]
        returns[searched, number] = runner.returns(take(nodes.stored, ends))
        for rows, at in [(searched, ends), *reversed(path)]:
            nodes.visits[at] += 1
            nodes.total[at] += returns[rows, number]
            nodes.is_spent[at] = ~forest.is_open(at).any(1)
    edges, parent, continuation = joined(forest.expansions)
    return Search(edges, parent, continuation, returns, leaves)
