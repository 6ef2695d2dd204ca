"""Whether a tracker or a probe can see what a verdict would rest on."""

from collections.abc import Mapping
from typing import NamedTuple

from wamprobe_jax.evaluation.signals.evidence import OBJECTS, REST
from wamprobe_jax.evaluation.summary.motion_tests import (
    Scene,
    error_share,
    is_affected,
    untouched_square,
)
from wamprobe_jax.evaluation.summary.pooling import Evidence

_MOST_MISREAD, _MOST_CROSSTALK = 0.5, 0.1
_MOST_COPIED = 0.4
_ALIKE, _UNLIKE = 0.5, 0.75
# Some units in the last place of float32, since latents are compared as shares of their largest.
_ROUNDING = 1e-6


class Blindness(NamedTuple):
    groups: tuple[int, ...]
    """The parts of the state that the readout cannot see."""
    evidence: str


def has_collapsed(spaces: Mapping[str, Evidence], states: Scene) -> bool:
    """Whether true futures that differ all get the same latents, but for rounding."""
    if "states" in spaces and not any(
        is_affected(states, spaces["states"], g) for g in states.groups
    ):
        return False
    rows = spaces["own"].rows
    return bool((rows["true_effect"] <= _ROUNDING**2 * rows["frames"]).all())


def _on_true_frames(scene: Scene, readout: Evidence) -> Blindness | None:
    def misread(group: int) -> float:
        return readout.value(lambda s: (s["effect_error"] / s["true_effect"])[:, group] ** 0.5)

    errors = {g: misread(g) for g in scene.groups if is_affected(scene, readout, g)}
    if blind := tuple(group for group, error in errors.items() if error > _MOST_MISREAD):
        worst = max(errors.values())
        return Blindness(
            blind, f"on the true futures, it misreads {worst:.0%} of the action's effect"
        )
    if (
        OBJECTS in scene.groups
        and (moved := abs(readout.value(untouched_square)) ** 0.5) > _MOST_CROSSTALK
    ):
        return Blindness(
            (OBJECTS,),
            f"on the true futures, it reads untouched objects as moving {moved:.0%} as far as the scene",
        )
    return None


def _on_predicted_frames(scene: Scene, spaces: Mapping[str, Evidence]) -> Blindness | None:
    """A tracker may read the true frames well, and fail on a model's, which look different."""
    states, readout = spaces["states"], spaces["readout"]
    # An exact tracker gives back the start of whatever is still, and so proves nothing by it.
    if readout.value(lambda sums: sums["error"] / sums["still_error"]) > _ROUNDING:
        frames = states.totals["frames"][0]
        own, true = (1 - evidence.totals["copied"][0] / frames for evidence in (states, readout))
        if blind := tuple(g for g in scene.groups if own[g] < (1 - _MOST_COPIED) * true[g]):
            return Blindness(
                blind, "in the predicted frames, it only hands back the start that it was given"
            )
    tracked, drawn = (spaces[name].value(error_share) for name in ("states", "own"))
    if drawn < _ALIKE and tracked > _UNLIKE:
        return Blindness(
            (REST, OBJECTS),
            f"the predicted frames have {drawn:.2f} of copy-last's error, but what it reads in them has {tracked:.2f}",
        )
    return None


def blindness(
    scene: Scene, spaces: Mapping[str, Evidence], *, has_frames: bool
) -> Blindness | None:
    """What the readout cannot see, if anything."""
    found = _on_true_frames(scene, spaces["readout"])
    return found or (_on_predicted_frames(scene, spaces) if has_frames else None)
