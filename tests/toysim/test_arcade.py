"""What every arcade game must do, and some of its rules worked out by hand, in pixels."""

import functools

import jax
import numpy as np
import pytest

from wamprobe_jax.catalog.benchmarks import ARCADE_GAMES
from wamprobe_jax.core.entities import entity_table
from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.suite import EXPERT
from wamprobe_jax.datasets.arcade.windows import PROBE_START
from wamprobe_jax.programs import Program
from wamprobe_jax.simulation.rollout import WorldSimulator
from wamprobe_jax.toysim.arcade import frames
from wamprobe_jax.toysim.arcade.episodes import play
from wamprobe_jax.toysim.arcade.game import SCENARIO_STEPS, Moment
from wamprobe_jax.toysim.arcade.games import load_game

slow = pytest.mark.integration
GAMES = [pytest.param(name, marks=[] if name == "pong" else slow) for name in ARCADE_GAMES]
SCENARIOS = [(name, probe.name) for name in ARCADE_GAMES for probe in load_game(name).scenarios]
# As in AutoWorldModel-Bench's files.
SLOTS = dict(zip(ARCADE_GAMES, (20, 52, 28, 16, 24, 5, 6, 48), strict=True))

# Every program here takes so many rows, so that each compiles once for a game.
ROWS = 64


def mapped(function):
    """Over rows, and not optimised, which would take far longer than these few calls."""
    return Program(jax.vmap(function)).hasty


@functools.cache
def episodes_of(name, scenario=None):
    return play(load_game(name, scenario=scenario), ROWS)


@functools.cache
def flat_step(name):
    """Takes flat states and actions to the next flat states, the rewards and the ends."""
    game = load_game(name)

    def step(observed, action):
        after, reward, terminated = game.step(Moment(game.table_of(observed), 0), action)
        return game.observe(after), reward, terminated

    return mapped(step)


@functools.cache
def probe_starts(name):
    """The flat states at which each scenario begins, by its name."""
    game = load_game(name)

    def starts(new_game):
        table = game.table_of(new_game)
        return {probe.name: game.observe(Moment(probe.start(table), 0)) for probe in game.scenarios}

    return mapped(starts)(episodes_of(name).states[:, 0])


def probed(name, scenario, starts=None):
    """A scenario's `states` and `valid`, as from `play`, which would compile each scenario."""
    buttons = load_game(name, scenario=scenario).probe.actions + (0,) * SCENARIO_STEPS
    states = [np.asarray(probe_starts(name)[scenario] if starts is None else starts)]
    valid = [np.ones(ROWS, bool)]
    for button in buttons[:SCENARIO_STEPS]:
        action = np.full((ROWS, 1), button, np.int32)
        after, _, terminated = jax.device_get(flat_step(name)(states[-1], action))
        states.append(np.where(valid[-1][:, None], after, states[-1]))
        valid.append(valid[-1] & ~terminated)
    return np.stack(states, 1), np.stack(valid[:-1], 1)


def reader(name, scenario):
    """`read(field)` gives [episodes, steps + 1, ...] of a scenario, with lengths in pixels."""
    layout, states = load_game(name).task.layout, probed(name, scenario)[0]

    def read(field):
        values = states[..., layout.columns(field)]
        return values[..., 0] if values.shape[-1] == 1 else 256 * values

    return read


@pytest.mark.parametrize("name", ARCADE_GAMES)
def test_the_table_has_its_slots_and_one_player(name):
    game = load_game(name)
    table = entity_table(game.task.layout)
    assert len(table.names) == SLOTS[name]
    assert table.types == tuple(kind.name for kind in game.kinds)
    assert [field.role for field in table.fields].count("player") == 1
    assert len(game.scenarios) >= 3


def test_each_type_of_entity_is_scored_apart_and_not_each_entity():
    layout = load_game("breakout").task.layout
    assert layout.field_groups == ("paddle", "ball", "brick")
    assert [field.name for field in layout.scored("brick")] == [f"brick{n}" for n in range(48)]


