"""Reports of a game draw its entities, and speak of no arm."""

import re
from xml.etree import ElementTree

import numpy as np
import pytest

import wamprobe_jax as wp
from wamprobe_jax.evaluation.scenes import described_entities, scene
from wamprobe_jax.reporting.charts.scenes import scene_picture
from wamprobe_jax.toysim.arcade.game import Moment
from wamprobe_jax.toysim.arcade.games import load_game

SVG = "{http://www.w3.org/2000/svg}"
GAME = load_game("pong")
LAYOUT = GAME.task.layout


def screens(ball_x, ball_alive):
    states = np.full((len(ball_x), LAYOUT.size), 0.75)
    states[:, LAYOUT.columns("ball").start] = ball_x
    states[:, LAYOUT.columns("ball_alive").start] = ball_alive
    paths = scene(LAYOUT, states)
    example = {
        "context_id": "c",
        "branches": ["<b>"],
        "entities": described_entities(LAYOUT),
        "scenes": [{"step": 3, "truth": paths, "predicted": paths}],
    }
    return ElementTree.fromstring(scene_picture(example, "<model>")).findall(f"{SVG}svg")


def test_an_entity_is_drawn_at_its_place_and_size_with_a_trail_that_skips_jumps():
    screen, _ = screens([0.125, 0.25, 0.625, 0.5], 1)
    side = float(screen.get("width"))
    boxes = [
        [float(box.get(key)) / side for key in ("x", "y", "width", "height")]
        for box in screen.findall(f"{SVG}rect")
    ]
    assert len(boxes) == 5
    # After the two walls comes the ball, 8 pixels wide. The picture's y runs downwards.
    assert boxes[2] == pytest.approx([0.5 - 4 / 256, 0.25 - 4 / 256, 8 / 256, 8 / 256], abs=1e-3)
    trails = [line.get("points") for line in screen.findall(f"{SVG}polyline")]
    assert trails == ["21,42 42,42", "105,42 84,42"]


@pytest.mark.parametrize(("x", "alive"), [([0.1, 0.2], [1, 0.2]), ([0.1, np.nan], 1)])
def test_a_dead_or_lost_entity_is_not_drawn(x, alive):
    assert len(screens(x, alive)[0].findall(f"{SVG}rect")) == 4


@pytest.mark.integration
def test_a_model_whose_ball_ignores_the_paddle_is_told_so_in_a_games_words(tmp_path):
    def step(state, action):
        table = GAME.table_of(state)
        paddle = GAME.rules(table, action[0]).paddle
        blind = GAME.rules(table._replace(paddle=table.paddle.replace(y=128)), 0 * action[0])
        return GAME.observe(Moment(blind._replace(paddle=paddle), 0))

    model = wp.from_jax(step, name="mine")
    result = wp.evaluate(model, "arcade-pong", contexts=128, output=tmp_path / "run")
    verdict = result.summary["results"]["arcade-pong"]["mine"]["verdict"]
    assert verdict["sentence"] == "follows the action, but not for the other entities"
    page = (tmp_path / "run" / "report.html").read_text()
    assert 'class="screen"' in page
    assert not re.findall(r"\b(?:arm|robot|effector|(?:the|an) object)\b", page)


@pytest.mark.integration
def test_a_closed_loop_report_shows_each_episodes_last_screen(tmp_path):
    settings = {"episodes": 2, "steps": 6, "references": ["random"]}
    wp.mpc("noisy-linear", "arcade-pong", output=tmp_path / "run", **settings)
    page = (tmp_path / "run" / "report.html").read_text()
    # Two episodes, under the model and under the reference.
    assert page.count('class="screen"') == 4
