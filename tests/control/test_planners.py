import jax
import numpy as np
import pytest
from scipy import stats

from wamprobe_jax import InputError
from wamprobe_jax.control.config import Planner, load_planner
from wamprobe_jax.core.layout import ActionSpec, Layout
from wamprobe_jax.planning import planners
from wamprobe_jax.toysim.gripper_catch import GripperCatch

LAYOUT = GripperCatch.task.layout
N, K, H = 256, 16, 3
KEYS = np.random.default_rng(0).integers(0, 2**32, (N, 2), np.uint32)
NOW = np.full((N, LAYOUT.size), 0.25, np.float32)
STILL = np.zeros((N, H, 3), np.float32)
KINDS = ("shooting", "cem", "mppi")


def planner(kind):
    rounds = 1 if kind == "shooting" else 6
    return Planner(
        kind=kind, candidates=K, horizon=H, execute=H, iterations=rounds, elite_share=0.25
    )


def plan(kind, score, decision=0):
    options = {"now": NOW, "mean": STILL, "keys": KEYS, "decision": decision}
    return planners.plan(planner(kind), LAYOUT, score, **options)


def first_candidates(own, round_=0):
    search = planners.first_search(own, STILL)
    return map(np.asarray, planners.propose(own, LAYOUT, search, NOW, KEYS, np.int32(round_)))


def test_shooting_takes_the_best_of_the_candidates_that_it_showed():
    shown = []
    choice = plan("shooting", lambda actions, _: shown.append(actions) or actions.sum((2, 3)))
    [actions] = shown
    best = actions[np.arange(N), actions.sum((2, 3)).argmax(1)]
    np.testing.assert_allclose(choice.actions, best, atol=1e-6)


@pytest.mark.parametrize("kind", ["cem", "mppi"])
def test_iterating_comes_closer_to_a_known_optimum_than_one_round(kind):
    target = np.array([0.3, -0.4, 0.8], np.float32)

    def error(kind):
        choice = plan(kind, lambda actions, _: -((actions - target) ** 2).sum((2, 3)))
        return np.abs(choice.actions - target).mean()

    assert error(kind) < 0.85 * error("shooting")


@pytest.mark.parametrize("kind", ["cem", "mppi"])
def test_one_update_equals_the_textbook_one(kind):
    own, scores = planner(kind), np.random.default_rng(1).normal(size=(N, K)).astype(np.float32)
    units, _ = first_candidates(own)
    found = planners.refit(own, planners.first_search(own, STILL), units, scores, 0.0)
    for row in range(3):
        if kind == "cem":
            elites = units[row, np.argsort(scores[row])[-4:]]
            np.testing.assert_allclose(found.mean[row], elites.mean(0), atol=1e-6)
            np.testing.assert_allclose(found.spread[row], elites.std(0).clip(0.05), atol=1e-6)
        else:
            weights = np.exp(scores[row] / (0.2 * scores[row].std()))
            expected = np.average(units[row], axis=0, weights=weights)
            np.testing.assert_allclose(found.mean[row], expected, atol=1e-5)


def test_candidates_keep_to_the_usual_range_and_have_the_stated_spread():
    own = planner("shooting")
    _, actions = first_candidates(own)
    assert np.abs(actions[..., :2]).max() == pytest.approx(2 / 3)
    assert (actions[..., 2].min(), actions[..., 2].max()) == (0, 1)
    units, _ = first_candidates(own)
    for step in range(H):
        # Half of a normal's draws lie within 0.6745 deviations, which the clipping does not reach.
        assert np.median(np.abs(units[:, :, step])) == pytest.approx(0.6745 * 0.7, rel=0.03)
    assert abs(np.corrcoef(units.ravel(), next(first_candidates(own, 1)).ravel())[0, 1]) < 0.02


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_score_that_is_not_finite_is_never_chosen_and_is_counted(kind, bad):
    counts = np.zeros(N, int)

    def score(actions, _):
        x = actions[:, :, 0, 0]
        counts[:] += (x > 0).sum(1)
        return np.where(x > 0, np.float32(bad), x)

    choice = plan(kind, score)
    assert choice.actions[:, 0, 0].max() <= 0
    np.testing.assert_array_equal(choice.nan_scores, counts)


