"""The tests of a model's motion that `follows` needs, beside those of its direction.

Each is a ratio to what the world itself does on the same suite, so its limits hold in any unit.
"""

import math
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from wamprobe_jax.evaluation.signals.evidence import OBJECTS, REST
from wamprobe_jax.evaluation.summary.pooling import Evidence, Pooled, Statistic, Sums
from wamprobe_jax.evaluation.summary.verdicts import TOO_RARE
from wamprobe_jax.metrics.motion import delays
from wamprobe_jax.storage.summary_types import Status


class Limits(NamedTuple):
    """The values that pass. With an `ideal`, the interval may reach twice as far from that."""

    low: float = -math.inf
    high: float = math.inf
    ideal: float | None = None

    def __str__(self) -> str:
        """The limits in words.

        >>> str(SIZE), str(DISPLACED)
        ('between 0.75 and 1.33', 'below 0.25')
        """
        low, high = (f"{round(end, 2):g}" for end in self[:2])
        if math.isinf(self.low):
            return f"below {high}"
        return f"above {low}" if math.isinf(self.high) else f"between {low} and {high}"

    def status(self, reading: Pooled) -> Status:
        """Judge a statistic by its interval. A test fails only if its whole interval does."""
        if reading.high < self.low or reading.low >= self.high:
            return "failed"
        is_narrow = self.ideal is None or (
            2 * self.low - self.ideal <= reading.low and reading.high < 2 * self.high - self.ideal
        )
        return "passed" if is_narrow and self.low <= reading.value < self.high else "unclear"


SIZE = Limits(3 / 4, 4 / 3, ideal=1)
JUMP = Limits(high=0.5)
DELAY = Limits(high=0.02)
PERSISTENCE = Limits(low=1 / 3)
UNTOUCHED = Limits(high=0.05, ideal=0)
# Noise decides near misses, so a right model touches some things that the truth did not.
UNTOUCHED_IN_NOISE = Limits(high=0.2, ideal=0)
DISPLACED = Limits(high=0.25, ideal=0)
# Its whole interval must beat copy-last, and a tie must not pass by rounding.
ACCURACY = Limits(high=0.9999, ideal=0.9999)
_LEAST_FRAMES, _LEAST_GAIN = 3, 0.1


class Space(NamedTuple):
    """The space in which a model is compared with the truth: states, frames or latents."""

    steps: tuple[int, ...]
    unit: str
    """Of distances, or nothing where they mean little to a reader."""
    tolerance: float
    is_noisy: bool
    has_arm: bool
    groups: tuple[int, ...] = (REST,)
    has_states: bool = True
    forgives_offset: bool = False


class MotionTest(NamedTuple):
    """A statistic with its limits. One that cannot run has no statistic, and says why."""

    kind: str
    group: int | None
    measure: str
    """What the statistic is, or why there is none."""
    statistic: Statistic | None = None
    limits: Limits = Limits()
    fault: Callable[[float], tuple[str, str]] | None = None
    """From a value past the limits to a verdict's code and sentence, with `{it}` for the part."""
    shown: float | None = None
    """A number that tells a reader more than the statistic does."""
    is_square: bool = False
    """The limits are on the statistic's root, which is too steep near 0 to be resampled."""

    def reading(self, estimate: Pooled) -> Pooled | None:
        """The value and interval to hold against the limits, if there are any."""
        if np.isnan(estimate).any():
            return None
        # An unbiased estimate of a distance or of its square may fall below 0.
        is_size = self.is_square or self.kind == "untouched"
        values = np.maximum(estimate, 0) if is_size else np.array(estimate)
        return Pooled(*(np.sqrt(values) if self.is_square else values).tolist())


def _root(squares: np.ndarray) -> np.ndarray:
    """The square root, or 0.

    An unbiased estimate of a square may fall below 0.
    """
    return np.sqrt(np.maximum(squares, 0))


def _share(value: float) -> str:
    """A share as a percentage.

    >>> _share(0.0104), _share(3.0), _share(0.0004)
    ('1%', '300%', '0.04%')
    """
    return f"{100 * value:z,.{2 if 5e-5 < value < 0.005 else 0}f}%"


def _yardstick(sums: Sums, group: int) -> np.ndarray:
    """The part's true motion, or half of the whole state's for a part that seldom moves."""
    return np.maximum(sums["true_motion"][:, group], sums["true_motion"].sum(1) / 4)


def gain(sums: Sums, group: int) -> np.ndarray:
    """The slope of the predicted effect on the true one, which the model's own noise leaves be."""
    return sums["effect_product"][:, group] / sums["true_effect"][:, group]


