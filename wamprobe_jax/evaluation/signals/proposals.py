"""A model's own actions, their execution, and the future that it predicted with them.

Each has a branch axis of 1.
"""

import dataclasses
import functools

import jax.numpy as jnp
import numpy as np

from wamprobe_jax import metrics
from wamprobe_jax.core.suite import EXPERT, Array
from wamprobe_jax.evaluation.signals.futures import at_reference
from wamprobe_jax.evaluation.signals.lookup import Signals, signal
from wamprobe_jax.simulation import outcomes as judging

_AS_EXECUTION = {"own_future": "future", "executed_frames": "true_future"}


def _scaled(s: Signals, actions: Array) -> Array:
    return s.layout.action.features(actions)


def _motion(s: Signals, actions: Array) -> Array:
    """The axes of these actions that are motion. If all are the gripper's, those count."""
    if s.layout.action.choices:
        return actions
    return actions[..., np.array(s.layout.action.motion_axes or s.layout.action.gripper_axes)]


@signal("truth")
def proposed_steps(s: Signals) -> Array:
    """[N, 1, H]: the steps of a proposal that count."""
    return s["in_time"]


@signal("sample")
def executed_steps(s: Signals) -> Array:
    """[N, 1, H]: the proposed steps up to the end of the execution's own episode."""
    has_ends = "executed_valid" in s.outputs
    return s["proposed_steps"] & s.output("executed_valid") if has_ends else s["proposed_steps"]


@signal("truth")
def demonstrated_steps(s: Signals) -> Array:
    """[N, 1, H]: the expert's valid steps. If its branch is missing, no other stands in."""
    is_shown = s.suite.marks(EXPERT).any(1) | (s.suite.valid.shape[1] == 1)
    return at_reference(s, s.suite.valid) & is_shown[:, None, None]


@signal("sample")
def proposed_actions(s: Signals) -> Array:
    return _scaled(s, s.output("proposal"))


@signal("truth")
def demonstrated_actions(s: Signals) -> Array:
    return _scaled(s, at_reference(s, s.suite.actions))


signal("sample", name="proposed_motion")(lambda s: _motion(s, s["proposed_actions"]))
signal("truth", name="demonstrated_motion")(lambda s: _motion(s, s["demonstrated_actions"]))


@signal("truth")
def last_motion(s: Signals) -> Array:
    """[N, 1, A]: the action that led to the start. NaN where the data does not show it."""
    suite, past = s.suite, s.suite.past_actions
    if past is None or not past.shape[1]:
        blank = _scaled(s, np.zeros((len(suite), 1, s.layout.action.size), np.float32))
        return _motion(s, blank * np.nan)
    last = _motion(s, _scaled(s, past[:, None, -1:]))[:, 0]
    if suite.visible is None or not suite.visible.size:
        return last
    return jnp.where(suite.visible[:, -2].any(1)[:, None, None], last, np.nan)


@signal("sample")
def execution(s: Signals) -> Signals:
    """This sample as a batch of its own, in which the execution is the one true branch."""
    suite = dataclasses.replace(
        s.suite,
        valid=s["executed_steps"],
        actions=s.output("proposal"),
        futures=s.output("executed"),
        families=None,
        returns=None,
        successes=None,
        unstable=None,
        rewards=None,
        terminated=None,
        step_successes=None,
    )
    outputs = {"last_frame": s.output("last_frame")} if "last_frame" in s.outputs else {}
    for name in s.outputs:
        readout, slash, source = name.rpartition("/")
        if source in _AS_EXECUTION:
            array = s.output(name)[:, None] if source == "own_future" else s.output(name)
            outputs[readout + slash + _AS_EXECUTION[source]] = array
    return Signals(s.scoring._replace(samples=1), suite, outputs)


def _in_execution(name: str, s: Signals) -> Array:
    """A signal of the model's own action, in place of the candidates'."""
    return s["execution"].of_part(s.part)[name]


for _name in ("predicted", "truth", "valid", "frames", "true_frames"):
    signal("sample", name=f"own_{_name}", by_part=True)(functools.partial(_in_execution, _name))


@signal("model")
def still(s: Signals) -> Array:
    """[N, 1, F, E]: the start at every frame, in the model's own space."""
    if s.scoring.future != "pixels":
        once = s["initial_states"][:, None]
    elif "features/last_frame" in s.outputs:
        once = s.output("features/last_frame")[:, None, None]
    else:
        once = metrics.pooled_change(s["last_frame"], s["last_frame"], data_range=1.0)
    return jnp.repeat(once, len(s.scoring.steps), axis=2)


@signal("truth")
def was_executed(s: Signals) -> Array:
    return s["proposed_steps"][:, :, 0]


@signal("sample")
def executed_outcomes(s: Signals) -> judging.Outcomes:
    """The execution's return and success, on every step, whichever frames are predicted."""
    suite, valid = s.suite, s["executed_steps"]
    steps = tuple(range(1, valid.shape[2] + 1))
    judged = judging.outcomes(suite.task, s.output("executed"), suite.initial, valid, steps)
    if "executed_rewards" in s.outputs:
        judged = judged._replace(returns=jnp.where(valid, s.output("executed_rewards"), 0).sum(2))
    if "executed_flags" in s.outputs:
        judged = judged._replace(successes=(valid & s.output("executed_flags")).any(2))
    return judged


signal("sample", name="executed_returns")(lambda s: s["executed_outcomes"].returns)
signal("sample", name="executed_successes")(lambda s: s["executed_outcomes"].successes)


@signal("sample")
def executed_regrets(s: Signals) -> Array:
    """The expert's return, less that of the execution.

    Returns within the task's tolerance are equal, so rounding beats no expert.
    """
    regrets = at_reference(s, s.suite.returns) - s["executed_returns"]
    regrets = regrets * (abs(regrets) > s.suite.task.tolerance)
    return jnp.where(s["demonstrated_steps"][:, :, 0], regrets, np.nan)