@pytest.mark.parametrize("name", GAMES)
def test_contexts_span_the_episode_and_the_action_matters(toy, name):
    game, suite = toy(f"arcade-{name}")
    for phase in game.phases:
        assert np.mean(suite.contexts.phases == phase) > 0.1
    assert len(np.unique(suite.initial, axis=0)) > 990
    columns = entity_table(game.task.layout).columns
    positions, alive = (
        suite.futures[:250][..., part] for part in (columns.positions, columns.alive)
    )
    is_apart = (positions != positions[:, :1]).any((3, 4))
    assert (is_apart & (suite.valid & suite.valid[:, :1])[:250]).any((1, 2)).mean() >= 0.8
    assert np.mean(np.ptp(suite.returns, axis=1) > 0) >= 0.7
    assert 0 < suite.terminated.any(2).mean() < 0.8
    assert 0 <= positions.min() < positions.max() <= 1
    assert ((alive == 0) | (alive == 1)).all()


@pytest.mark.parametrize("name", GAMES)
def test_the_flat_state_and_the_action_decide_the_next(toy, name):
    suite = toy(f"arcade-{name}")[1]
    arrays = suite.futures, suite.actions, suite.valid, suite.rewards, suite.terminated
    states, actions, valid, rewards, terminated = (np.asarray(x)[: 3 * ROWS] for x in arrays)
    before = states[:, :, :-1].reshape(-1, ROWS, states.shape[-1])
    batches = map(flat_step(name), before, actions[:, :, 1:].reshape(-1, ROWS, 1))
    outputs = map(np.concatenate, zip(*batches, strict=True))
    valid = valid[:, :, 1:]
    for output, truth in zip(outputs, (states, rewards, terminated), strict=True):
        np.testing.assert_array_equal(output[valid.ravel()], truth[:, :, 1:][valid])


@pytest.mark.parametrize("name", GAMES)
def test_the_scripted_player_reaches_the_late_game_and_a_random_one_does_not(name):
    game = load_game(name)
    score = game.task.layout.columns("score").start
    scripted, at_random = episodes_of(name), play(game, ROWS, randomness=1)
    assert np.mean(3 * scripted.states[:, -1, score] >= 2 * game.winning_score) > 0.6
    assert np.mean(scripted.states[:, -1, score] >= game.winning_score) > 0.2
    assert np.mean(3 * at_random.states[:, -1, score] >= 2 * game.winning_score) < 0.2
    assert scripted.rewards.sum(1).mean() > at_random.rewards.sum(1).mean() + 1


@pytest.mark.parametrize("name", GAMES)
def test_a_frame_shows_the_player_where_it_is(name):
    game, states = load_game(name), episodes_of(name).states[:4, 0]
    drawn = mapped(lambda state: game.render(state, "front", (128, 256)))(states)
    for frame, state in zip(np.asarray(drawn), states, strict=True):
        rows, columns = np.nonzero((frame == game.kinds[0].colour).all(-1))
        seen = (columns.mean() + 0.5) / 256, 1 - (rows.mean() + 0.5) / 128
        # The ship's nose covers a little of it.
        np.testing.assert_allclose(seen, state[:2], atol=2 / 256)


@slow
def test_a_dead_entity_is_not_drawn():
    game, state = load_game("pong"), episodes_of("pong").states[0, 0]
    hidden = state.copy()
    hidden[game.task.layout.columns("ball_alive")] = 0
    draw = jax.jit(lambda pose: game.render(pose, "front", (256, 256)))
    counts = [(np.asarray(draw(pose)) == frames.WHITE).all(-1).sum() for pose in (state, hidden)]
    # The pixels whose centres lie within 3.5 of the ball's.
    assert counts == [32, 0]


