"""Frogger: a frog crosses a road between the cars, and a river on the logs."""

from typing import NamedTuple

import jax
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
    scenery,
    wrapped,
)
from wamprobe_jax.toysim.arcade.game import Dice, Game, Scenario

ROW, HOP = 24, 16
FROG = Kind("frog", (12, 12), frames.GREEN, role="player", shape="disc")
CAR = Kind("car", (32, 16), frames.RED, 12, wraps=True)
LOG = Kind("log", (28, 16), frames.BROWN, 12, wraps=True)
BANK = scenery("bank", (SCREEN, ROW), frames.MOSS, 2)
RIVER = scenery("river", (SCREEN, 3 * ROW), frames.NAVY)
STAY, UP, DOWN, LEFT, RIGHT = range(5)
# Rows: the start, four lanes of the road, a bank, three lanes of the river, and the home bank.
START, NEAR_BANK, HOME = 20, 140, 236
EDGE = 6


class Table(NamedTuple):
    frog: Entities
    cars: Entities
    logs: Entities
    banks: Entities
    river: Entities
    score: Whole
    lives: Whole


def _traffic(kind: Kind, dice: Dice, lanes: int, lowest: int, speeds: tuple[int, int]) -> Entities:
    """Evenly spaced in each lane. Neighbouring lanes run opposite ways."""
    each = kind.count // lanes
    lane, place = np.divmod(np.arange(kind.count), each)
    x = dice.roll(0, 255, lanes).repeat(each) + place * SCREEN // each
    vx = dice.roll(*speeds, lanes).repeat(each) * (1 - 2 * (lane % 2))
    return kind.at(wrapped(x), lowest + ROW * lane, vx=vx)


def _waiting(table: Table, y: int, traffic: Entities, aside: int) -> Table:
    """After 5 steps, the second of the `traffic` is so far to the left of the frog."""
    x = wrapped(traffic.x[1] + 5 * traffic.vx[1] + aside)
    shift = jnp.clip(x, 64, 192) - x
    cars, logs = (
        vehicles.replace(x=wrapped(vehicles.x + shift)) for vehicles in (table.cars, table.logs)
    )
    return table._replace(frog=FROG.at(x + shift, y), cars=cars, logs=logs, lives=3)


class Frogger(Game):
    """After a crossing, or a lost life, the frog is back in the middle of the first row."""

    instruction = "Cross the road and the river."
    table, kinds = Table, (FROG, CAR, LOG, BANK, RIVER)
    buttons = ("stay", "up", "down", "left", "right")
    winning_score, episode_steps = 6, 300
    scenarios = (
        Scenario(
            "car",
            "Hopping into a car costs a life.",
            "lives < 2.5",
            lambda table: _waiting(table, START, table.cars, 0),
            (STAY,) * 4 + (UP,),
        ),
        Scenario(
            "ride",
            "A log carries the frog that sits on it.",
            "frog.y > 0.6 and frog_velocity.x > 0 and frog_velocity.x < 0.03",
            lambda table: _waiting(table, NEAR_BANK, table.logs, 0),
            (STAY,) * 4 + (UP,),
        ),
        Scenario(
            "drown",
            "Hopping between two logs costs a life.",
            "lives < 2.5",
            lambda table: _waiting(table, NEAR_BANK, table.logs, 32),
            (STAY,) * 4 + (UP,),
        ),
    )

    def new_game(self, dice: Dice) -> Table:
        return Table(
            FROG.at(dice.roll(64, 192), START),
            _traffic(CAR, dice, 4, START + ROW, (3, 8)),
            _traffic(LOG, dice, 3, NEAR_BANK + ROW, (2, 5)),
            BANK.at(MIDDLE, [NEAR_BANK, HOME]),
            RIVER.at(MIDDLE, NEAR_BANK + 2 * ROW),
            score=0,
            lives=dice.roll(1, 3),
        )

    def rules(self, table: Table, button: Whole) -> Table:
        frog, cars, logs = table.frog, table.cars.moved(), table.logs.moved()
        carried = pick(frog.touches(table.logs), logs.vx)
        x = jnp.clip(frog.x + HOP * axis(button, LEFT, RIGHT) + carried, EDGE, SCREEN - EDGE)
        y = jnp.maximum(frog.y + ROW * axis(button, DOWN, UP), START)
        frog = frog.replace(x=x, y=y, vx=x - frog.x, vy=y - frog.y)

        has_drowned = frog.touches(table.river) & ~frog.touches(logs).any()
        is_lost, is_home = has_drowned | frog.touches(cars).any(), y >= HOME
        frog = frog.where(is_lost | is_home, x=MIDDLE, y=START, vx=0, vy=0)
        score, lives = table.score + is_home, table.lives - is_lost
        return table._replace(frog=frog, cars=cars, logs=logs, score=score, lives=lives)

    def headway(self, table: Table) -> Whole:
        return table.frog.y - START

    def scripted(self, table: Table) -> Whole:
        """Looks one hop ahead: forwards if that is safe, and otherwise it waits or dodges."""
        preferred = np.array([UP, STAY, LEFT, RIGHT, DOWN], np.int32)
        lives = jax.vmap(lambda button: self.rules(table, button).lives)(preferred)
        return pick(least(-lives), preferred)
