"""Does the future stay put when something changes that should not matter?"""

from wamprobe_jax.core.metric import Card, Metric

_LEAK = Card(
    "Setting leak",
    "causal",
    question="Does the prediction move when only the goal does?",
    formula="The model is asked again, with the same actions and seeds, after the "
    "[settings that the physics ignores](toys.md#settings-that-the-physics-ignores) have "
    "taken another context's values. The leak is the ADE between the two predictions. Frames are "
    "redrawn. From a tracker's or a probe's reading, the change in its reading of the truth is "
    "subtracted, so that showing or encoding the new goal is no leak. `setting_leak_pixels` "
    "leaves out the pixels near any that the change alters in a true frame.",
    fooled_by="A model that ignores its whole input scores 0. A model that is shown too little "
    "of the state may fairly use the goal to guess the rest. Through a probe, a wrong prediction "
    "can leave a small remainder with no leak behind it, so compare that with `readout_error`.",
)

SETTING_LEAK = Metric(
    "setting_leak",
    _LEAK,
    "How far the predicted states move when a setting that the physics ignores is changed.",
    kernel="wamprobe_jax.metrics:ade",
    inputs="predicted=changed_states truth=predicted_states where=changed_valid "
    "rotations=state_rotations",
    needs="states initial changed inert_settings redrawn",
    unit="{distance}",
)

ENTRIES = [
    SETTING_LEAK,
    SETTING_LEAK.of("objects"),
    SETTING_LEAK.variant(
        "setting_leak_pixels",
        "The mean absolute change in the predicted frames, away from the settings' own markers.",
        kernel="wamprobe_jax.metrics.video:pixel_change",
        inputs="frames altered=changed_frames where=unmarked_pixels",
        needs="pixels initial changed inert_settings redrawn",
        unit="of the pixel range",
        range=(0.0, 1.0),
    ),
]
