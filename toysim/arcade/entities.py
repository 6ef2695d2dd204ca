"""The entities of a game, and the mechanics that all games share.

Games count in whole pixels of a square screen, with y upwards. Whole numbers make every episode
the same on any device and under any compiler, where one rounding could turn a hit into a miss.
Masks stand in for indexing, since a gather or a scatter would not vectorise over a batch.
"""

import dataclasses
from dataclasses import dataclass
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np

from wamprobe_jax.core.layout import Field, Role

SCREEN = 256
MIDDLE = SCREEN // 2
UNIT = "screen"
GRAVITY = 2

Whole = Any
"""Whole numbers: a Python integer, or an int32 array of one number or of one for each entity."""
Mask = Any
"""Booleans, in the same forms."""
Colour = tuple[int, int, int]


@dataclass(frozen=True)
class Kind:
    """A type of entity, with `count` slots in the table. `size` is its width and height.

    The role `setting` is for those that never change within an episode. One that `moves` has a
    velocity, `own` names one more number of its own, and one that `wraps` leaves the screen on
    one side to come back on the other.
    """

    name: str
    size: tuple[int, int]
    colour: Colour
    count: int = 1
    role: Role = "object"
    moves: bool = True
    own: str = ""
    wraps: bool = False
    shape: Literal["box", "disc"] = "box"

    @property
    def slots(self) -> list[str]:
        """The name of each entity."""
        return [self.name] if self.count == 1 else [f"{self.name}{n}" for n in range(self.count)]

    @property
    def fields(self) -> list[Field]:
        """Its part of the flat state, in the order of `Entities.numbers`."""
        role, slots = self.role, self.slots
        extent = self.size[0] / SCREEN, self.size[1] / SCREEN
        fields = [Field(n, 2, role, unit=UNIT, entity_type=self.name, extent=extent) for n in slots]
        if self.moves:
            fields += [
                Field(f"{n}_velocity", 2, role, "velocity", f"{UNIT}/step", 1) for n in slots
            ]
        fields += [Field(f"{n}_alive", 1, role, "alive", "flag") for n in slots]
        if self.own:
            fields += [Field(f"{n}_{self.own}", 1, role, "scalar", "count", 0) for n in slots]
        return fields

    def at(self, x: Whole, y: Whole, **others: Whole) -> "Entities":
        """Make its entities at these centres, alive and at rest unless `others` say otherwise."""
        defaults: dict[str, Whole] = {"alive": True}
        if self.moves:
            defaults |= {"vx": 0, "vy": 0}
        if self.own:
            defaults["own"] = 0
        return Entities(self).replace(x=x, y=y, **(defaults | others))

    def from_numbers(self, numbers: jax.Array) -> "Entities":
        """The inverse of `Entities.numbers`, to the nearest pixel."""
        coordinates = ["x", "y", "vx", "vy"] if self.moves else ["x", "y"]
        names = [*coordinates, "alive", "own"] if self.own else [*coordinates, "alive"]
        end = self.count * len(coordinates)
        vectors = (numbers[:end] * SCREEN).round().reshape(-1, self.count, 2)
        scalars = numbers[end:].round().clip(min=0).reshape(-1, self.count)
        columns = [*(vector[:, axis] for vector in vectors for axis in (0, 1)), *scalars]
        return self.at(**dict(zip(names, map(jnp.squeeze, columns), strict=True)))


