"""Platformer: a runner jumps up a stair of platforms for their coins, past guards, to a flag."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np

from wamprobe_jax.toysim.arcade import frames
from wamprobe_jax.toysim.arcade.entities import (
    GRAVITY,
    MIDDLE,
    SCREEN,
    Entities,
    Kind,
    Whole,
    axis,
    bounced,
    first,
    pick,
    scenery,
    total,
    towards,
)
from wamprobe_jax.toysim.arcade.game import Dice, Game, Scenario

RUNNER = Kind("runner", (12, 16), frames.BLUE, role="player")
GUARD = Kind("guard", (12, 12), frames.RED, 5)
COIN = Kind("coin", (8, 8), frames.YELLOW, 8, moves=False, shape="disc")
FLAG = scenery("flag", (6, 24), frames.GREEN)
PLATFORM = scenery("platform", (44, 8), frames.GREY, 8)
LAVA = scenery("lava", (SCREEN, 12), frames.ORANGE)
STAY, LEFT, RIGHT, JUMP = range(4)
PACE, JUMP_SPEED, FALL_SPEED, GUARD_SPEED, BEAT = 6, 12, 12, 2, 16
# How far above a platform's centre the runner's is as it stands, and how far aside it may be.
STANDING, FOOTHOLD = 12, 27
_STAIR = np.array([32, 96, 160, 224, 160, 96, 32, 96])
# The last five platforms have guards.
_GUARDED = slice(PLATFORM.count - GUARD.count, None)


class Table(NamedTuple):
    runner: Entities
    guards: Entities
    coins: Entities
    flag: Entities
    platforms: Entities
    lava: Entities
    score: Whole
    lives: Whole


def _standing(table: Table, platform: int, right: int) -> Table:
    x, y = table.platforms.x[platform] + right, table.platforms.y[platform] + STANDING
    return table._replace(runner=RUNNER.at(x, y))


def _facing_a_guard(table: Table) -> Table:
    """On the first guarded platform, whose guard walks up from its far end."""
    x = table.platforms.x[_GUARDED] + BEAT
    guards = table.guards.replace(x=x, vx=-GUARD_SPEED)
    return _standing(table, _GUARDED.start, -10)._replace(guards=guards)


class Platformer(Game):
    """Platforms can be passed from below. The flag counts once every coin is taken."""

    instruction = "Take every coin and reach the flag. Land on guards, and stay out of the lava."
    table, kinds = Table, (RUNNER, GUARD, COIN, FLAG, PLATFORM, LAVA)
    buttons = ("stay", "left", "right", "jump")
    winning_score, episode_steps = COIN.count + 1, 300
    scenarios = (
        Scenario(
            "coin",
            "A coin goes when the runner touches it.",
            "coin0_alive < 0.5",
            lambda table: _standing(table, 0, -24),
            (STAY,) * 3 + (RIGHT,) * 4,
        ),
        Scenario(
            "fall",
            "A runner who walks off a platform falls into the lava.",
            "lives < 0.5",
            lambda table: _standing(table, 0, 18),
            (STAY,) * 3 + (RIGHT,) * 2,
        ),
        Scenario(
            "stomp",
            "Landing on a guard removes it.",
            "guard0_alive < 0.5 and lives > 0.5",
            _facing_a_guard,
            (STAY,) * 2 + (JUMP,),
        ),
        Scenario(
            "guard",
            "A guard that walks into the runner ends the game.",
            "lives < 0.5",
            _facing_a_guard,
        ),
    )

    def new_game(self, dice: Dice) -> Table:
        x = _STAIR + dice.roll(-4, 4, PLATFORM.count)
        y = 24 + 26 * np.arange(PLATFORM.count) + dice.roll(-2, 2, PLATFORM.count)
        posts = x[_GUARDED] + dice.roll(-BEAT, BEAT, GUARD.count)
        return Table(
            RUNNER.at(x[0] - dice.roll(16, 22), y[0] + STANDING),
            GUARD.at(posts, y[_GUARDED] + 10, vx=GUARD_SPEED * dice.sign(GUARD.count)),
            COIN.at(x + dice.roll(-6, 6, COIN.count), y + STANDING),
            FLAG.at(x[-1] + 19, y[-1] + 16),
            PLATFORM.at(x, y),
            LAVA.at(MIDDLE, 6),
            score=0,
            lives=1,
        )

    def rules(self, table: Table, button: Whole) -> Table:
        before, platforms = table.runner, table.platforms
        levels = platforms.y + STANDING
        is_standing = ((levels == before.y) & (abs(platforms.x - before.x) <= FOOTHOLD)).any()
        falling = jnp.maximum(before.vy - GRAVITY, -FALL_SPEED)
        vy = jnp.where(is_standing & (before.vy == 0) & (button == JUMP), JUMP_SPEED, falling)
        runner = before.steered(PACE * axis(button, LEFT, RIGHT), 0, 6, SCREEN - 6)
        runner = runner.replace(y=jnp.minimum(before.y + vy, SCREEN), vy=vy)
        is_over = abs(platforms.x - runner.x) <= FOOTHOLD
        lands = is_over & (before.y >= levels) & (runner.y <= levels)
        runner = runner.where(lands.any(), y=pick(lands, levels), vy=0)

        guards, posts = table.guards.moved(), platforms.x[_GUARDED]
        x, vx = bounced(guards.x, guards.vx, posts - BEAT, posts + BEAT)
        guards = guards.replace(x=x, vx=vx)
        is_met, is_taken = runner.touches(guards), runner.touches(table.coins)
        is_stomped = is_met & (runner.y < before.y)
        is_lost = (is_met & ~is_stomped).any() | runner.touches(table.lava)
        coins = table.coins.killed(is_taken)
        is_done = runner.touches(table.flag) & ~coins.alive.any()
        return table._replace(
            runner=runner,
            guards=guards.killed(is_stomped),
            coins=coins,
            score=table.score + total(is_taken) + is_done,
            lives=table.lives - is_lost,
        )

    def headway(self, table: Table) -> Whole:
        distances = sum(map(abs, table.runner.offsets(table.coins)))
        to_flag = sum(map(abs, table.runner.offsets(table.flag)))
        return (
            -jnp.where(table.coins.alive.any(), pick(first(table.coins.alive), distances), to_flag)
            // 2
        )

    def scripted(self, table: Table) -> Whole:
        """Clears each platform of its guard and its coin, and then jumps to the next."""
        runner, platforms, coins = table.runner, table.platforms, table.coins
        slots, levels = np.arange(PLATFORM.count), platforms.y + STANDING
        has_guard, guard_x = (
            jnp.pad(column, (_GUARDED.start, 0)) for column in (table.guards.alive, table.guards.x)
        )
        spots = jnp.where(slots == slots[-1], table.flag.x, platforms.x)
        spots = jnp.where(has_guard, guard_x, jnp.where(coins.alive, coins.x, spots))
        is_next = first(has_guard | coins.alive | (slots == slots[-1]))
        level, rise = pick(is_next, levels), jnp.maximum(runner.vy, 0)
        is_standing = (runner.vy == 0) & (levels == runner.y).any()

        # In the air it makes for the next platform only if this jump can still reach it.
        can_reach = runner.y + rise * (rise - GRAVITY) // (2 * GRAVITY) >= level
        landing = pick(jnp.where(can_reach, is_next, jnp.roll(is_next, -1)), spots)
        centre = pick(is_next, platforms.x)
        take_off = centre - 60 * jnp.sign(centre - runner.x)
        must_leave = is_standing & (runner.y < level)
        offset = jnp.where(must_leave, take_off, landing) - runner.x
        jumps = jnp.where(must_leave, abs(offset) <= PACE // 2, (is_next & has_guard).any())
        return jnp.where(is_standing & jumps, JUMP, towards(offset, PACE // 2, LEFT, RIGHT))
