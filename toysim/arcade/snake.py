"""Snake: it grows as it eats, and must not run into a wall or itself."""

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
    rolled,
    scenery,
)
from wamprobe_jax.toysim.arcade.game import Dice, Game, Scenario

CELL, CELLS = 16, 14
HEAD = Kind("head", (14, 14), frames.BLUE, role="player")
BODY = Kind("body", (12, 12), frames.GREEN, 42, moves=False)
FOOD = Kind("food", (14, 14), frames.RED, moves=False, shape="disc")
SIDE = scenery("side", (CELL, SCREEN), frames.GREY, 2)
END = scenery("end", (SCREEN, CELL), frames.GREY, 2)
STRAIGHT, UP, DOWN, LEFT, RIGHT = range(5)
GROWTH = 2
# The centres of the first and the last cell inside the walls.
FIRST, LAST = 24, 232
# The other probes end in a crash, so one must circle to reach the score's 20th step.
_LAP = (LEFT,) * 7 + (DOWN,) * 2 + (RIGHT,) * 7 + (UP,) * 2
_SEGMENTS = np.arange(BODY.count, dtype=np.int32)


class Table(NamedTuple):
    head: Entities
    body: Entities
    food: Entities
    sides: Entities
    ends: Entities
    score: Whole
    lives: Whole
    growing: Whole
    """Segments still to come, one at each step."""
    dice: Whole


def _snake(x: Whole, y: Whole, length: Whole) -> tuple[Entities, Entities]:
    """A straight snake that heads right. The segments still to come lie at the origin."""
    is_grown = length > _SEGMENTS
    body = BODY.at((x - CELL * (_SEGMENTS + 1)) * is_grown, y * is_grown, alive=is_grown)
    return HEAD.at(x, y, vx=CELL), body


def _set_up(table: Table, x: int, food_x: int, food_above: int) -> Table:
    head, body = _snake(x, table.head.y, 6)
    return table._replace(head=head, body=body, food=FOOD.at(food_x, head.y + food_above))


def _turned(head: Entities, button: Whole) -> Entities:
    """It cannot turn back on itself."""
    vx, vy = CELL * axis(button, LEFT, RIGHT), CELL * axis(button, DOWN, UP)
    return head.where((button != STRAIGHT) & (vx * head.vx + vy * head.vy == 0), vx=vx, vy=vy)


def _room(head: Entities, body: Entities) -> Whole:
    """How far ahead of the head the first segment or wall is. It is 0 in a crash."""
    dx, dy = head.offsets(body)
    ahead, aside = (dx * head.vx + dy * head.vy) // CELL, dx * head.vy - dy * head.vx
    to_body = jnp.where(body.alive & (aside == 0) & (ahead >= 0), ahead, SCREEN).min()
    from_middle = ((head.x - MIDDLE) * head.vx + (head.y - MIDDLE) * head.vy) // CELL
    return jnp.minimum(to_body, LAST + CELL - MIDDLE - from_middle)


class Snake(Game):
    """Each segment takes the place of the one before it. Food may appear under the body."""

    instruction = "Eat the food, and run into neither a wall nor yourself."
    table, kinds = Table, (HEAD, BODY, FOOD, SIDE, END)
    buttons = ("straight", "up", "down", "left", "right")
    winning_score, episode_steps = 18, 400
    scenarios = (
        Scenario(
            "grow",
            "The snake grows by two segments after it eats.",
            "body7_alive > 0.5",
            lambda table: _set_up(table, 120, 184, CELL),
            (STRAIGHT,) * 4 + (UP,) + _LAP * 2,
        ),
        Scenario(
            "wall",
            "Running into a wall ends the game.",
            "lives < 0.5",
            lambda table: _set_up(table, 136, FIRST, CELL),
        ),
        Scenario(
            "bite",
            "Running into its own body ends the game.",
            "lives < 0.5",
            lambda table: _set_up(table, 120, FIRST, CELL),
            (STRAIGHT,) * 4 + (UP, LEFT, DOWN),
        ),
    )

    def new_game(self, dice: Dice) -> Table:
        def cell(low: int, high: int) -> Whole:
            return FIRST + CELL * dice.roll(low, high)

        return Table(
            *_snake(cell(6, 8), cell(2, CELLS - 3), dice.roll(2, 6)),
            FOOD.at(cell(0, CELLS - 1), cell(0, CELLS - 1)),
            SIDE.at([8, SCREEN - 8], MIDDLE),
            END.at(MIDDLE, [8, SCREEN - 8]),
            score=0,
            lives=1,
            growing=0,
            dice=dice.roll(0, 255),
        )

    def rules(self, table: Table, button: Whole) -> Table:
        def passed_back(name: str) -> Whole:
            return jnp.concatenate(
                [getattr(table.head, name)[None], getattr(table.body, name)[:-1]]
            )

        is_growing, head = table.growing > 0, _turned(table.head, button).moved()
        alive = table.body.alive | (is_growing & passed_back("alive"))
        body = table.body.where(alive, x=passed_back("x"), y=passed_back("y"), alive=True)
        is_outside = jnp.maximum(abs(head.x - MIDDLE), abs(head.y - MIDDLE)) > LAST - MIDDLE
        has_crashed, has_eaten = is_outside | head.touches(body).any(), head.touches(table.food)
        row, column = table.dice // CELLS % CELLS, table.dice % CELLS
        return table._replace(
            head=head,
            body=body,
            food=table.food.where(has_eaten, x=FIRST + CELL * column, y=FIRST + CELL * row),
            score=table.score + has_eaten,
            lives=table.lives - has_crashed,
            growing=table.growing - is_growing + GROWTH * has_eaten,
            dice=rolled(table.dice, has_eaten),
        )

    def headway(self, table: Table) -> Whole:
        return -sum(map(abs, table.head.offsets(table.food))) // 4

    def scripted(self, table: Table) -> Whole:
        """Heads for the food, but keeps out of tight spots."""

        def cost(button: Whole) -> Whole:
            head = _turned(table.head, button).moved()
            dx, dy = head.offsets(table.body)
            is_near = table.body.alive & (abs(dx) + abs(dy) == CELL)
            walls = (abs(head.x - MIDDLE) == LAST - MIDDLE, abs(head.y - MIDDLE) == LAST - MIDDLE)
            is_dead_end = is_near.sum() + walls[0] + walls[1] >= 3
            room, distance = _room(head, table.body), sum(map(abs, head.offsets(table.food)))
            return distance - room // 32 + SCREEN * (4 * (room <= 0) + is_dead_end)

        buttons = np.arange(len(self.buttons), dtype=np.int32)
        return pick(least(jax.vmap(cost)(buttons)), buttons)
