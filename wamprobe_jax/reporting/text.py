"""Numbers and names as every output writes them."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

from wamprobe_jax.core.printable import printable as printable

MISSING, SKIPPED, NO_SPREAD = "n/a", "-", "[no spread]"


class Prose(str):
    """Our own text, in which backticks mark code. In any other text they are only backticks."""


def without_backticks(text: str) -> str:
    """For a format that does not set code apart."""
    return text.replace("`", "") if isinstance(text, Prose) else text


def number(value: float | None, decimals: int = 3) -> str:
    """Fixed decimals, unless they would show a small value as zero or a large one as clutter.

    >>> [number(value) for value in (0.12345, 0.00412, -0.0, 0.00004, 1234.5, 3e9, None)]
    ['0.123', '0.0041', '0.000', '4.0e-5', '1,234', '3.0e9', 'n/a']
    """
    if value is None:
        return MISSING
    if value and not 10**-decimals <= abs(value) < 1e6:
        return re.sub(r"e\+?(-?)0*", r"e\1", f"{value:.1e}")
    if abs(value) >= 100:
        return f"{value:,.0f}"
    return f"{value:z.{decimals + (0 < abs(value) < 10 ** (1 - decimals))}f}"


def measure(value: float | None, unit: str, decimals: int = 3) -> str:
    """A metric's value as text.

    A value with no unit is a share or a correlation, whose rounding errors are not worth digits.

    >>> measure(4e-9, ""), measure(4e-9, "m")
    ('0.000', '4.0e-9')
    """
    if unit or value is None or abs(value) >= 100:
        return number(value, decimals)
    return f"{value:z.{decimals}f}"


def interval(entry: Mapping[str, Any], decimals: int = 3) -> str:
    """An entry's `ci`, a mark where that is degenerate, or nothing where it has none.

    >>> interval({"ci": [0.1, 0.25]}), interval({"ci": [None, None]})
    ('[0.100, 0.250]', '')
    >>> interval({"ci": [1.0, 1.0], "degenerate": True})
    '[no spread]'
    """
    if entry.get("degenerate"):
        return NO_SPREAD
    low, high = (measure(end, entry.get("unit", ""), decimals) for end in entry["ci"])
    return "" if low == high == MISSING else f"[{low}, {high}]"


def with_unit(text: str, unit: str) -> str:
    return f"{text} {unit}" if unit else text


def axis_title(name: str, unit: str) -> str:
    return f"{name} ({unit or 'no unit'})"


def round_numbers(values: Sequence[float]) -> list[str]:
    """An axis's ticks, with every digit that tells them apart, and all in one notation.

    >>> round_numbers([0, 0.1 * 3, 1.0000002]), round_numbers([0, 5e5, 1.5e6])
    (['0', '0.3', '1.0000002'], ['0', '5e5', '1.5e6'])
    """
    if all(1e-4 <= abs(value) < 1e6 for value in values if value):
        return [f"{value:z.12g}" for value in values]
    return [re.sub(r"\.?0*e\+?(-?)0?", r"e\1", f"{v:.11e}") if v else "0" for v in values]


def probability(value: float | None) -> str:
    """A p-value or a q-value, to two significant digits."""
    return MISSING if value is None else f"{value:.2g}"


def counted(count: int, noun: str) -> str:
    """A count with its noun, which takes an s in the plural.

    >>> counted(1, "context"), counted(1200, "context")
    ('1 context', '1,200 contexts')
    """
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
