"""Pong: a paddle returns a ball past a rival's."""

from typing import NamedTuple

import jax.numpy as jnp

from wamprobe_jax.toysim.arcade import frames
from wamprobe_jax.toysim.arcade.entities import (
    MIDDLE,
    SCREEN,
    Entities,
    Kind,
    Whole,
    axis,
    bounced,
    folded,
    rolled,
    scenery,
    towards,
)
from wamprobe_jax.toysim.arcade.game import Dice, Game, Scenario

PADDLE = Kind("paddle", (8, 40), frames.BLUE, role="player")
RIVAL = Kind("rival", (8, 40), frames.ORANGE)
BALL = Kind("ball", (8, 8), frames.WHITE, shape="disc")
WALL = scenery("wall", (SCREEN, 8), frames.GREY, 2)
STAY, UP, DOWN = range(3)
PADDLE_SPEED, RIVAL_SPEED, BALL_SPEED = 10, 4, 12
# Where the ball's centre is as it meets a wall or a paddle, and how far a paddle's centre goes.
BOTTOM, TOP, LEFT, RIGHT = 12, 244, 20, 236
LOWEST, HIGHEST, REACH = 28, 228, 24


class Table(NamedTuple):
    paddle: Entities
    rival: Entities
    ball: Entities
    walls: Entities
    score: Whole
    lives: Whole
    dice: Whole


def _incoming(table: Table, above: int) -> Table:
    """The ball flies level, so far above the paddle."""
    ball = table.ball.replace(x=110, y=table.paddle.y + above, vx=-BALL_SPEED, vy=0)
    return table._replace(ball=ball, lives=3)


class Pong(Game):
    """The further from a paddle's middle the ball lands, the more steeply it leaves."""

    instruction = "Return the ball, and get it past the rival."
    table, kinds, buttons = Table, (PADDLE, RIVAL, BALL, WALL), ("stay", "up", "down")
    winning_score, episode_steps = 3, 400
    scenarios = (
        Scenario(
            "return",
            "A paddle that gets in the ball's way sends it back.",
            "ball_velocity.x > 0 and lives > 2.5",
            lambda table: _incoming(table, 40),
            (STAY,) * 3 + (UP,) * 3,
        ),
        Scenario(
            "miss",
            "A ball that passes the paddle costs a life.",
            "lives < 2.5",
            lambda table: _incoming(table, 0),
            (STAY,) * 3 + (DOWN,) * 4,
        ),
        Scenario(
            "wall",
            "The ball bounces off a wall.",
            "ball_velocity.y < 0",
            lambda table: table._replace(ball=table.ball.replace(y=200, vy=8)),
        ),
    )

    def new_game(self, dice: Dice) -> Table:
        return Table(
            PADDLE.at(LEFT - 8, dice.roll(80, 176)),
            RIVAL.at(RIGHT + 8, dice.roll(80, 176)),
            BALL.at(MIDDLE, dice.roll(48, 208), vx=BALL_SPEED * dice.sign(), vy=dice.roll(-8, 8)),
            WALL.at(MIDDLE, [4, SCREEN - 4]),
            score=0,
            lives=dice.roll(1, 3),
            dice=dice.roll(0, 255),
        )

    def rules(self, table: Table, button: Whole) -> Table:
        paddle = table.paddle.steered(0, PADDLE_SPEED * axis(button, DOWN, UP), LOWEST, HIGHEST)
        chase = jnp.clip(table.ball.y - table.rival.y, -RIVAL_SPEED, RIVAL_SPEED)
        rival = table.rival.steered(0, chase, LOWEST, HIGHEST)

        ball = table.ball.moved()
        y, vy = bounced(ball.y, ball.vy, BOTTOM, TOP)
        x, vx = bounced(ball.x, ball.vx, LEFT, RIGHT)
        was_in_court = (table.ball.x >= LEFT) & (table.ball.x <= RIGHT)
        offset = y - jnp.where(ball.vx < 0, paddle.y, rival.y)
        is_returned = was_in_court & (x != ball.x) & (abs(offset) <= REACH)
        ball = ball.replace(y=y, vy=vy).where(is_returned, x=x, vx=vx, vy=offset // 2)

        is_won, is_lost = ball.x > SCREEN, ball.x < 0
        is_served = is_won | is_lost
        ball = ball.where(
            is_served, x=MIDDLE, y=64 + table.dice // 2, vx=-BALL_SPEED, vy=table.dice % 16 - 8
        )
        score, lives = table.score + is_won, table.lives - is_lost
        return Table(paddle, rival, ball, table.walls, score, lives, rolled(table.dice, is_served))

    def headway(self, table: Table) -> Whole:
        return -abs(table.ball.y - table.paddle.y) // 4

    def scripted(self, table: Table) -> Whole:
        """Meets the ball with the paddle's edge, to send it away from the rival."""
        ball = table.ball
        steps = (ball.x - LEFT) // BALL_SPEED + 1
        arrival = folded(ball.y + steps * ball.vy, BOTTOM, TOP)
        edge = jnp.where(arrival < MIDDLE, -16, 16)
        target = jnp.where(ball.vx < 0, arrival + edge, ball.y)
        return towards(target - table.paddle.y, PADDLE_SPEED // 2, DOWN, UP)
