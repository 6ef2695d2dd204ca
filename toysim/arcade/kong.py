"""Kong: a climber goes up four girders by their ladders, and jumps the barrels that roll down."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from wamprobe_jax.toysim.arcade import frames
from wamprobe_jax.toysim.arcade.entities import (
    GRAVITY,
    MIDDLE,
    Entities,
    Kind,
    Whole,
    axis,
    pick,
    rolled,
    scenery,
    towards,
)
from wamprobe_jax.toysim.arcade.game import Dice, Game, Scenario

STOREY = 56
CLIMBER = Kind("climber", (12, 16), frames.BLUE, role="player", own="climbing")
BARREL = Kind("barrel", (12, 12), frames.ORANGE, 6, shape="disc")
APE = scenery("ape", (24, 32), frames.BROWN)
PRIZE = scenery("prize", (10, 16), frames.PINK)
GIRDER = scenery("girder", (220, 6), frames.RED, 4)
LADDER = scenery("ladder", (12, STOREY), frames.SLATE, 3)
STAY, LEFT, RIGHT, UP, DOWN, JUMP = range(6)
PACE, JUMP_SPEED, BARREL_SPEED = 4, 8, 8
# The centres of the climber and of a barrel on the lowest girder, and where they can go.
STANDING, ROLLING = 24, 22
LEFTMOST, RIGHTMOST, DROP = 40, 224, 120
TOP_FLOOR = 3


class Table(NamedTuple):
    climber: Entities
    barrels: Entities
    ape: Entities
    prize: Entities
    girders: Entities
    ladders: Entities
    score: Whole
    lives: Whole
    countdown: Whole
    """Steps until the next barrel."""
    dice: Whole


def _rolling(floor: Whole) -> Whole:
    """A barrel's speed: to the right on odd floors, and to the left on even ones."""
    return BARREL_SPEED * (2 * (floor & 1) - 1)


def _way_up(table: Table) -> tuple[Whole, Whole, Whole]:
    """The climber's floor, height above it, and offset to its ladder or, at the top, the prize."""
    floor, height = jnp.divmod(table.climber.y - STANDING, STOREY)
    ladder = pick(np.arange(LADDER.count) == floor, table.ladders.x)
    return floor, height, jnp.where(floor < TOP_FLOOR, ladder, table.prize.x) - table.climber.x


def _alone(table: Table, x: Whole, *, has_barrel: bool) -> Table:
    """The climber stands at `x` on the lowest girder, where one barrel may roll towards it."""
    is_kept = (np.arange(BARREL.count) == 0) & has_barrel
    barrels = table.barrels.where(is_kept, x=x + 64).killed(~is_kept)
    return table._replace(climber=table.climber.replace(x=x), barrels=barrels)


def _barrels_moved(barrels: Entities) -> Entities:
    """A barrel drops off the end of its girder, and rolls back along the next one."""
    barrels = barrels.moved()
    floor, height = jnp.divmod(barrels.y - ROLLING, STOREY)
    is_at_end = (barrels.x - MIDDLE) * _rolling(floor) >= DROP * BARREL_SPEED
    is_falling = (height > 0) | is_at_end
    barrels = barrels.where(
        barrels.alive, vx=_rolling(floor) * ~is_falling, vy=-BARREL_SPEED * is_falling
    )
    return barrels.killed(is_at_end & (barrels.y == ROLLING))