@slow
@pytest.mark.parametrize(("name", "scenario"), SCENARIOS)
def test_a_scenario_brings_its_event_about_after_the_history(name, scenario):
    task, states = load_game(name, scenario=scenario).task, probed(name, scenario)[0]
    has_happened = task.layout.evaluate(task.success.condition, states, np)
    assert has_happened[:, :16].any(1).all()
    assert not has_happened[:, :4].any()
    assert len(np.unique(states[:, 0], axis=0)) > 32


@slow
@pytest.mark.parametrize("name", ARCADE_GAMES)
def test_a_scenario_lasts_to_the_last_step_of_the_score(name):
    """If all ended sooner, the `scenario` split would have no `long_horizon_score`."""
    valid = [probed(name, probe.name)[1] for probe in load_game(name).scenarios]
    assert max(steps[:, PROBE_START + 19].mean() for steps in valid) > 0.5


@slow
def test_play_takes_a_scenarios_start_and_actions():
    played = episodes_of("pong", "miss")
    states, valid = probed("pong", "miss", played.states[:, 0])
    np.testing.assert_array_equal(played.states, states)
    np.testing.assert_array_equal(played.valid, valid)
    ball = load_game("pong").task.layout.columns("ball")
    assert (256 * states[:, 0, ball.start] == 110).all()


@slow
def test_pong_mirrors_the_ball_in_the_paddle_and_angles_it():
    read = reader("pong", "return")
    # From 110 at 12 a step, step 8 would end 6 past the paddle's face at 20.
    assert (read("ball")[:, 8, 0] == 26).all()
    # The paddle rose by 30 of the 40, and the ball leaves at half of what is left.
    assert (read("ball_velocity")[:, 8] == (12, 5)).all()


@slow
def test_pong_charges_a_life_for_a_miss():
    lives, rewards = reader("pong", "miss")("lives"), episodes_of("pong", "miss").rewards
    # 110 - 10 * 12 is the first position off the screen.
    assert (lives[:, 9:11] == (3, 2)).all()
    np.testing.assert_allclose(rewards[:, 9], -1, atol=0.25)


@slow
def test_breakout_breaks_just_the_bricks_that_the_ball_overlaps():
    read = reader("breakout", "brick")
    # From 70 at 12 a step, step 6 ends at 142, which is within 9 of the lowest row at 148.
    is_under = abs(18 + 20 * np.arange(12)[None] - read("ball")[:, 6, :1]) < 12
    alive = np.stack([read(f"brick{n}_alive") for n in range(48)], -1)
    assert alive[:, 5].all()
    np.testing.assert_array_equal(alive[:, 6], np.hstack([~is_under, np.ones((64, 36))]))
    np.testing.assert_array_equal(read("score")[:, 6], is_under.sum(1))
    assert (read("ball_velocity")[:, 6, 1] == -12).all()


@slow
def test_asteroids_splits_a_rock_across_its_path():
    read = reader("asteroids", "split")
    # The gap of 80 shrinks by 1 for 3 steps and then by 16, to 13 at step 7. A hit needs 16.
    assert (read("rock0_alive")[:, 6:8] == (1, 0)).all()
    assert (read("bullet0_alive")[:, 3:8] == (0, 1, 1, 1, 0)).all()
    assert (read("shard0")[:, 9] == read("rock0")[:, 7] + (0, -2)).all()
    assert (read("shard1")[:, 9] == read("rock0")[:, 7] + (0, 2)).all()


@slow
def test_frogger_carries_the_frog_at_its_logs_speed():
    read = reader("frogger", "ride")
    assert (read("frog")[:, 5:12] == read("log1")[:, 5:12]).all()
    assert (read("frog")[:, 11] - read("frog")[:, 5] == 6 * read("log1_velocity")[:, 0]).all()


