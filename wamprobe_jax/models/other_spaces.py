"""Baselines whose futures are pixels or latents."""

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from wamprobe_jax.core.model import Model, Observation, Predictions, Request
from wamprobe_jax.core.suite import Array
from wamprobe_jax.models.baselines import expert_future, unchanged
from wamprobe_jax.models.stored_futures import Edit, EditedTruth, privileged, privileged_suite

_LATENT_SIZE = 16


class _EditedFrames(Model):
    """Predicts `edit(request, frames[N, 1, K, H, ...], last[N, ...])` from the true frames."""

    def __init__(
        self, name: str, edit: Callable[..., Array], options: dict[str, Any], **declared: Any
    ) -> None:
        self._edit, self._options = edit, options
        self.capabilities = privileged(
            name, options, future="pixels", inputs=("pixels",), history=1, **declared
        )

    def predict_future(self, request: Request) -> Predictions:
        camera, seen = next(iter(request.observation.frames.items()))
        suite, steps = privileged_suite(request), np.arange(request.horizon)
        frames = np.asarray(suite.future_frames(camera, seen.shape[2:4], range(1, len(steps) + 1)))
        if suite.terminated is not None:  # A branch that has ended keeps its last frame.
            last = np.maximum(np.asarray(suite.valid).sum(2, keepdims=True) - 1, 0)
            frames = frames[(*np.indices(last.shape)[:2], np.minimum(steps, last))]
        frames = frames[:, None]
        edited = self._edit(request, frames, np.asarray(seen[:, -1]), **self._options)
        future = np.broadcast_to(edited, (*request.seeds.shape, *frames.shape[2:]))
        return Predictions(request.context_ids, request.branch_ids, future)


def _true_frames(request: Request, frames: np.ndarray, last: np.ndarray) -> np.ndarray:
    return frames


def _last_frame(request: Request, frames: np.ndarray, last: np.ndarray) -> np.ndarray:
    return last[:, None, None, None]


def _expert_frames(request: Request, frames: np.ndarray, last: np.ndarray) -> np.ndarray:
    expert = np.asarray(privileged_suite(request).reference_branch())
    return frames[np.arange(len(frames)), :, expert][:, :, None]


def with_white_noise(futures: np.ndarray, seeds: np.ndarray, noise: float) -> np.ndarray:
    """[N, S, K, F, ...] futures plus noise, which for uint8 frames is a share of their range."""
    branches, horizon, *frame = futures.shape[2:]
    noisy = np.array(np.broadcast_to(futures, (*seeds.shape, *futures.shape[2:])))
    for place, seed in np.ndenumerate(seeds):
        # Steps come first, so that a shorter horizon gets the same draws.
        draws = np.random.default_rng(seed).standard_normal((horizon, branches, *frame), np.float32)
        if noisy.dtype == np.uint8:
            noisy[place] = np.clip(noisy[place] + 255 * noise * draws.swapaxes(0, 1), 0, 255)
        else:
            noisy[place] += noise * draws.swapaxes(0, 1)
    return noisy


def _noisy_frames(
    request: Request, frames: np.ndarray, last: np.ndarray, *, noise: float
) -> np.ndarray:
    return with_white_noise(frames, request.seeds, noise)


def _dark_frames(request: Request, frames: np.ndarray, last: np.ndarray) -> np.ndarray:
    """Light and dark change places, and each pixel keeps its hue."""
    red, green, blue = (frames[..., channel, None] for channel in range(3))
    most, least = np.maximum(np.maximum(red, green), blue), np.minimum(np.minimum(red, green), blue)
    return (frames - least) + (255 - most)


def _bgr_frames(request: Request, frames: np.ndarray, last: np.ndarray) -> np.ndarray:
    return frames[..., ::-1]


def pixel_oracle() -> Model:
    """Predicts the true frames."""
    return _EditedFrames("pixel-oracle", _true_frames, {})


def pixel_noisy(noise: float = 0.03) -> Model:
    """Predicts the true frames plus white noise.

    `noise` is a standard deviation, as a share of the pixel range.
    """
    return _EditedFrames("pixel-noisy", _noisy_frames, {"noise": noise}, stochastic=True)


def pixel_dark() -> Model:
    """Predicts the true frames with light and dark swapped."""
    return _EditedFrames("pixel-dark", _dark_frames, {})


def pixel_bgr() -> Model:
    """Predicts the true frames with red and blue swapped."""
    return _EditedFrames("pixel-bgr", _bgr_frames, {})


def pixel_action_agnostic() -> Model:
    """Predicts the expert's frames, whatever the action."""
    return _EditedFrames("pixel-action-agnostic", _expert_frames, {}, needs="two_branches")


def pixel_copy_last() -> Model:
    """Predicts the last observed frame at every step."""
    return _EditedFrames("pixel-copy-last", _last_frame, {})


def _embedded(states: Array) -> np.ndarray:
    """The states' latents under a fixed, mildly nonlinear code."""
    size = states.shape[-1]
    weights = np.random.default_rng(0).standard_normal((size, 2 * size + _LATENT_SIZE)) / size
    return np.tanh(np.asarray(states) @ weights.astype(np.float32))


class _EditedLatents(EditedTruth):
    def __init__(self, name: str, edit: Edit, **declared: Any) -> None:
        super().__init__(name, edit, future="latents", inputs=("state",), **declared)

    def encode(self, observation: Observation) -> np.ndarray:
        return _embedded(observation.states)

    def predict_future(self, request: Request) -> Predictions:
        states = super().predict_future(request)
        return dataclasses.replace(states, future=_embedded(states.future))


def latent_oracle() -> Model:
    """Predicts the latents of the true futures."""
    return _EditedLatents("latent-oracle", unchanged)


def latent_action_agnostic() -> Model:
    """Predicts the latents of the expert's future, whatever the action."""
    return _EditedLatents("latent-action-agnostic", expert_future, needs="two_branches")
