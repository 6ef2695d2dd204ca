"""Asteroids: a ship shoots rocks into shards, on a screen that wraps round."""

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
    total,
    towards,
    wrapped,
)
from wamprobe_jax.toysim.arcade.game import Dice, Game, Scenario

SHIP = Kind("ship", (14, 14), frames.BLUE, role="player", own="heading", wraps=True, shape="disc")
BULLET = Kind("bullet", (5, 5), frames.YELLOW, 4, own="range", wraps=True)
ROCK = Kind("rock", (28, 28), frames.GREY, 5, wraps=True, shape="disc")
SHARD = Kind("shard", (16, 16), frames.BROWN, 10, wraps=True, shape="disc")
NOSE = Kind("nose", (7, 7), frames.WHITE, moves=False, wraps=True, shape="disc")
COAST, LEFT, RIGHT, THRUST, FIRE = range(5)
HEADINGS, TOP_SPEED, BULLET_SPEED, BULLET_STEPS = 16, 8, 5, 7


class Table(NamedTuple):
    ship: Entities
    bullets: Entities
    rocks: Entities
    shards: Entities
    score: Whole
    lives: Whole


def direction(heading: Whole) -> tuple[Whole, Whole]:
    """A vector about 3 long. Heading 0 points right, and 4 points up."""

    def cosine(angle: Whole) -> Whole:
        return jnp.clip(abs((angle & (HEADINGS - 1)) - 8) - 4, -3, 3)

    return cosine(heading), cosine(heading - 4)


def _facing_a_rock(table: Table, distance: int) -> Table:
    """The ship points right, at the only rock, which drifts towards it."""
    ship, is_left = table.ship.replace(own=0), np.arange(ROCK.count) == 0
    rocks = table.rocks.where(is_left, x=ship.x + distance, y=ship.y, vx=-1, vy=0)
    return table._replace(ship=ship, rocks=rocks.killed(~is_left))


def _split(rocks: Entities, is_hit: Whole, shards: Entities) -> Entities:
    """Each rock has two slots for its shards, which leave to either side of its path."""
    x, y, vx, vy = (column.repeat(2) for column in (rocks.x, rocks.y, rocks.vx, rocks.vy))
    side = np.tile(np.array([1, -1], np.int32), ROCK.count)
    return shards.where(is_hit.repeat(2), x=x, y=y, vx=-side * vy, vy=side * vx, alive=True)


class Asteroids(Game):
    """The ship slows down by itself. A rock or a shard that touches it ends the game."""

    instruction = "Shoot every rock and shard, and let none touch the ship."
    table, kinds = Table, (SHIP, BULLET, ROCK, SHARD)
    buttons = ("coast", "left", "right", "thrust", "fire")
    winning_score, episode_steps = ROCK.count + SHARD.count, 400
    scenarios = (
        Scenario(
            "split",
            "A rock that is shot splits into two shards.",
            "rock0_alive < 0.5 and shard0_alive > 0.5 and shard1_alive > 0.5",
            lambda table: _facing_a_rock(table, 80),
            (COAST,) * 3 + (FIRE,),
        ),
        Scenario(
            "crash",
            "Flying into a rock ends the game.",
            "lives < 0.5",
            lambda table: _facing_a_rock(table, 70),
            (COAST,) * 3 + (THRUST,) * 8,
        ),
        Scenario(
            "wrap",
            "A ship that leaves at the top comes back at the bottom.",
            "ship.y < 0.1",
            lambda table: _facing_a_rock(table._replace(ship=table.ship.replace(y=220)), 90),
            (LEFT,) * 4 + (THRUST,) * 8,
        ),
    )

    def new_game(self, dice: Dice) -> Table:
        count = ROCK.count
        x, y = dice.roll(0, 255, count), wrapped(dice.roll(-48, 48, count))
        vx, vy = (dice.sign(count) * dice.roll(1, 3, count) for _ in "xy")
        return Table(
            SHIP.at(dice.roll(MIDDLE - 16, MIDDLE + 16), MIDDLE, own=dice.roll(0, HEADINGS - 1)),
            BULLET.at(MIDDLE, MIDDLE, alive=False),
            ROCK.at(x, y, vx=vx, vy=vy),
            SHARD.at(MIDDLE, MIDDLE, alive=False),
            score=0,
            lives=1,
        )

    def rules(self, table: Table, button: Whole) -> Table:
        def pushed(speed: Whole, push: Whole) -> Whole:
            change = jnp.where(button == THRUST, push, -jnp.sign(speed))
            return jnp.clip(speed + change, -TOP_SPEED, TOP_SPEED)

        ship, bullets = table.ship, table.bullets
        heading = (ship.own + axis(button, RIGHT, LEFT)) & (HEADINGS - 1)
        dx, dy = direction(heading)
        ship = ship.replace(vx=pushed(ship.vx, dx), vy=pushed(ship.vy, dy), own=heading).moved()
        bullets = bullets.where(bullets.alive, own=bullets.own - 1)
        shot = {"vx": BULLET_SPEED * dx, "vy": BULLET_SPEED * dy, "own": BULLET_STEPS}
        bullets = bullets.killed(bullets.own == 0).spawned(
            button == FIRE, x=ship.x, y=ship.y, **shot
        )

        bullets, rocks, shards = bullets.moved(), table.rocks.moved(), table.shards.moved()
        on_rocks, on_shards = bullets.touches(rocks), bullets.touches(shards)
        is_split, is_gone = on_rocks.any(0), on_shards.any(0)
        has_crashed = ship.touches(rocks).any() | ship.touches(shards).any()
        return Table(
            ship,
            bullets.killed(on_rocks.any(1) | on_shards.any(1)),
            rocks.killed(is_split),
            _split(rocks, is_split, shards.killed(is_gone)),
            score=table.score + total(is_split) + total(is_gone),
            lives=table.lives - has_crashed,
        )

    def headway(self, table: Table) -> Whole:
        """Each bullet in flight counts against it, so that a miss is not free."""
        return -4 * total(table.bullets.alive)

    def scripted(self, table: Table) -> Whole:
        """Turns to where the nearest target will be. Then it fires, or flies closer."""
        ship, targets = table.ship, (table.rocks, table.shards)
        dx, dy = map(jnp.concatenate, zip(*map(ship.offsets, targets), strict=True))
        vx, vy, alive = (
            jnp.concatenate([getattr(target, name) for target in targets])
            for name in ("vx", "vy", "alive")
        )
        distances = jnp.maximum(abs(dx), abs(dy))
        is_nearest = least(jnp.where(alive, distances, SCREEN))
        distance = pick(is_nearest, distances)
        x, y = (pick(is_nearest, d + v * (distances // 16)) for d, v in ((dx, vx), (dy, vy)))
        ahead_x, ahead_y = direction(ship.own)
        ahead, aside = ahead_x * x + ahead_y * y, ahead_x * y - ahead_y * x
        turn = towards(2 * aside + 1, 0, RIGHT, LEFT)
        return jnp.where(4 * abs(aside) > ahead, turn, jnp.where(distance > 56, THRUST, FIRE))

    def drawn(self, table: Table) -> list[Entities]:
        """A dot shows the ship's heading."""
        ship, (dx, dy) = table.ship, direction(table.ship.own)
        nose = NOSE.at(wrapped(ship.x + 3 * dx), wrapped(ship.y + 3 * dy), alive=ship.alive)
        return [*super().drawn(table), nose]
