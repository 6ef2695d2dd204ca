"""A planner's discount, reward scale, end penalty, smoothing and idle rule."""

import itertools

import numpy as np
import pytest
from scipy.special import softmax

import wamprobe_jax as wp
from wamprobe_jax.control.config import Planner, load_planner, resolve_mpc
from wamprobe_jax.planning import planners
from wamprobe_jax.simulation.objective import Objective
from wamprobe_jax.storage.episodes import read_episodes
from wamprobe_jax.toysim.pointmass import PointMass

REWARDS, ENDS = np.float32([[[1, 2, 4]]]), np.float32([[[0.5, 0.25, 0]]])
PLANNER = {"kind": "cem", "candidates": 16, "horizon": 4, "execute": 3, "iterations": 2}


@pytest.mark.parametrize(
    ("objective", "expected"),
    [
        (Objective(), 1 + 0.5 * 2 + 0.375 * 4),
        (Objective(0.5, 3), 3 * (1 + 0.5 * 0.5 * 2 + 0.25 * 0.375 * 4)),
        (Objective(0.5, 3, 2), (3 - 1) + 0.5 * (6 - 0.5) + 0.25 * 12),
        (Objective(end_penalty=0), 7),
    ],
    ids=["plain", "discounted", "penalised", "free-ends"],
)
def test_scores_by_hand(objective, expected):
    assert objective.scores(REWARDS, ENDS, True, (1, 2, 3)).item() == pytest.approx(expected)


def test_smoothing_mixes_the_logits_of_the_elites_with_the_last_ones(episodic):
    layout, random = episodic.Walk(discrete=True).task.layout, np.random.default_rng(0)
    own = Planner(kind="cem", horizon=2, smoothing=0.7, least_spread=0)
    search, logits = planners.first_search(own, planners.first_mean(own, layout, 1)), 0
    for counts in (
        [[0, 2, 6], [8, 0, 0]],
        [[0, 7, 1], [6, 1, 1]],
        random.multinomial(8, [1 / 3] * 3, 2),
    ):
        shares = np.float32([counts]) / 8
        fitted = search._replace(mean=shares - np.float32(1 / 3), spread=0 * search.spread)
        search = planners.smoothed(own, layout, search, fitted)
        logits = 0.7 * np.log(shares + 1e-6) + 0.3 * logits
        # Probabilities are held as offsets from a third, so to about 1e-7 of which logs are taken.
        np.testing.assert_allclose(search.mean + 1 / 3, softmax(logits, -1), atol=1e-4)


def test_smoothing_in_a_box_mixes_means_and_spreads():
    own, layout = Planner(kind="cem", smoothing=0.25, spread=0.8), PointMass.task.layout
    search = planners.first_search(own, planners.first_mean(own, layout, 1))
    fitted = search._replace(mean=search.mean + 1, spread=search.spread / 2)
    found = planners.smoothed(own, layout, search, fitted)
    np.testing.assert_allclose([found.mean.max(), found.spread.max()], [0.25, 0.7], rtol=1e-6)


def stored(result):
    return {model: own for _, model, own in read_episodes(result.folder / "episodes")}


@pytest.mark.integration
def test_a_model_and_the_oracle_take_the_best_plan_by_the_objective(episodic, tmp_path):
    """256 draws hold all 27 plans, so the choice is the maximum."""
    keys = {"discount": 0.3, "reward_scale": 0.5, "end_penalty": 9}
    planner = {"kind": "shooting", "candidates": 256, "horizon": 3, "execute": 3, **keys}
    model, walk = wp.from_jax(episodic.true_step, name="exact"), episodic.Walk(discrete=True)
    options = {"episodes": 4, "steps": 3, "references": "oracle", "output": tmp_path / "run"}
    result = wp.mpc(model, walk, planner=planner, **options)

    def value(start, moves):
        x = start + np.cumsum(moves)
        return (0.3 ** np.arange(3) * (0.5 * (x - np.square(moves)) - 9 * (abs(x) >= 3))).sum()

    for own in (stored(result)[name] for name in ("exact", "oracle")):
        for start, actions in zip(own.states[:, 0, 0], own.actions[..., 0], strict=True):
            best = max(value(start, moves) for moves in itertools.product((-1, 0, 1), repeat=3))
            assert value(start, actions - 1) == pytest.approx(best, abs=1e-5)
    assert result.scalars()["walk/exact/exploitability"] == pytest.approx(0, abs=1e-5)


@pytest.mark.integration
def test_the_objective_also_weighs_a_tasks_formula():
    def exact(state, action):
        return state.at[:2].set((state[:2] + 0.075 * action).clip(0, 1))

    def optimistic(state, action):
        return wp.Transition(exact(state, action), 1.0)

    models, keys = [wp.from_jax(exact), wp.from_jax(optimistic)], {"discount": 0.5}
    options = {"planner": PLANNER, "episodes": 4, "steps": 3, "references": "random", **keys}
    once, twice = (wp.mpc(models, "pointmass", **options, reward_scale=n).scalars() for n in (1, 2))
    assert once["pointmass/exact/exploitability"] == pytest.approx(0, abs=1e-5)
    gap = "pointmass/optimistic/exploitability"
    assert twice[gap] == pytest.approx(2 * once[gap], rel=1e-5)


@pytest.mark.integration
def test_every_scorer_idles_where_the_rule_holds(episodic, tmp_path):
    model, walk = wp.from_jax(episodic.true_step), episodic.Walk(discrete=True, no_op=1)
    planner = {**PLANNER, "execute": 1, "idle_when": "x > 0.5 and count < 1000"}
    options = {"episodes": 6, "references": "random", "output": tmp_path / "run"}
    for own in stored(wp.mpc(model, walk, planner=planner, **options)).values():
        (x, count), actions = own.states[:, :-1].transpose(2, 0, 1), own.actions[..., 0]
        is_played = np.arange(actions.shape[1])[None] < own.lengths[:, None]
        idles = (x > 0.5) & (count < 1000)
        assert set(actions[is_played & idles]) == {1}
        assert len(set(actions[is_played & ~idles])) > 1


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"idle_when": "height > 1"}, r"idle_when does not fit walk.*height"),
        ({"idle_when": "x >"}, "Cannot read the formula"),
        ({"idle_when": "x > 1"}, "needs a no-op"),
        ({"discount": 1.5}, "discount"),
        ({"kind": "mppi", "smoothing": 0.5}, "smoothing is for cem"),
    ],
    ids=["field", "syntax", "no-op", "discount", "kind"],
)
def test_bad_keys_are_named(episodic, keys, message):
    with pytest.raises(wp.InputError, match=message):
        wp.mpc("oracle", episodic.Walk(discrete=True), planner={**PLANNER, **keys})


def test_a_model_with_only_scores_is_refused_an_objective():
    with pytest.raises(wp.UnsupportedCapabilityError, match="need rewards"):
        wp.mpc("random-scorer", "pointmass", discount=0.9)


def test_keys_that_are_not_given_are_not_recorded_and_a_named_setup_keeps_its_sizes():
    assert not {"discount", "smoothing", "idle_when"} & load_planner("cem").model_dump().keys()
    sizes = {"candidates": 32, "horizon": 64, "knots": 64}
    planner = resolve_mpc("oracle", "pointmass", "lander").sized(4, **sizes).planner
    assert (planner.candidates, planner.horizon, planner.knots) == (384, 25, 25)
    assert planner.objective == Objective(0.97, 0.2, 2.5)
