"""The four starters on a game's entities."""

import jax
import numpy as np
import pytest

import wamprobe_jax as wp
from wamprobe_jax import training
from wamprobe_jax.models.learned.game_scales import codebook, game_scales

SIZE = {"entity_type": "thing"}
LAYOUT = wp.Layout(
    (
        wp.Field("ball", 2, "object", **SIZE),
        wp.Field("ball_velocity", 2, "object", "velocity"),
        wp.Field("brick", 2, "object", **SIZE),
        wp.Field("brick_alive", 1, "object", "alive"),
    ),
    wp.ActionSpec("a", ("button",), (0,), (1,), choices=(2,)),
)


def test_a_network_predicts_only_what_steady_motion_leaves_unexplained():
    before = np.tile(np.float32([0.5, 0.5, 4, 8, 0.1, 0.2, 1]), (5, 1))
    after = before + np.float32([0.125, 0.25, 0, 0, 0, 0, 0])
    after[0, 0] -= 1  # The ball wraps round once, and the brick breaks once.
    after[1, 6] = 0
    scales = game_scales(LAYOUT, before, after)
    assert scales["drift_gain"].tolist() == [1 / 32, 1 / 32, 0, 0, 0, 0, 0]
    assert scales["moving"].tolist() == [0, 6]
    assert scales["step"].tolist() == [0.125, 1]
    assert (scales["low"][0], scales["low"][4]) == (-0.375, -np.inf)
    with pytest.raises(wp.InputError, match="Nothing but steady motion"):
        game_scales(LAYOUT, before[2:], after[2:])


def test_a_codebook_keeps_zero_frequent_changes_and_rare_jumps_exact():
    spread = np.random.default_rng(0).uniform(-3, 3, 2000)
    changes = np.concatenate([spread, np.full(500, 1.25), [-60]])[:, None]
    found = codebook(changes, 17)
    assert {0, 1.25, -60} <= set(found["levels"][0].tolist())
    # An even grid of the 16 other levels would be off by 0.09 on average.
    assert np.abs(spread[:, None] - found["levels"]).min(1).mean() < 0.15
    assert np.exp(found["level_logits"]).sum() == pytest.approx(1, abs=1e-3)


@pytest.fixture(scope="module")
def pong(tmp_path_factory):
    folder = tmp_path_factory.mktemp("pong")
    return wp.write_game("pong", folder, episodes=32, held_out=1, scenario_episodes=0)


@pytest.mark.integration
@pytest.mark.parametrize("starter", ["rssm", "transformer", "d3pm", "maskgit"])
def test_a_starter_learns_from_files_which_way_each_button_moves_the_paddle(
    pong, starter, tmp_path
):
    settings = {"architecture": starter, "steps": 300, "batch_size": 16, "output": tmp_path}
    wp.train(pong, **settings)
    model, suite = training.load(tmp_path), next(wp.open_dataset(pong).chunks())
    assert (model.capabilities.gives_termination, model.capabilities.gives_rewards) == (True, True)
    buttons = np.tile(np.arange(3).reshape(1, 3, 1, 1), (len(suite), 1, 1, 1))
    seeds = np.arange(len(suite), dtype=np.uint32)[:, None]
    arrays = suite.history, suite.visible, suite.past_actions, buttons, seeds
    future = jax.jit(lambda step: step(*arrays))(model.traced(suite.task)).next_state[:, 0, :, 0]
    columns = suite.task.layout.columns
    moves = (future - suite.initial[:, None])[..., columns("paddle").stop - 1]
    # Stay, up and down, at 10 of the screen's 256 pixels a step.
    np.testing.assert_allclose(256 * np.median(moves, axis=0), [0, 10, -10], atol=3)
    assert (future[..., columns("ball_alive")] == 1).all()
