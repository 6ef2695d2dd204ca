import jax
import numpy as np
import pytest

from wamprobe_jax.core.errors import InputError
from wamprobe_jax.routing import Ending, Runner, search


@pytest.mark.parametrize("allocation", ["ucb", "uniform"])
def test_the_search_finds_the_route_that_was_worked_out_by_hand(lock, allocation):
    found = search(lock.runner, lock.scenes, allocation=allocation)
    for root, hint in enumerate(lock.hints):
        assert found.best_route(root) == [hint, 1 - hint, 1]
    # Eight routes, each followed once, over 2 + 4 + 8 edges, each run once.
    assert found.returns.shape == (16, 20)
    assert np.isnan(found.returns[:, 8:]).all()
    expected = np.tile([0, 0, 0.1, 0.1, 0.2, 0.3, 0.3, 0.9], (16, 1))
    np.testing.assert_allclose(np.sort(found.returns[:, :8]), expected, atol=1e-6)
    assert found.edges.steps.sum() == len(found.parent) == 16 * 14


def test_every_family_is_tried_once_at_each_node_that_is_reached(lock):
    found = search(lock.runner, lock.scenes, continuations=1)
    assert len(found.parent) == 16 * 6
    for node in set(found.parent):
        assert found.edges.family[found.parent == node].tolist() == [0, 1]


def first_families(found):
    """[R, B] the family with which each continuation began."""
    roots, edge = len(found.returns), found.leaves - len(found.returns)
    for _ in range(2):
        edge = found.parent[edge] - roots
    return found.edges.family[edge]


@pytest.mark.parametrize("exploration", [0.0, 1.0])
def test_ucb_chooses_as_its_formula_says(lock, exploration):
    found = search(lock.runner, lock.scenes, continuations=5, exploration=exploration)
    for began, returns in zip(first_families(found), found.returns, strict=True):
        assert {*began[:2]} == {0, 1}
        for n in range(2, 5):
            seen = [returns[:n][began[:n] == family] for family in (0, 1)]
            bounds = [own.mean() + exploration * np.sqrt(np.log(n) / len(own)) for own in seen]
            assert bounds[began[n]] == pytest.approx(max(bounds))


def test_uniform_allocation_shares_evenly(lock):
    found = search(lock.runner, lock.scenes, continuations=6, allocation="uniform")
    assert {*first_families(found).reshape(-1, 2).sum(1)} == {1}


def test_a_smaller_budget_is_a_prefix(lock):
    small, large = (search(lock.runner, lock.scenes, continuations=b, seed=3) for b in (3, 7))
    jax.tree.map(np.testing.assert_array_equal, small.edges, large.within(3))


def test_failed_edges_are_kept_and_lead_nowhere(lock):
    found = search(Runner(lock.PROBLEM, [lock.JAMS, lock.ONE]), lock.scenes)
    failed = np.flatnonzero(found.edges.ending == Ending.RAISED)
    # With a hint of 1 only `one` goes on, so `jams` fails once at each of three nodes.
    assert len(failed) == 3 * lock.hints.sum()
    assert not found.edges.next_allowed[failed].any()
    assert not {*found.parent} & {*(failed + 16)}
    np.testing.assert_allclose(np.nanmax(found.returns, 1), 0.9 * (1 - lock.hints), atol=1e-6)


@pytest.mark.parametrize(
    "options", [{"continuations": 0}, {"allocation": "best"}, {"exploration": np.nan}]
)
def test_bad_options_are_refused(lock, options):
    with pytest.raises(InputError, match=next(iter(options))):
        search(lock.runner, lock.scenes, **options)
