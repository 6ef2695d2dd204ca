"""How a module lays out and scales its frames."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from wamprobe_jax.core.action_space import finite_numbers
from wamprobe_jax.core.errors import InputError

AXES = "BTCHW"
"""Batch, time, channel, height and width: the order in which the wrapper holds frames."""
_FRAME_AXES = AXES.replace("T", "")


@dataclass(frozen=True)
class PixelFormat:
    """The order of a module's axes, and the values of black and white.

    >>> channels_first = PixelFormat.of("BCTHW", (-1, 1))
    >>> channels_first.shape((8, 2, 3, 48, 64)), channels_first.shape((8, 3, 48, 64))
    ((8, 3, 2, 48, 64), (8, 3, 48, 64))
    """

    axes: str
    black: float
    white: float
    has_given_axes: bool

    @classmethod
    def of(cls, axes: Any, levels: Any) -> "PixelFormat":
        """The format from `from_torch`'s keywords, where None is the default."""
        letters = AXES if axes is None else str(axes).upper()
        letters = letters if "T" in letters else letters.replace("B", "BT")
        if sorted(letters) != sorted(AXES) or letters[0] != "B":
            raise InputError(
                "pixel_axes must be B and then T, C, H and W in the module's order, such as "
                f"'BCTHW' or 'BHWC', not {axes!r}."
            )
        black, white = finite_numbers((0, 1) if levels is None else levels, (2,), "pixel_range")
        if black >= white:
            raise InputError(f"pixel_range must be (black, white) such as (-1, 1), not {levels!r}.")
        return cls(letters, float(black), float(white), axes is not None)

    def letters(self, rank: int) -> str:
        """The module's axes for frames of this rank. A single frame has no T."""
        return self.axes if rank == len(AXES) else self.axes.replace("T", "")

    def _order(self, rank: int) -> list[int]:
        held = AXES if rank == len(AXES) else _FRAME_AXES
        return [held.index(letter) for letter in self.letters(rank)]

    def shape(self, held: Sequence[int]) -> tuple[int, ...]:
        """The module's shape for frames that the wrapper holds in this one."""
        return tuple(held[axis] for axis in self._order(len(held)))

    def to_module(self, leaf: Any) -> Any:
        """Frames in the module's order. States and text, which have fewer axes, pass through."""
        if getattr(leaf, "ndim", 0) < len(_FRAME_AXES):
            return leaf
        return leaf.permute(self._order(leaf.ndim)).contiguous()

    def from_module(self, frames: Any) -> Any:
        """The module's frames in the wrapper's order."""
        return frames.movedim(list(range(frames.ndim)), self._order(frames.ndim))

    def to_unit_range(self, frames: Any) -> Any:
        """Rescale frames from the module's range to [0, 1], in place."""
        if (self.black, self.white) == (0, 1):
            return frames
        return frames.sub_(self.black).div_(self.white - self.black)
