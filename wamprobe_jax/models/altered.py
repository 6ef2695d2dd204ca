"""Any model with one thing changed, for studies."""

import dataclasses
import functools
from typing import Any

import jax
import numpy as np

from wamprobe_jax.core.fingerprints import declared_fingerprint
from wamprobe_jax.core.hashing import digest
from wamprobe_jax.core.model import Model, Predictions, Provenance, Request, reads_ids
from wamprobe_jax.core.task import Task
from wamprobe_jax.models.baselines import process_noise
from wamprobe_jax.models.other_spaces import with_white_noise
from wamprobe_jax.models.stored_futures import Truth

_PASSED_ON = (
    "predict_future",
    "score_actions",
    "predict_action",
    "encode",
    "features",
    "step_outputs",
    "close",
)


class _Altered:
    """A model that passes its calls on to another, but for one change.

    `change` says what was altered, so that it is never taken for the model inside.
    """

    def __init__(self, model: Model, change: str | float, **declared: Any) -> None:
        self._model, self._change = model, change
        self.capabilities = dataclasses.replace(
            model.capabilities, provenance=Provenance(), **declared
        )

    def fingerprint(self, task: Task) -> str | None:
        model = self._model
        inner = (
            model.fingerprint(task)
            if hasattr(model, "fingerprint")
            else declared_fingerprint(model)
        )
        return inner and digest([inner, model.capabilities, type(self).__name__, self._change])

    def __getattr__(self, name: str) -> Any:
        if name not in _PASSED_ON:
            raise AttributeError(name)
        return getattr(self._model, name)


class Borrowed:
    """The model itself, but for `close`, so that it outlives one run."""

    def __init__(self, model: Model) -> None:
        self._model, self.reads_ids = model, reads_ids(model)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._model, name)

    def close(self) -> None:
        return


class Viewing(_Altered):
    """A model that takes any camera, given this one."""

    def __init__(self, model: Model, camera: str) -> None:
        super().__init__(model, camera, cameras=(camera,))


@functools.partial(jax.jit, static_argnames="task")
def _with_random_walk(
    task: Task, futures: jax.Array, actions: jax.Array, seeds: jax.Array, level: float
) -> jax.Array:
    """[N, S, K, H, D] futures plus the process noise of `noisy-linear`."""

    def sample(future: jax.Array, taken: jax.Array, seed: jax.Array) -> jax.Array:
        unused: Any = None
        return process_noise(
            task, Truth(future, unused, taken, unused, unused, seed, seed), noise=level
        )

    return jax.vmap(jax.vmap(sample, in_axes=(0, None, 0)))(futures, actions, seeds)


class Noisy(_Altered):
    """A model whose futures get added noise.

    States get the random walk of `noisy-linear`. Pixels and latents get white noise.
    """

    def __init__(self, model: Model, level: float) -> None:
        # Its own scores would not show the noise, so they come from its futures.
        super().__init__(
            model,
            level,
            stochastic=True,
            scores_actions=False,
            gives_variance=False,
            gives_rewards=False,
            gives_termination=False,
        )
        self._level = level

    def step_outputs(self, task: Task) -> tuple[str, ...]:
        return ()

    def predict_future(self, request: Request) -> Predictions:
        is_stochastic = self._model.capabilities.stochastic
        inner_request = (
            request if is_stochastic else dataclasses.replace(request, seeds=request.seeds[:, :1])
        )
        predictions = self._model.predict_future(inner_request)
        future = np.broadcast_to(
            predictions.future, (*request.seeds.shape, *predictions.future.shape[2:])
        )
        # A stochastic model's own draws follow these seeds too, and must not match ours.
        seeds = request.seeds ^ np.uint32(0x9E3779B9)
        if self.capabilities.future == "states":
            frames = np.minimum(np.arange(predictions.future.shape[3]), request.horizon - 1)
            future = _with_random_walk(
                request.task, future, request.actions[:, :, frames], seeds, self._level
            )
        else:
            future = with_white_noise(future, seeds, self._level)
        return dataclasses.replace(
            predictions, future=future, variance=None, rewards=None, terminated=None
        )
