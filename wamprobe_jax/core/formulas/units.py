"""Quantities as people write them, such as `3 cm`, and the unit of a formula's value."""

import math
import re
from collections.abc import Mapping
from decimal import Decimal

from wamprobe_jax.core.errors import InputError, unknown_name
from wamprobe_jax.core.formulas.formula import Tree

# Decimal, so that 7 cm is the very number that 0.07 is, and has its hash.
_UNITS = {
    "m": ("m", Decimal(1)),
    "cm": ("m", Decimal("0.01")),
    "mm": ("m", Decimal("0.001")),
    "in": ("m", Decimal("0.0254")),
    "rad": ("rad", Decimal(1)),
    "deg": ("rad", Decimal(math.pi) / 180),
}
_SPELLINGS = {
    "m": "met(re|er)s?",
    "cm": "centimet(re|er)s?",
    "mm": "millimet(re|er)s?",
    "in": "inch(es)?",
    "rad": "radians?",
    "deg": "°|degrees?",
}
_QUANTITY = re.compile(r"([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,3})?)\s*((?:[^\W\d]|°)\S*)?")
_KEEP_UNIT = {"add", "subtract", "negative", "abs", "minimum", "maximum"}
_KEEP_UNIT |= {"vector", "norm", "distance"}


def base_unit(unit: str) -> tuple[str, Decimal] | None:
    """A length in m or an angle in rad, also per second or step. Other units give None.

    >>> base_unit("centimetres/s"), base_unit("closure")
    (('m/s', Decimal('0.01')), None)
    """
    name, slash, per = unit.strip().partition("/")
    name = next((key for key, long in _SPELLINGS.items() if re.fullmatch(long, name.lower())), name)
    return (_UNITS[name][0] + slash + per, _UNITS[name][1]) if name in _UNITS else None


def unknown_unit(unit: str) -> InputError:
    return unknown_name("unit", unit, _UNITS)


def is_quantity(value: object) -> bool:
    """Whether this is meant as a number, well written or not, and not as a formula."""
    if isinstance(value, str):
        return bool(re.fullmatch(r"\s*[-+\u2212]?[.,]?\d[^*()\[]*", value))
    return isinstance(value, int | float) and not isinstance(value, bool)


def convert(quantity: object, unit: str) -> Decimal:
    """A quantity as a number of `unit`. An empty `unit` is unknown, and stands for m or rad.

    >>> float(convert("7 cm", "m")), float(convert("1in", "mm")), float(convert(0.5, "closure"))
    (0.07, 25.4, 0.5)
    """
    match = _QUANTITY.fullmatch(str(quantity).replace("\u2212", "-").strip())
    if not match or not math.isfinite(float(match[1])):
        raise InputError(f"Cannot read {quantity!r} as a number with a unit, such as 1.5 cm.")
    number, given, wanted = Decimal(match[1]), match[2], base_unit(unit)
    if not given and wanted and number:
        raise InputError(f"{quantity!r} needs a unit, as in '{match[1]} {unit}'.")
    if not given or given == unit:
        return number
    if (stated := base_unit(given)) is None:
        raise unknown_unit(given)
    if unit and (wanted is None or wanted[0] != stated[0]):
        raise InputError(f"{quantity!r} cannot be compared with a value in {unit!r}.")
    return number * stated[1] / (wanted[1] if wanted else 1)


def unit_of(tree: Tree, units: Mapping[str, str]) -> str:
    """The unit of a formula's value, or "" if it cannot be told. Mixed units are an error.

    >>> unit_of(("distance", "a", ("multiply", 2.0, "b")), {"a": "", "b": "m"})
    'm'
    """
    if not isinstance(tree, tuple):
        return units.get(tree, "") if isinstance(tree, str) else ""
    operation, *operands = tree
    if operation in ("angle", "yaw", "tilt"):
        return "rad"
    if operation == "slice" or (
        operation in ("multiply", "divide") and isinstance(operands[1], float)
    ):
        return unit_of(operands[0], units)
    if operation == "multiply" and isinstance(operands[0], float):
        return unit_of(operands[1], units)
    if operation not in _KEEP_UNIT:
        return ""
    distinct = sorted({unit_of(operand, units) for operand in operands} - {""})
    if len(distinct) > 1:
        raise InputError(f"It mixes values in {distinct[0]!r} and in {distinct[1]!r}.")
    return distinct[0] if distinct else ""
