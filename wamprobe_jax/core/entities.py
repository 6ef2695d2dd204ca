"""A flat state read as a table of entities, from its layout alone."""

import functools
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from wamprobe_jax.core.layout import Field, Layout

ABSENT = -1
"""In place of a column that an entity lacks."""


def is_game(layout: Layout) -> bool:
    """Whether a layout declares types of entity. Elsewhere no field is a global, as a score is."""
    return any(field.entity_type for field in layout.fields)


def is_planar_game(layout: Layout) -> bool:
    """Whether it is a game whose entities lie in a plane, so that a report can draw them."""
    return any(field.entity_type and field.size == 2 for field in layout.fields)


def has_player(layout: Layout) -> bool:
    """Whether the action steers a game's player. Recorded games may not say which entity it is."""
    return any(field.role == "player" for field in layout.fields)


class EntityRows(NamedTuple):
    """[..., D] states as E entities of P coordinates, with F fields of their own, and G globals."""

    positions: Any
    """[..., E, P]"""
    velocities: Any
    """[..., E, P], and 0 for an entity that has none."""
    alive: Any
    """[..., E] as the state holds them, so true above 0.5. It is 1 for an entity with no flag."""
    own: Any
    """[..., E, F], padded with 0."""
    globals: Any
    """[..., G]"""


@dataclass(frozen=True, eq=False)
class EntityTable:
    """Which columns of a state belong to which entity. `entity_table` gives a layout's.

    Every position field is an entity, if it has as many coordinates as the first scored one.
    The entity `ball` owns each field whose name begins `ball_`: `ball_alive` is its flag,
    `ball_velocity` its velocity, and any others are its own fields. The rest are globals.
    """

    fields: tuple[Field, ...]
    """Each entity's position field, which has its `name`, `role` and `extent`."""
    columns: EntityRows
    """The column of each number in the rows, or ABSENT."""

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(field.name for field in self.fields)

    @property
    def types(self) -> tuple[str, ...]:
        """The kinds of entity, in order of appearance. One of no declared type is its own."""
        return tuple(dict.fromkeys(field.entity_type or field.name for field in self.fields))

    @property
    def type_ids(self) -> np.ndarray:
        """[E] indices into `types`."""
        types = self.types
        return np.array([types.index(f.entity_type or f.name) for f in self.fields], np.int32)

    @property
    def mutable(self) -> np.ndarray:
        """[E] booleans: false for the settings, such as walls, which no step can change."""
        return np.array([field.role != "setting" for field in self.fields], bool)

    def rows(self, states: Any, xp: Any = np) -> EntityRows:
        """The table of [..., D] states. Give `jax.numpy` as `xp` inside a trace."""

        def read(columns: np.ndarray, otherwise: int) -> Any:
            is_held = (columns != ABSENT)[(None,) * (states.ndim - 1)]
            return xp.where(is_held, states[..., np.maximum(columns, 0)], otherwise)

        return EntityRows(*map(read, self.columns, EntityRows(0, 0, 1, 0, 0)))

    def states(self, rows: EntityRows, xp: Any = np) -> Any:
        """The inverse of `rows`: [..., D] states."""
        batch = rows.globals.shape[:-1]
        pairs = zip(rows, self.columns, strict=True)
        numbers = xp.concatenate([part.reshape(*batch, places.size) for part, places in pairs], -1)
        columns = np.concatenate([places.ravel() for places in self.columns])
        return numbers[..., np.argsort(columns)[np.count_nonzero(columns == ABSENT) :]]


@functools.cache
def entity_table(layout: Layout) -> EntityTable:
    """The entities of a layout.

    >>> from wamprobe_jax.core.layout import ActionSpec
    >>> fields = Field("cup", 2), Field("cup_alive", kind="alive"), Field("goal", 2, "setting")
    >>> table = entity_table(Layout(fields, ActionSpec("a", ("x",), (-1,), (1,))))
    >>> table.names, table.mutable.tolist(), table.rows(np.array([3, 4, 0, 5, 6])).alive.tolist()
    (('cup', 'goal'), [True, False], [0, 1])
    """
    size = next((field.size for field in layout.scored() if field.kind == "position"), 0)
    entities = tuple(
        field
        for field in layout.fields
        if (field.kind, field.size) == ("position", size)
        and (field.weight or field.role == "setting")
    )
    places = {field.name: place for place, field in enumerate(entities)}
    positions, velocities = np.full((2, len(entities), size), ABSENT)
    alive = np.full(len(entities), ABSENT)
    other_columns: list[list[int]] = [[] for _ in entities]
    global_columns: list[int] = []
    end = 0
    for field in layout.fields:
        columns, end = range(end, end + field.size), end + field.size
        owner = field.name
        while owner and owner not in places:
            owner = owner.rpartition("_")[0]
        if not owner:
            global_columns += columns
        elif field.name == owner:
            positions[places[owner]] = columns
        elif (field.name, field.kind, field.size) == (f"{owner}_alive", "alive", 1):
            alive[places[owner]] = columns[0]
        elif (field.name, field.size) == (f"{owner}_velocity", size):
            velocities[places[owner]] = columns
        else:
            other_columns[places[owner]] += columns
    padded = np.full((len(entities), max(map(len, other_columns), default=0)), ABSENT)
    for row, owned in zip(padded, other_columns, strict=True):
        row[: len(owned)] = owned
    return EntityTable(
        entities, EntityRows(positions, velocities, alive, padded, np.array(global_columns, int))
    )