@slow
def test_kong_jumps_in_a_parabola_and_climbs_only_at_a_ladder():
    heights = reader("kong", "jump")("climber")[:, 3:14, 1] - 24
    assert (heights == (0, 8, 14, 18, 20, 20, 18, 14, 8, 0, 0)).all()
    read = reader("kong", "ladder")
    assert (read("climber")[:, [7, 8, 21], 1] == (24, 28, 80)).all()
    assert (read("score")[:, 20:22] == (0, 1)).all()


@slow
def test_platformer_drops_a_runner_once_it_is_past_the_edge():
    runner = reader("platformer", "fall")("runner")
    # Two paces take it from 18 to 30 off the centre, and its foothold ends at 27.
    moves = runner[:, 4:8] - runner[:, :1]
    assert (moves == ((6, 0), (12, -2), (12, -6), (12, -12))).all()


@slow
def test_racer_closes_on_a_rival_at_the_difference_of_their_speeds():
    read = reader("racer", "overtake")
    assert (read("car_speed")[:, :5] == (13, 14, 15, 16, 16)).all()
    assert (read("rival0")[:, :5, 1] == (150, 139, 127, 114, 101)).all()
    # 101 less 8 steps of 13 is the first position below the screen.
    assert (read("score")[:, 11:13] == (0, 1)).all()


@slow
def test_snake_follows_its_head_and_grows_by_two():
    read = reader("snake", "grow")
    lengths = sum(read(f"body{n}_alive") for n in range(42))
    assert (lengths[:, 4:8] == (6, 6, 7, 8)).all()
    # The next food is seldom right in its path.
    assert np.median(lengths[:, 8]) == 8
    for segment in range(6):
        assert (read(f"body{segment}")[:, 6] == read("head")[:, 5 - segment]).all()


def test_an_episode_ends_once_and_follows_from_its_number():
    game, episodes = load_game("pong"), episodes_of("pong")
    lengths, has_ended = episodes.lengths, episodes.terminated.any(1)
    np.testing.assert_array_equal(episodes.terminated.sum(1), has_ended)
    np.testing.assert_array_equal(episodes.terminated.argmax(1)[has_ended], lengths[has_ended] - 1)
    np.testing.assert_array_equal(episodes.states[np.arange(64), lengths], episodes.states[:, -1])
    assert not episodes.rewards[~episodes.valid].any()
    np.testing.assert_array_equal(play(game, range(32, 96)).states[:32], episodes.states[32:])
    assert (play(game, 64, split="train").states[:, 0] != episodes.states[:, 0]).any(1).all()


def test_the_expert_branch_is_the_scripted_player(toy):
    game, suite = toy("arcade-pong")
    buttons = mapped(lambda state: game.scripted(game.table_of(state)))(suite.initial)
    np.testing.assert_array_equal(suite.actions[suite.families == EXPERT][:, 0, 0], buttons)


@slow
def test_closed_loop_episodes_begin_with_the_game():
    game, keys = load_game("pong"), np.arange(64, dtype=np.uint32).reshape(-1, 2)
    starts = WorldSimulator(game).episode_starts(keys, "test", np.arange(32), 1)
    assert (np.asarray(starts.history)[:, 0, game.task.layout.columns("ball").start] == 0.5).all()


@slow
@pytest.mark.parametrize("name", ARCADE_GAMES)
def test_a_step_keeps_its_types_with_64_bit_numbers(name):
    game = load_game(name)
    with jax.enable_x64(True):
        state = jax.eval_shape(lambda: game.reset(jax.random.key(0), "test"))
        assert jax.eval_shape(game.observe, state).dtype == np.float32


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: load_game("tetris"), "Unknown game 'tetris'"),
        (lambda: load_game("pong", scenario="retrun"), "scenario of pong 'retrun'"),
        (lambda: load_game("pong", history=0), "history must be from 1 to 32"),
        (lambda: play(load_game("pong"), 0), "episodes must be from 1"),
        (lambda: play(load_game("pong"), 2, randomness=2), "randomness must be a chance"),
    ],
    ids=["game", "scenario", "history", "episodes", "randomness"],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(InputError, match=message):
        call()
