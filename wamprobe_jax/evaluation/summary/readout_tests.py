"""Whether a tracker or a probe can see what a verdict would rest on."""

from collections.abc import Mapping
from typing import NamedTuple

from wamprobe_jax.evaluation.signals.evidence import OBJECTS, REST
from wamprobe_jax.evaluation.summary.motion_tests import (
    Limits,
    MotionTest,
    Space,
    error_share,
    is_affected,
    untouched_share,
)
from wamprobe_jax.evaluation.summary.pooling import Evidence

ROUNDING = 1e-6
"""Some units in the last place of float32. Latents are compared as shares of their largest."""
_MOST_MISREAD, _MOST_CROSSTALK, _MOST_COPIED = 0.5, 0.1, 0.4
# As shares of copy-last's error.
_NEAR, _FAR = 0.5, 0.75


class Blindness(NamedTuple):
    """What a readout cannot see, and the words that show it."""

    groups: tuple[int, ...]
    """The parts of the state that the readout cannot see."""
    evidence: str


def has_collapsed(space: Space, spaces: Mapping[str, Evidence]) -> bool:
    """Whether true futures that differ all get the same latents, but for rounding."""
    if "own" not in spaces:
        return False
    states, rows = spaces.get("states"), spaces["own"].rows
    if states and not any(is_affected(space, states, group) for group in space.groups):
        return False
    return bool((rows["true_effect"] <= ROUNDING**2 * rows["frames"]).all())


def _on_true_futures(space: Space, readout: Evidence) -> Blindness | None:
    """What the readout cannot see even in the true futures, if anything."""

    def misread(group: int) -> float:
        return readout.value(lambda s: (s["effect_error"] / s["true_effect"])[:, group] ** 0.5)

    errors = {group: misread(group) for group in space.groups if is_affected(space, readout, group)}
    if blind := tuple(group for group, error in errors.items() if error > _MOST_MISREAD):
        worst = max(errors.values())
        return Blindness(
            blind, f"on the true futures it misreads {worst:.0%} of the action's effect"
        )
    # A probe that has no sight of an object guesses it from the robot.
    moved = readout.value(untouched_share) if OBJECTS in space.groups else 0
    if moved > _MOST_CROSSTALK:
        text = "on the true futures it reads untouched objects as moving"
        return Blindness((OBJECTS,), f"{text} {moved:.0%} as far as the scene")
    return None


def _on_predicted_frames(space: Space, spaces: Mapping[str, Evidence]) -> Blindness | None:
    """What a tracker cannot see in the model's frames, if anything.

    A tracker may read the true frames well, and fail on a model's, which look different.
    """
    states, readout = spaces["states"], spaces["readout"]
    # An exact tracker gives back the start of whatever is still, and so proves nothing by it.
    if readout.value(error_share) > ROUNDING:
        frames = states.totals["frames"][0]
        seen, usually = (
            1 - evidence.totals["copied"][0] / frames for evidence in (states, readout)
        )
        if blind := tuple(g for g in space.groups if seen[g] < (1 - _MOST_COPIED) * usually[g]):
            return Blindness(blind, "on the predicted frames it hands back the start, unchanged")
    tracked, drawn = (spaces[name].value(error_share) for name in ("states", "own"))
    if drawn < _NEAR and tracked > _FAR:
        text = f"the predicted frames have {drawn:.2f} of copy-last's error"
        return Blindness((REST, OBJECTS), f"{text}, but what it reads in them has {tracked:.2f}")
    return None


def blindness(
    space: Space, spaces: Mapping[str, Evidence], *, has_frames: bool
) -> Blindness | None:
    """What the readout cannot see, if anything."""
    blind = _on_true_futures(space, spaces["readout"])
    return blind or (_on_predicted_frames(space, spaces) if has_frames else None)


def allowing_for(readout: Evidence, test: MotionTest) -> MotionTest:
    """The test, corrected for what the readout itself scores on the true futures."""
    statistic = test.statistic
    if statistic is None or test.limits.ideal is None:
        return test
    on_truth = readout.value(statistic)
    if test.kind == "size":
        # A readout that shrinks the true effect shrinks the predicted one by the same factor.
        return test._replace(statistic=lambda sums: statistic(sums) / on_truth)
    if test.kind == "accuracy":
        reason = f"the readout itself has {on_truth:.2f} of copy-last's error"
        return test if on_truth < _NEAR else MotionTest(test.kind, test.group, reason)
    shift = (abs(on_truth) ** 0.5 if test.is_square else on_truth) - test.limits.ideal
    low, high, ideal = test.limits.low, test.limits.high, test.limits.ideal
    return test._replace(limits=Limits(low + shift, high + shift, ideal + shift))
