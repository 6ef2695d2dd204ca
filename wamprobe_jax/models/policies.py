"""Baselines that take no candidate actions, and propose an action and a future of their own."""

import dataclasses

import numpy as np

from wamprobe_jax.core.model import Future, Model, Predictions, Proposal, Request
from wamprobe_jax.models.stored_futures import privileged, privileged_suite


class _ExpertsFuture(Model):
    """Predicts the expert's future, and goes the share `effort` of the way to its actions."""

    def __init__(self, name: str, future: Future, effort: float) -> None:
        self._effort = np.float32(effort)
        seen = {"inputs": ("pixels",), "history": 1} if future == "pixels" else {}
        declared = privileged(
            name,
            {"effort": effort},
            future=future,
            takes_actions=False,
            proposes_actions=True,
            needs="initial" if effort != 1 else "",
            **seen,
        )
        self.capabilities = dataclasses.replace(declared, compiled=False)

    def predict_action(self, request: Request) -> Proposal:
        suite = privileged_suite(request)
        actions = np.asarray(suite.actions)[np.arange(len(suite)), suite.reference_branch()]
        if self._effort != 1:
            no_op = suite.task.layout.no_op(np.asarray(suite.initial), np)[:, None]
            actions = no_op + self._effort * (actions - no_op)
        return Proposal(request.context_ids, actions[:, None])

    def predict_future(self, request: Request) -> Predictions:
        suite = privileged_suite(request)
        futures = suite.futures
        if self.capabilities.future == "pixels":
            camera, seen = next(iter(request.observation.frames.items()))
            futures = suite.future_frames(camera, seen.shape[2:4], range(1, request.horizon + 1))
        future = np.asarray(futures)[np.arange(len(suite)), suite.reference_branch()]
        return Predictions(request.context_ids, request.branch_ids, future[:, None, None])


def expert_policy() -> Model:
    """Proposes the expert's actions, and predicts their true future."""
    return _ExpertsFuture("expert-policy", "states", 1.0)


def wishful_policy(effort: float = 0.25) -> Model:
    """Predicts the expert's future, but proposes weaker actions.

    `effort` is 0 for the no-op, and 1 for the expert's action.
    """
    return _ExpertsFuture("wishful-policy", "states", effort)


def pixel_expert_policy() -> Model:
    """`expert_policy` with futures in pixels."""
    return _ExpertsFuture("pixel-expert-policy", "pixels", 1.0)


def pixel_wishful_policy(effort: float = 0.25) -> Model:
    """`wishful_policy` with futures in pixels."""
    return _ExpertsFuture("pixel-wishful-policy", "pixels", effort)
