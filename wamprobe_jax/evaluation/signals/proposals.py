"""A model's own actions, their execution, and the future that it predicted with them.

Each has a branch axis of 1.
"""

import dataclasses

import numpy as np

from wamprobe_jax.core.suite import EXPERT, Array
from wamprobe_jax.evaluation.signals.futures import in_feature_space
from wamprobe_jax.evaluation.signals.lookup import Batch, Signals, signal
from wamprobe_jax.placement import sliceable
from wamprobe_jax.simulation import outcomes as judging


def _scaled(s: Signals, actions: Array) -> Array:
    return actions / s.layout.action.usual_size[None, None, None]


def _motion(s: Signals, actions: Array) -> Array:
    """An action that is all gripper has no other motion to judge."""
    return actions[..., np.array(s.layout.action.motion_axes or s.layout.action.gripper_axes)]


def _of_reference(s: Signals, array: Array) -> Array:
    return array[np.arange(len(s.suite)), s.suite.reference_branch()][:, None]


@signal("truth")
def proposed_steps(s: Signals) -> Array:
    """[N, 1, H]: the steps of the context's longest branch."""
    return s.suite.valid.any(1, keepdims=True)


@signal("truth")
def demonstrated_steps(s: Signals) -> Array:
    """[N, 1, H]. Where the expert's branch is missing, no other stands in for it."""
    is_shown = s.suite.marks(EXPERT).any(1) | (s.situation.info.branches == 1)
    return _of_reference(s, s.suite.valid) & is_shown[:, None, None]


@signal("sample")
def proposed_actions(s: Signals) -> Array:
    return _scaled(s, s.output("proposal"))


@signal("truth")
def demonstrated_actions(s: Signals) -> Array:
    return _scaled(s, _of_reference(s, s.suite.actions))


signal("sample", name="proposed_motion")(lambda s: _motion(s, s["proposed_actions"]))
signal("truth", name="demonstrated_motion")(lambda s: _motion(s, s["demonstrated_actions"]))


@signal("truth")
def last_motion(s: Signals) -> Array:
    """[N, 1, A]: the action that led to the start. NaN where the data does not show it."""
    suite, past = s.suite, s.suite.past_actions
    if past is None or not past.shape[1]:
        return _motion(s, np.full((len(suite), 1, s.layout.action.size), np.nan, np.float32))
    last = _motion(s, _scaled(s, past[:, None, -1:]))[:, 0]
    if suite.visible is None or not suite.visible.size:
        return last
    return s.xp.where(suite.visible[:, -2].any(1)[:, None, None], last, np.nan)


@signal("sample")
def execution(s: Signals) -> Batch:
    """This sample as a batch of its own, in which the execution is the one true branch."""
    outputs = s.batch.outputs
    suite = dataclasses.replace(
        s.suite,
        valid=s["proposed_steps"],
        actions=s.output("proposal"),
        futures=s.output("executed"),
        families=None,
        returns=None,
        successes=None,
        unstable=None,
    )
    own = {}
    if "own_future" in outputs:
        own["future"] = s.output("own_future")[:, None]
    if "executed_frames" in outputs:
        own |= {"true_future": s.output("executed_frames"), "last_frame": outputs["last_frame"]}
    return dataclasses.replace(s.batch, suite=suite, outputs=own, truth={}, own={})


for _name in ("predicted", "truth", "valid", "frames", "true_frames"):
    signal("sample", name=f"own_{_name}", by_part=True)(
        lambda s, name=_name: Signals(s["execution"], s.part)[name]  # type: ignore[misc]
    )


@signal("model")
def still(s: Signals) -> Array:
    """[N, 1, F, E]: the start at every frame, in the model's own space."""
    start = s.batch.outputs["last_frame"] if s.situation.future == "pixels" else s.suite.initial
    assert start is not None
    once = sliceable(in_feature_space(s, start[:, None, None]))
    return s.xp.repeat(once, len(s.situation.steps), axis=2)


@signal("truth")
def was_executed(s: Signals) -> Array:
    return s["proposed_steps"][:, :, 0]


@signal("sample")
def executed_outcomes(s: Signals) -> judging.Outcomes:
    """Judged on every step, whichever frames the model predicts."""
    suite, valid = s.suite, s["proposed_steps"]
    steps = tuple(range(1, valid.shape[2] + 1))
    judged = judging.outcomes(suite.task, s.output("executed"), suite.initial, valid, steps)
    return sliceable(judged)


signal("sample", name="executed_returns")(lambda s: s["executed_outcomes"].returns)
signal("sample", name="executed_successes")(lambda s: s["executed_outcomes"].successes)


@signal("sample")
def executed_regrets(s: Signals) -> Array:
    """Returns within the task's tolerance are equal, so rounding beats no expert."""
    regrets = _of_reference(s, s.suite.returns) - s["executed_returns"]
    regrets = regrets * (abs(regrets) > s.suite.task.tolerance)
    return s.xp.where(s["demonstrated_steps"][:, :, 0], regrets, np.nan)