def scenery(name: str, size: tuple[int, int], colour: Colour, count: int = 1) -> Kind:
    """A kind that never changes within an episode."""
    return Kind(name, size, colour, count, role="setting", moves=False)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Entities:
    """The rows of one kind. Each column is [count], or a scalar where the kind has one slot.

    A dead entity touches nothing, and stays where it is until its slot is used again.
    """

    kind: Kind = dataclasses.field(metadata={"static": True})
    x: Whole = None
    y: Whole = None
    vx: Whole = None
    vy: Whole = None
    alive: Mask = None
    own: Whole = None

    def replace(self, **columns: Whole) -> "Entities":
        """A copy with these columns. One number stands for all the slots."""
        shape = () if self.kind.count == 1 else (self.kind.count,)
        shaped: dict[str, Any] = {
            name: jnp.broadcast_to(jnp.asarray(value, bool if name == "alive" else np.int32), shape)
            for name, value in columns.items()
        }
        return dataclasses.replace(self, **shaped)

    def where(self, mask: Mask, **columns: Whole) -> "Entities":
        """A copy with these columns in the slots that `mask` marks."""
        return self.replace(**{k: jnp.where(mask, v, getattr(self, k)) for k, v in columns.items()})

    def moved(self) -> "Entities":
        """The entities after one step at their velocities."""
        x, y = self.x + self.vx, self.y + self.vy
        if self.kind.wraps:
            x, y = wrapped(x), wrapped(y)
        return self.where(self.alive, x=x, y=y)

    def steered(self, vx: Whole, vy: Whole, low: int, high: int) -> "Entities":
        """The entity after a move along one axis, which stops at `low` and `high`.

        The other axis is given as a Python 0. The new velocity is how far the entity got.
        """
        x = self.x if isinstance(vx, int) else jnp.clip(self.x + vx, low, high)
        y = self.y if isinstance(vy, int) else jnp.clip(self.y + vy, low, high)
        return self.replace(x=x, y=y, vx=x - self.x, vy=y - self.y)

    def killed(self, mask: Mask) -> "Entities":
        """A copy that is dead and at rest in the slots that `mask` marks."""
        return self.where(mask, alive=False, **({"vx": 0, "vy": 0} if self.kind.moves else {}))

    def spawned(self, when: Mask, **columns: Whole) -> "Entities":
        """A copy with one more entity in the first free slot, if there is one."""
        return self.where(when & first(~self.alive), alive=True, **columns)

    def offsets(self, other: "Entities") -> tuple[Whole, Whole]:
        """(dx, dy) to the others, the short way round if they wrap. [n, m] if both are many."""
        dx, dy = (b - a for a, b in (_paired(self.x, other.x), _paired(self.y, other.y)))
        return (centred(dx), centred(dy)) if other.kind.wraps else (dx, dy)

    def touches(self, other: "Entities") -> Mask:
        """Whether the boxes of living entities overlap, in the shape of `offsets`."""
        (dx, dy), (mine, theirs) = self.offsets(other), _paired(self.alive, other.alive)
        width, height = (a + b for a, b in zip(self.kind.size, other.kind.size, strict=True))
        return mine & theirs & (2 * abs(dx) < width) & (2 * abs(dy) < height)

    def numbers(self) -> list[jax.Array]:
        """Their part of the flat state, in pieces. Lengths are shares of the screen."""
        pairs = [(self.x, self.y), (self.vx, self.vy)] if self.kind.moves else [(self.x, self.y)]
        vectors = [jnp.stack(pair, -1).ravel().astype(np.float32) / SCREEN for pair in pairs]
        scalars = [self.alive, self.own] if self.kind.own else [self.alive]
        return [*vectors, *(column.ravel().astype(np.float32) for column in scalars)]


def _paired(mine: jax.Array, theirs: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Two columns, shaped so that each entity of one meets each of the other."""
    return (mine[:, None], theirs[None]) if mine.ndim and theirs.ndim else (mine, theirs)


def wrapped(value: Whole) -> Whole:
    """A coordinate wrapped onto the screen, from 0 to 255."""
    return value & (SCREEN - 1)


def centred(offset: Whole) -> Whole:
    """The shortest offset that wraps to the same place.

    >>> centred(250), centred(-200)
    (-6, 56)
    """
    return wrapped(offset + MIDDLE) - MIDDLE


def bounced(position: Whole, velocity: Whole, low: Whole, high: Whole) -> tuple[Whole, Whole]:
    """A position past a limit, mirrored in it, and the velocity that it then has."""
    inside = jnp.clip(position, low, high)
    return 2 * inside - position, jnp.where(inside == position, velocity, -velocity)


def folded(position: Whole, low: int, high: int) -> Whole:
    """Where a straight path to `position` ends, after any number of bounces between the limits.

    >>> folded(12, 0, 10), folded(-23, 0, 10)
    (8, 3)
    """
    return high - abs((position - low) % (2 * (high - low)) - (high - low))


def total(mask: Mask) -> Whole:
    """Count the true entries, as int32."""
    return mask.sum(dtype=np.int32)


def least(costs: Whole) -> Mask:
    """A one-hot mask of the lowest cost, or of the first if several tie."""
    ranks = costs * len(costs) + np.arange(len(costs), dtype=np.int32)
    return ranks == ranks.min()


def first(mask: Mask) -> Mask:
    """A one-hot mask of the first true entry, or all false if there is none."""
    return mask & least((~mask).astype(np.int32))


def pick(mask: Mask, values: Whole) -> Whole:
    """The one value that `mask` marks, or 0 if it marks none."""
    return jnp.where(mask, values, 0).sum(dtype=np.int32)


def axis(button: Whole, negative: int, positive: int) -> Whole:
    """-1, 0 or 1, from a pair of opposite buttons."""
    return (button == positive).astype(np.int32) - (button == negative)


def towards(offset: Whole, slack: int, negative: int, positive: int) -> Whole:
    """The button that closes an offset, or none once it is within `slack`."""
    return jnp.where(offset > slack, positive, jnp.where(offset < -slack, negative, 0))


def rolled(dice: Whole, when: Mask) -> Whole:
    """Advance a game's pseudo-random number, from 0 to 255, if `when` is true.

    Spawns follow it. It is part of the state, so a model can predict them.
    """
    return jnp.where(when, wrapped(dice + 157), dice)
