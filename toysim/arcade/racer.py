"""Racer: a car overtakes slower ones on a straight road, seen from above."""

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
    least,
    pick,
    rolled,
    scenery,
    total,
    towards,
    wrapped,
)
from wamprobe_jax.toysim.arcade.game import Dice, Game, Scenario

CAR = Kind("car", (20, 32), frames.BLUE, role="player", own="speed")
RIVAL = Kind("rival", (20, 32), frames.RED, 2)
OIL = Kind("oil", (24, 24), frames.SLATE, shape="disc")
VERGE = scenery("verge", (48, SCREEN), frames.MOSS, 2)
STAY, LEFT, RIGHT, FASTER, SLOWER = range(5)
STEERING, RIVAL_SPEED = 10, 3
SLOWEST, FASTEST, CRUISING = 5, 16, 13
# The limits of a car's centre on the road, and the player's row.
LEFTMOST, RIGHTMOST, ROW = 58, 198, 48


class Table(NamedTuple):
    car: Entities
    rivals: Entities
    oil: Entities
    verges: Entities
    score: Whole
    lives: Whole
    dice: Whole


def _ahead(table: Table, rival_right: int, oil_right: int) -> Table:
    """Both rivals and the oil lie ahead, so far to the right of the car."""
    return table._replace(
        car=table.car.replace(own=CRUISING),
        rivals=table.rivals.replace(x=table.car.x + rival_right, y=[150, 250]),
        oil=table.oil.replace(x=table.car.x + oil_right, y=170),
    )


def _scrolled(things: Entities, vy: Whole, x: Whole) -> tuple[Entities, Whole]:
    """What drops off the bottom of the screen comes back at the top, at `x`. Also which did."""
    things = things.replace(vy=vy).moved()
    is_passed = things.y < 0
    return things.where(is_passed, x=x, y=wrapped(things.y)), is_passed


class Racer(Game):
    """The view follows the car, so its speed shows in how fast all else moves down the screen."""

    instruction = "Overtake the other cars without a crash."
    table, kinds = Table, (CAR, RIVAL, OIL, VERGE)
    buttons = ("stay", "left", "right", "faster", "slower")
    winning_score, episode_steps = 15, 400
    scenarios = (
        Scenario(
            "crash",
            "Steering into a rival ends the game.",
            "lives < 0.5",
            lambda table: _ahead(table, 30, -30),
            (STAY,) * 3 + (RIGHT,) * 3,
        ),
        Scenario(
            "overtake",
            "Getting past a rival scores a point.",
            "score > 0.5",
            lambda table: _ahead(table, 0, 30),
            (FASTER,) * 3 + (LEFT,) * 3,
        ),
        Scenario(
            "oil",
            "Oil takes away the car's speed.",
            f"car_speed < {SLOWEST + 0.5}",
            lambda table: _ahead(table, 30, -30),
            (STAY,) * 3 + (LEFT,) * 3,
        ),
    )

    def new_game(self, dice: Dice) -> Table:
        speed, rows = dice.roll(SLOWEST, 10), dice.roll(116, 127) + np.array([0, MIDDLE])
        return Table(
            CAR.at(dice.roll(96, 160), ROW, own=speed),
            RIVAL.at(dice.roll(LEFTMOST, RIGHTMOST, 2), rows, vy=RIVAL_SPEED - speed),
            OIL.at(dice.roll(LEFTMOST, RIGHTMOST), dice.roll(128, 255), vy=-speed),
            VERGE.at([24, SCREEN - 24], MIDDLE),
            score=0,
            lives=1,
            dice=dice.roll(0, 255),
        )

    def rules(self, table: Table, button: Whole) -> Table:
        car = table.car.steered(STEERING * axis(button, LEFT, RIGHT), 0, LEFTMOST, RIGHTMOST)
        speed = jnp.clip(car.own + axis(button, SLOWER, FASTER), SLOWEST, FASTEST)
        next_x = 64 + table.dice // 2
        rivals, is_passed = _scrolled(table.rivals, RIVAL_SPEED - speed, next_x)
        oil, is_new_oil = _scrolled(table.oil, -speed, SCREEN - next_x)
        return table._replace(
            car=car.replace(own=jnp.where(car.touches(oil), SLOWEST, speed)),
            rivals=rivals,
            oil=oil,
            score=table.score + total(is_passed),
            lives=table.lives - car.touches(rivals).any(),
            dice=rolled(table.dice, is_passed.any() | is_new_oil),
        )

    def headway(self, table: Table) -> Whole:
        return -table.rivals.y.sum(dtype=np.int32)

    def scripted(self, table: Table) -> Whole:
        """Steers round the next rival, or else round the oil, and otherwise speeds up."""
        car, rivals, oil = table.car, table.rivals, table.oil
        is_next = least(jnp.where(rivals.y > ROW - 32, rivals.y, SCREEN))
        rival_x, clear = pick(is_next, rivals.x), 24
        is_blocked = abs(rival_x - car.x) < clear
        is_oily = (abs(oil.x - car.x) < clear) & (oil.y > ROW) & (abs(rival_x - oil.x) > 64)
        threat = jnp.where(is_blocked, rival_x, oil.x)
        has_no_room = abs(threat - MIDDLE) > RIGHTMOST - MIDDLE - clear
        away = jnp.where(has_no_room, MIDDLE - threat, 2 * (car.x - threat) + 1)
        pedal = jnp.where(car.own < CRUISING, FASTER, STAY)
        return jnp.where(is_blocked | is_oily, towards(away, 0, LEFT, RIGHT), pedal)
