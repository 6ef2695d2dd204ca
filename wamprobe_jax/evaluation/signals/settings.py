"""The prediction after a change in the settings that the physics ignores."""

import jax
import jax.numpy as jnp
import numpy as np

from wamprobe_jax.core.suite import Array
from wamprobe_jax.evaluation.signals.futures import scored, unit_range
from wamprobe_jax.evaluation.signals.lookup import Signals, signal

_MARGIN = 32
"""The margin round a marker is the frame's side over this, since a model may blur the marker."""


@signal("model")
def changed_valid(s: Signals) -> Array:
    """[N, K, F]: the valid frames of those contexts whose borrowed settings are new."""
    return s["valid"] & s.output("is_changed")[:, None, None]


@signal("sample", by_part=True)
def changed_states(s: Signals) -> Array:
    """The [N, K, F, E] states that are predicted under the new settings.

    What those do to a tracker's or a probe's view of the truth is taken off.
    """
    if s.scoring.states_from == "model":
        return scored(s.layout, s.output("changed"), s.part)
    predicted, true = "changed_decoded", "true_changed_decoded"
    if s.scoring.states_from == "tracker":
        predicted, true = "tracker/changed", "tracker/true_changed"
    return scored(s.layout, s.output(predicted) - (s.output(true) - s["read_whole_states"]), s.part)


@signal("sample")
def changed_frames(s: Signals) -> Array:
    return unit_range(s.output("changed"))


@signal("model")
def unmarked_pixels(s: Signals) -> Array:
    """[N, K, F, height, width]: away from where any true frame shows a setting, old or new."""
    valid = s["changed_valid"][..., None, None]
    differs = (s.output("true_changed") != s.output("true_future")).any(-1) & valid
    marked = differs.any((1, 2))
    window = (1, *(2 * max(1, side // _MARGIN) + 1 for side in marked.shape[1:]))
    near = jax.lax.reduce_window(marked, np.False_, jnp.logical_or, window, (1, 1, 1), "SAME")
    return valid & ~near[:, None, None]