class Kong(Game):
    """Each new floor scores a point, and so does the prize. A barrel's touch ends the game."""

    instruction = "Climb to the prize, and jump over the barrels."
    table, kinds = Table, (CLIMBER, BARREL, APE, PRIZE, GIRDER, LADDER)
    buttons = ("stay", "left", "right", "up", "down", "jump")
    winning_score, episode_steps = TOP_FLOOR + 1, 400
    scenarios = (
        Scenario(
            "hit",
            "A barrel that rolls into the climber ends the game.",
            "lives < 0.5",
            lambda table: _alone(table, table.climber.x, has_barrel=True),
        ),
        Scenario(
            "jump",
            "A barrel rolls under a climber who jumps in time.",
            "barrel0.x < climber.x - 0.05 and lives > 0.5",
            lambda table: _alone(table, table.climber.x, has_barrel=True),
            (STAY,) * 3 + (JUMP,),
        ),
        Scenario(
            "ladder",
            "Up does nothing on a bare girder, and climbs at a ladder.",
            "climber_climbing > 0.5",
            lambda table: _alone(table, table.ladders.x[0] - 16, has_barrel=False),
            (UP,) * 3 + (RIGHT,) * 4 + (UP,) * 14,
        ),
    )

    def new_game(self, dice: Dice) -> Table:
        floors, slots = np.arange(GIRDER.count), np.arange(BARREL.count)
        barrels = BARREL.at(
            BARREL_SPEED * dice.roll(20, 28, BARREL.count),
            ROLLING + STOREY * np.minimum(slots, TOP_FLOOR),
            vx=_rolling(slots),
        )
        ladders = MIDDLE + dice.roll(48, 88, LADDER.count) * np.array([1, -1, 1])
        return Table(
            CLIMBER.at(dice.roll(LEFTMOST, 88), STANDING),
            barrels.killed(slots > TOP_FLOOR),
            APE.at(28, STANDING + TOP_FLOOR * STOREY + 8),
            PRIZE.at(dice.roll(96, 120), STANDING + TOP_FLOOR * STOREY),
            GIRDER.at(MIDDLE, STANDING - 11 + STOREY * floors),
            LADDER.at(ladders, STANDING - 8 + STOREY // 2 + STOREY * floors[:-1]),
            score=0,
            lives=1,
            countdown=dice.roll(8, 24),
            dice=dice.roll(0, 255),
        )

    def rules(self, table: Table, button: Whole) -> Table:
        climber, ladders = table.climber, table.ladders
        height, is_climbing = (climber.y - STANDING) % STOREY, climber.own > 0
        climb = PACE * axis(button, DOWN, UP)
        is_beside = abs(ladders.x - climber.x) <= LADDER.size[0] // 2
        is_along = abs(climber.y - 8 + climb - ladders.y) <= STOREY // 2
        can_climb = (is_beside & is_along).any() & (is_climbing | (height == 0))
        is_on_ladder = is_climbing | (can_climb & (climb != 0))
        leap = jnp.where(height > 0, climber.vy - GRAVITY, JUMP_SPEED * (button == JUMP))
        vy = jnp.where(is_on_ladder, climb, leap)
        walk = PACE * axis(button, LEFT, RIGHT) * ~is_on_ladder
        climber = climber.steered(walk, 0, LEFTMOST, RIGHTMOST).replace(y=climber.y + vy, vy=vy)
        floor, height = jnp.divmod(climber.y - STANDING, STOREY)
        climber = climber.replace(own=is_on_ladder & (height > 0))

        is_thrown, top = table.countdown <= 1, ROLLING + TOP_FLOOR * STOREY
        barrels = _barrels_moved(table.barrels).spawned(is_thrown, x=40, y=top, vx=BARREL_SPEED)
        return table._replace(
            climber=climber,
            barrels=barrels,
            score=jnp.maximum(table.score, floor + climber.touches(table.prize)),
            lives=table.lives - climber.touches(barrels).any(),
            countdown=jnp.where(is_thrown, 20 + table.dice // 16, table.countdown - 1),
            dice=rolled(table.dice, is_thrown),
        )

    def headway(self, table: Table) -> Whole:
        """The floor counts too, or a step down a ladder would seem to near the one below."""
        floor, height, offset = _way_up(table)
        return (
            256 * (floor - jnp.minimum(table.score, TOP_FLOOR))
            + height * table.climber.own
            - abs(offset)
        )

    def scripted(self, table: Table) -> Whole:
        """Jumps barrels on the way to each ladder, and waits near its top for a gap."""
        climber, barrels = table.climber, table.barrels
        floor, height, offset = _way_up(table)

        def is_coming(floor: Whole, nearest: int, furthest: int) -> Whole:
            gap = (climber.x - barrels.x) * _rolling(floor) // BARREL_SPEED
            is_level = barrels.alive & (barrels.y == ROLLING + STOREY * floor)
            return (is_level & (gap > nearest) & (gap <= furthest)).any()

        must_wait = (height == 40) & is_coming(floor + 1, -12, 72)
        walk = jnp.where(abs(offset) <= PACE, UP, towards(offset, 0, LEFT, RIGHT))
        on_foot = jnp.where((height == 0) & is_coming(floor, 12, 44), JUMP, walk)
        return jnp.where(climber.own > 0, jnp.where(must_wait, STAY, UP), on_foot)
