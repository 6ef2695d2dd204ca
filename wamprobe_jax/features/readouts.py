"""The functions that read frames and latents, each with an identity that results record."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from wamprobe_jax.core.blame import blaming
from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.shapes import fits
from wamprobe_jax.core.suite import Array
from wamprobe_jax.core.user_code import source_digest

POOLED_CHANGE = "pooled-change/1"


@dataclass(frozen=True)
class Readout:
    """A function that reads futures, with the identity under which results record it."""

    function: Callable[..., Any]
    identity: str

    @classmethod
    def of(cls, function: Callable[..., Any]) -> "Readout":
        """Named by the function's `identity` attribute, or by its name and a hash of its source."""
        if not callable(function):
            raise InputError(f"A readout must be a function, not {type(function).__name__}.")
        name = getattr(function, "__qualname__", type(function).__qualname__)
        source = (source_digest([function]) or "unhashed")[:12]
        return cls(function, str(getattr(function, "identity", f"{name}@{source}")))

    @property
    def is_hashed(self) -> bool:
        """Whether its identity tells it from any other, as that of a lambda or a closure cannot."""
        function = self.function
        if hasattr(function, "identity"):
            return True
        is_plain = inspect.isfunction(function) and "<" not in function.__qualname__
        return is_plain and not self.identity.endswith("@unhashed")

    @property
    def reads_transitions(self) -> bool:
        """Whether it takes a state, an action and the next state."""
        try:
            parameters = inspect.signature(self.function).parameters.values()
        except (TypeError, ValueError):
            return False
        return sum(p.default is p.empty and p.kind < p.VAR_POSITIONAL for p in parameters) == 3

    def __call__(self, *inputs: Array, shape: tuple[int | None, ...], hint: str = "") -> Array:
        """Its output, which must have this shape. None stands for any size."""
        with blaming(self.identity, hint):
            output = self.function(*inputs)
        if not hasattr(output, "__array_namespace__"):
            output = np.asarray(output)
        if not fits(output.shape, shape):
            raise InputError(
                f"{self.identity} must return the shape {shape}, not {output.shape}.{hint}"
            )
        return output


@dataclass(frozen=True)
class Readouts:
    """The readouts that the user gave. Frames reach them as floats in [0, 1].

    tracker: `(futures[N, K, F, ...], initial[N, D]) -> states[N, K, F, D]`
    reward: `(futures[N, K, F, ...], initial[N, D]) -> rewards[N, K, F]`, or for one step
        `(state[D], action[A], next_state[D]) -> reward`, or `(reward, terminated)`
    features: `frames[B, height, width, 3] -> [B, E]`, the space of the causal metrics.
    extractor: the same, for the perceptual and Fréchet distances.
    """

    tracker: Readout | None = None
    reward: Readout | None = None
    features: Readout | None = None
    extractor: Readout | None = None
    dinov2: Readout | None = None

    def identities(self) -> dict[str, str]:
        """The identity of each readout that is given, by its kind."""
        return {name: readout.identity for name, readout in vars(self).items() if readout}