def _size(space: Space, evidence: Evidence, group: int) -> MotionTest:
    """Does the action's predicted effect have the size of the true one?"""

    def size(sums: Sums) -> np.ndarray:
        slope = gain(sums, group)
        if not space.is_noisy:
            return slope
        # The world's noise flattens the slope of a right model, and a model's own noise widens
        # its spread. So the size is the value between the two that is nearest to right.
        spread = _root(
            2 * slope - 1 + sums["effect_error"][:, group] / sums["true_effect"][:, group]
        )
        return np.clip(1, slope, np.maximum(slope, spread))

    def fault(value: float) -> tuple[str, str]:
        amount = "little" if value < 1 else "much"
        if not space.has_states:
            # Features flatten whatever is in the wrong place, even if it has moved too far.
            return (
                f"too_{amount}",
                f"shows too {amount} of the action's true effect ({_share(value)})",
            )
        return f"too_{amount}", f"moves{{it}} too {amount} ({_share(value)} of the true motion)"

    return MotionTest("size", group, "the predicted effect over the true one", size, SIZE, fault)


def _jump(space: Space, evidence: Evidence, group: int) -> MotionTest:
    """Does the first step move further than the true one?"""

    def excess(sums: Sums) -> np.ndarray:
        due = np.fmax(gain(sums, group), 1) * _root(sums["first_true_effect"][:, group])
        return (_root(sums["first_effect"][:, group]) - due) / _root(sums["true_motion"].sum(1))

    def fault(value: float) -> tuple[str, str]:
        return (
            "jumps",
            f"moves{{it}} with a jump at the first step ({_share(value)} of the true motion)",
        )

    return MotionTest(
        "start", group, "the first step's excess over the true motion", excess, JUMP, fault
    )


def _timing(space: Space, evidence: Evidence, group: int) -> MotionTest:
    """Would the predicted speeds fit better if they were shifted in time?"""

    def fits(sums: Sums) -> np.ndarray:
        """[R, L]: the share of the predicted speeds that the delayed true ones explain."""
        product = sums["delayed_product"][:, group]
        scale = sums["delayed_true_speed"][:, group] * sums["speed"][:, group, None]
        return np.divide(product * np.maximum(product, 0), scale, 0 * scale, where=scale > 0)

    at_once, *delayed = fits(evidence.totals)[0]
    best = 1 + int(np.argmax(delayed))
    steps = int(delays(len(space.steps))[best]) * (space.steps[1] - space.steps[0])
    when = "late" if steps > 0 else "early"
    amount = f"{abs(steps)} {'step' if abs(steps) == 1 else 'steps'} {when}"
    return MotionTest(
        "timing",
        group,
        f"the gain in fit from assuming that it acts {amount}",
        lambda sums: fits(sums)[:, best] - fits(sums)[:, 0],
        DELAY,
        lambda _: (when, f"moves{{it}} {amount}"),
        shown=steps if delayed[best - 1] - at_once >= DELAY.high else 0,
    )


def _persistence(space: Space, evidence: Evidence, group: int) -> MotionTest:
    """Does the motion last to the end of the horizon, as the true one does?"""
    if not _is_above_tolerance(space, evidence, "late_true_speed", group):
        return MotionTest("persistence", group, "nothing moves in the last third of the horizon")

    def kept(sums: Sums) -> np.ndarray:
        late = sums["late_speed"][:, group] / sums["late_true_speed"][:, group]
        overall = sums["speed"][:, group] / sums["delayed_true_speed"][:, group, 0]
        return _root(np.divide(late, overall, np.ones_like(late), where=overall > 0))

    def fault(value: float) -> tuple[str, str]:
        return (
            "stalls",
            f"stops moving{{it}} too soon ({_share(value)} of its speed is left at the end)",
        )

    measure = "its speed in the last third over that throughout, each as a share of the true one"
    return MotionTest("persistence", group, measure, kept, PERSISTENCE, fault)


def untouched_share(sums: Sums) -> np.ndarray:
    """How far untouched objects move, over how far the action moves everything."""
    moved = sums["untouched_distance"][:, OBJECTS] / sums["untouched_frames"][:, OBJECTS]
    return moved / (sums["effect_distance"] / sums["frames"][:, OBJECTS])


