"""Actions in two forms: the environment's, and our rows of float32, or of choices from 0."""

from typing import Any, NamedTuple

import numpy as np

from wamprobe_jax.core.errors import InputError


class Actions(NamedTuple):
    """An action space. `low` and `high` are flat, and in the environment's numbers."""

    low: np.ndarray
    high: np.ndarray
    shape: tuple[int, ...]
    dtype: str

    @property
    def is_discrete(self) -> bool:
        return not self.dtype.startswith("float")

    @property
    def choices(self) -> np.ndarray:
        return (self.high - self.low + 1).astype(int)

    def empty(self, *steps: int) -> np.ndarray:
        """Rows of zeros, as [*steps, A]."""
        return np.zeros((*steps, len(self.low)), np.int32 if self.is_discrete else np.float32)

    def random(self, rng: np.random.Generator, steps: int) -> np.ndarray:
        """[steps, A] uniform rows. A longer draw begins with a shorter one."""
        draws = rng.random((steps, len(self.low)))
        if self.is_discrete:
            return (draws * self.choices).astype(np.int32)
        return (self.low + draws * (self.high - self.low)).astype(np.float32)

    def to_native(self, rows: np.ndarray) -> np.ndarray:
        """[T, A] rows as a new [T, *shape] array, each item of which `step` takes."""
        values = rows + self.low if self.is_discrete else rows
        return values.astype(self.dtype).reshape(len(rows), *self.shape)

    def from_native(self, values: Any, source: str) -> np.ndarray:
        """[T, A] values of the environment as rows. `source` says whose they are, for errors."""
        values, size = np.asarray(values, float), len(self.low)
        if values.shape[1] != size:
            raise InputError(
                f"{source} has {values.shape[1]} numbers in an action, and the environment "
                f"takes {size}."
            )
        if not np.isfinite(values).all():
            raise InputError(f"{source} has an action that is NaN or infinite.")
        if not self.is_discrete:
            return values.astype(np.float32)
        is_wrong = ((values % 1 != 0) | (values < self.low) | (values > self.high)).any(1)
        if is_wrong.any():
            raise InputError(
                f"{source} has the action {values[is_wrong][0].tolist()}, and the environment "
                f"takes whole numbers from {self.low.tolist()} to {self.high.tolist()}."
            )
        return (values - self.low).astype(np.int32)

    def checked(self, rows: np.ndarray, source: str) -> np.ndarray:
        """[..., A] rows in our own type, once it is sure that the environment can take them."""
        flat = np.reshape(rows, (-1, rows.shape[-1]))
        is_offset = self.is_discrete and flat.shape[1] == len(self.low)
        return self.from_native(flat + self.low if is_offset else flat, source).reshape(rows.shape)
