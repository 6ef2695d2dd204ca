"""Finds fields such as `block` in a table's columns, such as `block_x (mm)`, and reads them."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.formulas import units
from wamprobe_jax.rescoring.criteria_files import FieldSpec
from wamprobe_jax.storage.user_tables import UserTable
from wamprobe_jax.storage.user_tables.lists import read_components

MAX_COMPONENTS = 256
_UNIT = re.compile(r"(.+?)(?:\s*[(\[]\s*([^\d()\[\]][^()\[\]]*?)\s*[)\]]|[_ ](m|cm|mm|rad|deg))")
_COMPONENT = re.compile(r"(.+)_(q?[wxyz]|\d+)")
_ORDERS = (("x", "y"), ("x", "y", "z"), ("w", "x", "y", "z"))


class Columns(NamedTuple):
    """A field's columns, each with the unit that its header gives, or ""."""

    names: tuple[str, ...]
    units: tuple[str, ...]
    is_ordered: bool = False
    """Whether the header says which column is a quaternion's w."""


def identifier(text: str) -> str:
    return re.sub(r"\W+", "_", text.casefold()).strip("_")


def _name_and_unit(column: str) -> tuple[str, str]:
    """Split a column's header into an identifier and a unit.

    >>> _name_and_unit("Block.X [mm]"), _name_and_unit("yaw_deg"), _name_and_unit("q[0]")
    (('block_x', 'mm'), ('yaw', 'deg'), ('q_0', ''))
    """
    match = _UNIT.fullmatch(column.strip().casefold())
    return (identifier(match[1]), match[2] or match[3]) if match else (identifier(column), "")


def discover(header: Sequence[str]) -> dict[str, list[Columns]]:
    """Each field that the header offers, with every way in which it does so.

    >>> fields = discover(["cup_y", "cup_x", "cup_qx", "cup_qy", "cup_qz", "cup_qw"])
    >>> fields["cup"][0].names, fields["cup_rotation"][0].names
    (('cup_x', 'cup_y'), ('cup_qw', 'cup_qx', 'cup_qy', 'cup_qz'))
    """
    fields: dict[str, list[Columns]] = {}
    vectors: dict[str, list[tuple[str, str, str]]] = {}
    for column in header:
        name, unit = _name_and_unit(column)
        fields.setdefault(name, []).append(Columns((column,), (unit,)))
        if match := _COMPONENT.fullmatch(name):
            owner = f"{match[1]}_rotation" if match[2].startswith("q") else match[1]
            vectors.setdefault(owner, []).append((match[2].removeprefix("q"), column, unit))
    for name, parts in vectors.items():
        axes = sorted(axis for axis, _, _ in parts)
        numbered = tuple(map(str, range(len(parts))))
        for order in (order for order in (*_ORDERS, numbered) if sorted(order) == axes):
            _, names, stated = zip(
                *sorted(parts, key=lambda part: order.index(part[0])), strict=True
            )
            fields.setdefault(name, []).append(Columns(names, stated, order is not numbered))
    return {name: ways for name, ways in fields.items() if name.isidentifier()}


def columns_of(
    name: str, offered: Mapping[str, list[Columns]], spec: FieldSpec | None
) -> Columns | None:
    """A field's columns: those of its `spec`, or else those that the header offers."""
    if spec and spec.columns:
        return Columns(spec.columns, tuple(_name_and_unit(column)[1] for column in spec.columns))
    ways = offered.get(identifier(name), [])
    if len(ways) > 1:
        raise InputError(
            f"The field {name!r} could be the column {ways[0].names[0]!r} or "
            f"{ways[1].names[0]!r}. Rename one, or give its `columns` under `fields`."
        )
    return ways[0] if ways else None


def read_field(
    table: UserTable, columns: Columns, spec: FieldSpec, decimal: str | None
) -> tuple[list[np.ndarray], str]:
    """A field's float32 components, with lengths in m and angles in rad, and its unit or ""."""
    components, base_units = [], set()
    for column, stated in zip(columns.names, columns.units, strict=True):
        unit = spec.unit or stated
        base, factor = units.base_unit(unit) or (unit, 1)
        if units.base_unit(stated) not in (None, (base, factor)):
            raise InputError(f"The column {column!r} is in {stated}, but `fields` says {unit}.")
        with np.errstate(over="ignore"):
            values = read_components(table, column, most=MAX_COMPONENTS, decimal=decimal)
            components += [(component * float(factor)).astype(np.float32) for component in values]
        base_units.add(base)
    if len(base_units) > 1:
        raise InputError(f"The columns {', '.join(columns.names)} need one kind of unit, or none.")
    if spec.order == "xyzw" and not columns.is_ordered:
        if len(components) != 4:
            raise InputError(f"`order` is for a quaternion, which {columns.names[0]!r} is not.")
        components = [components[3], *components[:3]]
    return components, base_units.pop()