def _untouched(space: Space, evidence: Evidence) -> MotionTest:
    """Do objects that nothing touches stay where they are?"""
    if OBJECTS not in space.groups:
        return MotionTest("untouched", None, "it needs states in which fields are objects")
    if not evidence.totals["untouched_frames"][0, OBJECTS]:
        return MotionTest("untouched", None, "no two branches leave an object alone")

    def fault(value: float) -> tuple[str, str]:
        return (
            "untouched",
            f"moves things untouched ({_share(value)} as far as the action moves the scene)",
        )

    measure = "the motion of untouched objects over the action's effect"
    limits = UNTOUCHED_IN_NOISE if space.is_noisy else UNTOUCHED
    return MotionTest("untouched", None, measure, untouched_share, limits, fault)


def _displaced(kind: str, space: Space, evidence: Evidence, group: int) -> MotionTest:
    """An error that all branches share: "offset" from the first frame on, or "drift" after it."""
    if kind == "offset" and space.forgives_offset:
        return MotionTest(kind, group, "these features forgive it")
    if space.is_noisy and f"{kind}_vector" not in evidence.rows:
        return MotionTest(kind, group, "here it cannot be told from the world's noise")

    def squares(sums: Sums) -> np.ndarray:
        if not space.is_noisy:
            return sums[kind][:, group]
        # The branches share the world's noise too, so only what the contexts share is an error.
        return (sums[f"{kind}_vector"][:, group] ** 2).sum(1) / sums["frames"][:, group]

    def fault(value: float) -> tuple[str, str]:
        distance = evidence.value(lambda sums: _root(squares(sums) / sums["frames"][:, group]))
        amount = (
            f"{distance:.2g} {space.unit}" if space.unit else f"{_share(value)} of the true motion"
        )
        return (
            kind,
            f"predicts{{it}} with {'an offset' if kind == 'offset' else 'a drift'} of {amount}",
        )

    when = "at the first frame" if kind == "offset" else "after the first frame"
    measure = f"the ratio of the error that all branches gain {when} to the true motion"
    return MotionTest(
        kind,
        group,
        measure,
        lambda s: squares(s) / _yardstick(s, group),
        DISPLACED,
        fault,
        is_square=True,
    )


def error_share(sums: Sums) -> np.ndarray:
    """The model's error over that of predicting that nothing moves."""
    return sums["error"] / sums["still_error"]


def _accuracy(space: Space) -> MotionTest:
    """Is the model's error below that of copying the last state?"""

    def fault(value: float) -> tuple[str, str]:
        return "inaccurate", f"is no more accurate than copy-last ({value:.2g} times its error)"

    measure = f"its {'energy score' if space.is_noisy else 'error'} over copy-last's"
    return MotionTest("accuracy", None, measure, error_share, ACCURACY, fault)


def _is_above_tolerance(space: Space, evidence: Evidence, name: str, group: int) -> bool:
    """Whether two contexts or more show this true motion."""
    least = space.tolerance**2 * evidence.rows["frames"][:, group]
    return int(np.count_nonzero(evidence.rows[name][:, group] > least)) >= 2


def is_affected(space: Space, evidence: Evidence, group: int) -> bool:
    """Whether the action truly moves this part."""
    return group in space.groups and _is_above_tolerance(space, evidence, "true_effect", group)


def _of_effect(space: Space, evidence: Evidence, group: int) -> Iterator[MotionTest]:
    """The tests of the action's effect on one part, or for each why it cannot run."""
    builders = {"start": _jump, "timing": _timing, "persistence": _persistence, "size": _size}
    if group not in space.groups:
        return
    for kind, build in builders.items():
        if not is_affected(space, evidence, group):
            yield MotionTest(kind, group, TOO_RARE)
        elif kind != "size" and len(space.steps) < _LEAST_FRAMES:
            yield MotionTest(kind, group, f"it needs {_LEAST_FRAMES} frames or more")
        elif kind != "size" and abs(evidence.value(lambda s: gain(s, group))) < _LEAST_GAIN:
            yield MotionTest(kind, group, "too little of the true effect is predicted to tell")
        else:
            yield build(space, evidence, group)


def motion_tests(space: Space, evidence: Evidence) -> list[MotionTest]:
    """Every test of a model's motion, in the order in which their faults are named.

    Causes come before what follows from them: a late model also moves too little.
    """
    tests = [*_of_effect(space, evidence, REST), _untouched(space, evidence)]
    tests += _of_effect(space, evidence, OBJECTS)
    displaced = [
        _displaced(kind, space, evidence, group)
        for kind in ("offset", "drift")
        for group in space.groups
    ]
    # A quick drift is already an offset at the first frame, so the larger of them leads.
    displaced.sort(key=lambda test: -evidence.value(test.statistic) if test.statistic else 0)
    return [*tests, *displaced, _accuracy(space)]
