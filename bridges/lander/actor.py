"""The published model-free actor, as a policy of LunarLander-v3."""

import dataclasses
from pathlib import Path

import numpy as np

from wamprobe_jax.bridges.lander.checkpoints import ACTOR, checkpoint_file, read_weights


@dataclasses.dataclass(frozen=True, eq=False)
class LanderActor:
    """Gives the likeliest choice for one observation, as its author evaluates it."""

    weights: dict[str, np.ndarray]

    def _layer(self, number: int, inputs: np.ndarray) -> np.ndarray:
        return self.weights[f"net.{number}.weight"] @ inputs + self.weights[f"net.{number}.bias"]

    def __call__(self, observation: np.ndarray) -> int:
        hidden = np.asarray(observation, np.float32)
        for number in (0, 2, 4):
            hidden = np.maximum(self._layer(number, hidden), 0)
        return int(self._layer(6, hidden).argmax())


def load(checkpoint_path: str | Path) -> LanderActor:
    """The actor in `actor_mf.pt`."""
    remedy = "lander-actor reads the model-free actor, which is published as actor_mf.pt."
    return LanderActor(
        read_weights(checkpoint_file(checkpoint_path, "lander-actor"), ACTOR, remedy)
    )