@pytest.mark.parametrize("kind", KINDS)
def test_giving_up_is_no_better_than_telling_nothing_apart(kind):
    lost, tied = (plan(kind, lambda *_, x=x: np.full((N, K), x, np.float32)) for x in (np.nan, 1))
    assert lost.is_blind.all()
    assert not tied.is_blind.any()
    np.testing.assert_array_equal(lost.actions, tied.actions)


def test_a_round_of_nan_leaves_the_earlier_choice():
    shown = []

    def score(actions, round_):
        shown.append(actions)
        return actions.sum((2, 3)) * np.float32(np.nan if round_ else 1)

    choice = plan("cem", score)
    best = shown[0][np.arange(N), shown[0].sum((2, 3)).argmax(1)]
    np.testing.assert_allclose(choice.actions, best, atol=1e-6)
    assert not choice.is_blind.any()


@pytest.mark.parametrize("kind", KINDS)
def test_tied_scores_choose_as_random_ones_do(kind):
    random = np.random.default_rng(2)
    tied = plan(kind, lambda *_: np.ones((N, K), np.float32))
    drawn = plan(kind, lambda *_: random.random((N, K), np.float32), decision=1)
    assert (
        stats.ks_2samp(*(np.abs(own.actions[:, 0, :2]).ravel() for own in (tied, drawn))).pvalue
        > 0.01
    )


def test_a_compiled_search_equals_the_one_called_in_turn():
    def search(decision):
        return plan("cem", lambda actions, _: -abs(actions - 0.2).sum((2, 3)), decision).actions

    # Rounding may reorder two near-equal candidates in an episode or two.
    assert (np.abs(jax.jit(search)(3) - search(3)).max((1, 2)) < 1e-5).mean() > 0.98


@pytest.mark.parametrize(
    ("source", "changes", "message"),
    [
        ("cme", {}, "Did you mean 'cem'"),
        ("missing.yaml", {}, "missing.yaml"),
        ("cem", {"execute": 9}, "cannot pass the horizon"),
        ("shooting", {"iterations": 2}, "draws once"),
        ("cem", {"candidates": 0}, "candidates"),
        ({"kind": "cem", "elits": 3}, {}, "Unknown key 'elits'"),
    ],
)
def test_a_bad_planner_is_named(source, changes, message):
    with pytest.raises(InputError, match=message):
        load_planner(source, **changes)


def plan_for(kind, action, score, **changes):
    own, layout = planner(kind).model_copy(update=changes), Layout((), action)
    start = {"now": NOW[:, :0], "mean": planners.first_mean(own, layout, N)}
    return np.asarray(planners.plan(own, layout, score, **start, keys=KEYS, decision=0).actions)


BUTTONS = ActionSpec("buttons", ("a", "b"), (0, 0), (1, 4), no_op=None, choices=(2, 5))


@pytest.mark.parametrize("kind", KINDS)
def test_discrete_choices_start_uniform_and_move_to_the_best(kind):
    shown = []

    def score(actions, _):
        shown.append(actions)
        return (actions == np.array([1, 3])).sum((2, 3), np.float32)

    chosen = plan_for(kind, BUTTONS, score, knots=H)
    assert (shown[0].dtype, chosen.dtype) == (np.int32, np.int32)
    assert stats.chisquare(np.bincount((shown[0] @ [5, 1]).ravel(), minlength=10)).pvalue > 0.01
    # By chance alone the share would be 0.35.
    assert (chosen == [1, 3]).mean() > (0.6 if kind == "shooting" else 0.85)


@pytest.mark.parametrize("kind", KINDS)
def test_tied_discrete_choices_favour_none(kind):
    # Half are best, so MPPI's vote among them is often even.
    scores = np.tile(np.arange(K, dtype=np.float32) % 2, (N, 1))
    chosen = plan_for(kind, BUTTONS, lambda *_: scores, knots=H)
    assert stats.chisquare(np.bincount((chosen @ [5, 1]).ravel(), minlength=10)).pvalue > 0.01


@pytest.mark.parametrize(
    ("low", "high", "no_op"), [(0, 1, ()), (-0.1, 2, ()), (0, 512, None), (1000, 1001, None)]
)
def test_a_box_is_searched_from_end_to_end(low, high, no_op):
    shown, box = [], ActionSpec("box", ("a",), (low,), (high,), no_op=no_op)
    plan_for("shooting", box, lambda actions, _: shown.append(actions) or actions.sum((2, 3)))
    assert (shown[0].min(), shown[0].max()) == pytest.approx((low, high))
