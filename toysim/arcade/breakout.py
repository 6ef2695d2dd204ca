"""Breakout: a paddle keeps a ball in play, and the ball breaks a wall of bricks."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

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
    least,
    pick,
    rolled,
    scenery,
    total,
    towards,
)
from wamprobe_jax.toysim.arcade.game import Dice, Game, Scenario

PADDLE = Kind("paddle", (40, 8), frames.BLUE, role="player")
BALL = Kind("ball", (8, 8), frames.WHITE, shape="disc")
BRICK = Kind("brick", (16, 10), frames.ORANGE, 48, moves=False)
WALL = scenery("wall", (8, SCREEN), frames.GREY, 2)
STAY, LEFT, RIGHT = range(3)
PADDLE_SPEED, BALL_SPEED = 14, 12
# Where the ball's centre is as it meets a wall, the paddle or the top of the screen.
WEST, EAST, BOTTOM, TOP = 12, 244, 20, 252
LEFTMOST, RIGHTMOST, REACH = 28, 228, 24
_ROWS, _COLUMNS = np.divmod(np.arange(BRICK.count), 12)


class Table(NamedTuple):
    paddle: Entities
    ball: Entities
    bricks: Entities
    walls: Entities
    score: Whole
    lives: Whole
    dice: Whole


def _falling(table: Table, right: int) -> Table:
    """The ball falls straight down, so far to the right of the paddle."""
    ball = table.ball.replace(x=table.paddle.x + right, y=110, vx=0, vy=-BALL_SPEED)
    return table._replace(ball=ball, lives=3)


class Breakout(Game):
    """The further from the paddle's middle the ball lands, the more it leaves to that side."""

    instruction = "Keep the ball in play, and break the bricks."
    table, kinds, buttons = Table, (PADDLE, BALL, BRICK, WALL), ("stay", "left", "right")
    winning_score, episode_steps = 36, 800
    scenarios = (
        Scenario(
            "return",
            "A paddle that gets under the ball sends it back up.",
            "ball_velocity.y > 0 and lives > 2.5",
            lambda table: _falling(table, 42),
            (STAY,) * 3 + (RIGHT,) * 3,
        ),
        Scenario(
            "miss",
            "A ball that passes the paddle costs a life.",
            "lives < 2.5",
            lambda table: _falling(table, 0),
            (STAY,) * 3 + (LEFT,) * 3,
        ),
        Scenario(
            "brick",
            "A brick breaks when the ball meets it, and turns the ball back.",
            "score > 0.5 and ball_velocity.y < 0",
            lambda table: table._replace(ball=table.ball.replace(y=70, vy=BALL_SPEED)),
        ),
    )

    def new_game(self, dice: Dice) -> Table:
        return Table(
            PADDLE.at(dice.roll(80, 176), BOTTOM - 8),
            BALL.at(dice.roll(48, 208), dice.roll(32, 64), vx=dice.roll(-8, 8), vy=BALL_SPEED),
            BRICK.at(18 + 20 * _COLUMNS, 148 + 16 * _ROWS),
            WALL.at([4, SCREEN - 4], MIDDLE),
            score=0,
            lives=dice.roll(1, 3),
            dice=dice.roll(0, 255),
        )

    def rules(self, table: Table, button: Whole) -> Table:
        push = PADDLE_SPEED * axis(button, LEFT, RIGHT)
        paddle, ball = table.paddle.steered(push, 0, LEFTMOST, RIGHTMOST), table.ball.moved()
        x, vx = bounced(ball.x, ball.vx, WEST, EAST)
        y, vy = bounced(ball.y, ball.vy, BOTTOM, TOP)
        offset = x - paddle.x
        is_returned = (table.ball.y >= BOTTOM) & (ball.y < BOTTOM) & (abs(offset) <= REACH)
        ball = ball.replace(x=x, vx=vx).where(is_returned | (ball.y > TOP), y=y, vy=vy)
        ball = ball.where(is_returned, vx=offset // 2)

        is_hit = ball.touches(table.bricks)
        broken, is_lost = total(is_hit), ball.y < 0
        ball = ball.where(broken > 0, vy=-ball.vy)
        ball = ball.where(is_lost, x=paddle.x, y=32, vx=table.dice % 16 - 8, vy=BALL_SPEED)
        bricks, dice = table.bricks.killed(is_hit), rolled(table.dice, is_lost | is_returned)
        score, lives = table.score + broken, table.lives - is_lost
        return Table(paddle, ball, bricks, table.walls, score, lives, dice)

    def headway(self, table: Table) -> Whole:
        return -abs(table.ball.x - table.paddle.x) // 4

    def scripted(self, table: Table) -> Whole:
        """Meets the ball so as to send it towards the lowest brick that is left."""
        ball, bricks = table.ball, table.bricks
        steps = (ball.y - BOTTOM) // BALL_SPEED + 1
        arrival = folded(ball.x + steps * ball.vx, WEST, EAST)
        costs = jnp.where(bricks.alive, 4 * bricks.y + abs(bricks.x - arrival), 8 * SCREEN)
        # Without the dice, one miss of a brick could repeat for ever.
        spot = pick(least(costs), bricks.x) + table.dice // 4 - 32
        # The paddle stops within 7 of its target, so a smaller aim could leave the ball upright.
        aim = jnp.where(spot < arrival, -1, 1) * jnp.clip(abs(spot - arrival) // 6, 9, 16)
        target = jnp.where(ball.vy < 0, arrival - aim, ball.x)
        return towards(target - table.paddle.x, PADDLE_SPEED // 2, LEFT, RIGHT)
