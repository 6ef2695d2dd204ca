"""Compares an array's shape with a wanted one, in which None stands for any size."""

from collections.abc import Collection


def fits(shape: Collection[int], wanted: Collection[int | None]) -> bool:
    """Whether the shape has the wanted number of axes, and each wanted size.

    >>> fits((4, 2), (None, 2)), fits((4, 2), (None,))
    (True, False)
    """
    if len(shape) != len(wanted):
        return False
    return all(want in (None, size) for size, want in zip(shape, wanted, strict=True))


def shape_text(wanted: Collection[int | None]) -> str:
    """A wanted shape as an error message shows it.

    >>> shape_text((4, None))
    '(4, any)'
    """
    return f"({', '.join('any' if size is None else str(size) for size in wanted)})"
