"""Models whose one error is known, as NumPy edits of the true futures, frames or latents."""

import dataclasses

import numpy as np

import wamprobe_jax as wp
from wamprobe_jax.core.suite import EXPERT


class Edited(wp.Model):
    """Predicts `edit(truth)`, where `truth` has [N, K, H, D] `futures` and their `start`."""

    def __init__(self, name, edit, **declared):
        self.edit = edit
        self.capabilities = wp.Capabilities(name, privileged=True, inputs=(), **declared)

    def predict_future(self, request):
        future = self.edit(Truth(request.privileged)).astype(np.float32)
        return wp.Predictions(request.context_ids, request.branch_ids, future[:, None])


class Truth:
    def __init__(self, suite):
        self.suite, self.layout = suite, suite.task.layout
        self.futures = np.asarray(suite.futures)
        self.start = np.broadcast_to(np.asarray(suite.initial)[:, None, None], self.futures.shape)
        self.steps = np.arange(1, self.futures.shape[2] + 1)
        self.objects = self.layout.column_mask("object")
        positions = [own for own in self.layout.scored() if own.kind == "position"]
        self.arm, self.thing = (
            next((self.layout.columns(own.name) for own in positions if own.role == role), None)
            for role in ("effector", "object")
        )

    def at(self, steps):
        """The true states at these steps, of which 0 is the start."""
        path = np.concatenate([self.start[:, :, :1], self.futures], axis=2)
        return path[:, :, np.clip(steps, 0, len(self.steps))]

    def along_x(self, columns):
        return np.eye(self.layout.size)[columns.start]


def scaled(share):
    return lambda t: t.start + share * (t.futures - t.start)


def objects_scaled(share):
    return lambda t: np.where(t.objects, scaled(share)(t), t.futures)


def objects_offset(distance):
    return lambda t: t.futures + distance * t.along_x(t.thing)


def all_offset(distance):
    return lambda t: t.futures + distance * (t.along_x(t.arm) + t.along_x(t.thing))


def drifting(per_step):
    return lambda t: t.futures + per_step * t.steps[:, None] * t.along_x(t.arm)


def frozen_after(step):
    return lambda t: t.at(np.minimum(t.steps, step))


def late(steps):
    return lambda t: t.at(t.steps - steps)


def backwards(t):
    return t.futures[:, :, ::-1]


def object_copies_arm(t, pull=1.0, keeps=0.0):
    """The object moves by `pull` of the arm's motion, and `keeps` that share of its own."""
    future = objects_scaled(keeps)(t)
    size = min(t.arm.stop - t.arm.start, t.thing.stop - t.thing.start)
    travelled = (t.futures - t.start)[..., t.arm][..., :size]
    future[..., t.thing.start : t.thing.start + size] += pull * travelled
    return future


def pulled(share):
    """The object also follows this share of the arm's motion."""
    return lambda t: object_copies_arm(t, share, keeps=1.0)


def right_for_the_expert_alone(t):
    is_expert = np.asarray(t.suite.families) == EXPERT
    return np.where(is_expert[..., None, None], t.futures, t.start)


class Latents(Edited):
    """The true future under `encode`, which maps [..., D] states to [..., L] latents."""

    def __init__(self, name, encode, edit=lambda t: t.futures):
        super().__init__(name, lambda t: encode(edit(t)), future="latents")
        self.capabilities = dataclasses.replace(self.capabilities, inputs=("state",))
        self.encode = lambda seen: encode(np.asarray(seen.states)).astype(np.float32)


class Frames(wp.Model):
    """Predicts `look` of the [N, K, H, height, width, 3] frames of `edit(truth)`, from 0 to 1."""

    def __init__(self, name, look=lambda frames: frames, edit=None):
        self.look, self.edit = look, edit
        declared = {"future": "pixels", "inputs": ("pixels",), "history": 1}
        self.capabilities = wp.Capabilities(name, privileged=True, **declared)

    def predict_future(self, request):
        suite, (camera, seen) = request.privileged, *request.observation.frames.items()
        if self.edit is None:
            frames = suite.future_frames(camera, seen.shape[2:4], range(1, request.horizon + 1))
        else:
            states = self.edit(Truth(suite)).astype(np.float32)
            frames = suite.frames.simulator.render(states, camera, seen.shape[2:4])
        shown = self.look(np.asarray(frames) / np.float32(255)).clip(0, 1).astype(np.float32)
        return wp.Predictions(request.context_ids, request.branch_ids, shown[:, None])


def shifted(pixels):
    return lambda frames: np.roll(frames, pixels, axis=-2)


def flickering(frames):
    return frames * np.random.default_rng(0).normal(1, 0.08, (*frames.shape[:3], 1, 1, 1))


def grey(frames):
    return np.repeat(frames.mean(-1, keepdims=True), 3, -1)


def green_object(frames):
    is_object = frames[..., :1] - frames[..., 2:]
    return frames + is_object.clip(0) * np.array([-1.0, 0.3, -0.1], np.float32)
