"""Geometry in the plane."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp

Scalar = jax.Array | float


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Vector:
    """A point or displacement in the plane.

    It has one scalar for each coordinate, so that a mapped batch lies along the vector lanes.

    >>> float((Vector(4.0, 6.0) - Vector(1.0, 2.0)).length)
    5.0
    """

    x: Scalar
    y: Scalar

    def __add__(self, other: "Vector") -> "Vector":
        return Vector(self.x + other.x, self.y + other.y)

    def __sub__(self, other: "Vector") -> "Vector":
        return Vector(self.x - other.x, self.y - other.y)

    def __mul__(self, factor: Scalar) -> "Vector":
        return Vector(self.x * factor, self.y * factor)

    def dot(self, other: "Vector") -> Scalar:
        return self.x * other.x + self.y * other.y

    @property
    def length(self) -> jax.Array:
        # The floor keeps directions and gradients finite at the origin.
        return jnp.sqrt(self.dot(self) + 1e-18)

    @property
    def unit(self) -> "Vector":
        return self * (1 / self.length)

    @property
    def left(self) -> "Vector":
        """A quarter turn anticlockwise."""
        return Vector(-self.y, self.x)


def heading(angle: Scalar) -> Vector:
    """The unit vector at `angle` radians from the x axis."""
    return Vector(jnp.cos(angle), jnp.sin(angle))


def select(condition: jax.Array, chosen: Vector, otherwise: Vector) -> Vector:
    """`jnp.where` for vectors."""
    return Vector(
        jnp.where(condition, chosen.x, otherwise.x), jnp.where(condition, chosen.y, otherwise.y)
    )


def pushed(offset: Vector, approach: Vector, reach: Scalar, friction: Scalar = 0.0) -> Vector:
    """How far a disc gives way to another that moves by `approach` relative to it.

    The disc lies at `offset` from the other, and they touch at the distance `reach`. One that
    gives way ends exactly in touch. Coulomb friction drags it sideways by up to `friction` times
    the depth of the push.

    >>> round(float(pushed(Vector(0.12, 0.0), Vector(0.05, 0.0), 0.1).x), 6)
    0.03
    """
    normal, after = offset.unit, offset - approach
    depth = reach - after.length
    sideways, limit = approach.dot(normal.left), friction * depth
    # `jnp.clip` with bounds that vary is slower on a CPU.
    drag = jnp.where(sideways > limit, limit, jnp.where(sideways < -limit, -limit, sideways))
    touching = (after + normal * depth + normal.left * drag).unit * reach
    return select(depth > 0, touching - after, Vector(0.0, 0.0))
