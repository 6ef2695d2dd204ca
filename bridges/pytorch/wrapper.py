"""`from_torch`: checks what a user says of a PyTorch module, and wraps it as a model."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from wamprobe_jax.bridges.pytorch.exchange import share_gpu
from wamprobe_jax.bridges.pytorch.model import LatentTorchModel, TorchModel
from wamprobe_jax.bridges.pytorch.pixels import PixelFormat
from wamprobe_jax.bridges.pytorch.recurrence import Recurrence
from wamprobe_jax.bridges.pytorch.runtime import submodules
from wamprobe_jax.bridges.pytorch.signatures import unwrapped
from wamprobe_jax.core.action_space import ActionSpace
from wamprobe_jax.core.converted_model import with_actions
from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.model import (
    Capabilities,
    Model,
    Transition,
    declare,
)
from wamprobe_jax.core.output_keys import Key, OutputKeys

_UNSUPPORTED = ("scores_actions", "proposes_actions", "exposes_features", "gives_variance")


def _check_form(model: Capabilities, sequence: bool, describes_frames: bool) -> None:
    """Raise if the capabilities describe a form of module that cannot be wrapped."""
    unsupported = [name for name in _UNSUPPORTED if getattr(model, name)]
    sees = set(model.inputs) - {"language"}
    predicted_inputs = {"pixels"} if model.future == "pixels" else {"state", "proprioception"}
    feeds_itself = set(model.inputs) <= predicted_inputs and len(model.cameras) < 2
    problems = [
        (model.future == "none", "wraps modules that predict a future. Subclass wp.Model"),
        (unsupported, f"cannot provide {', '.join(unsupported)}. Subclass wp.Model"),
        (not sees, "needs a state or pixels among the inputs"),
        (model.future == "pixels" and "pixels" not in sees, "needs pixels in, to give pixels out"),
        (
            "pixels" not in sees and (describes_frames or model.resolution or model.cameras),
            "was told about frames, but would give the module none. Pass future='pixels', or "
            "put 'pixels' among the inputs",
        ),
        (
            model.recurrent and (sequence or model.actions_per_frame > 1),
            "runs a module with a carry one step at a time, so it takes neither sequence=True nor "
            "actions_per_frame",
        ),
        (
            not (sequence or feeds_itself or model.future == "latents"),
            f"feeds a step module its own {model.future}, so it can have no other input or "
            "camera. Pass sequence=True, and predict all frames in one call",
        ),
        (
            not sequence and (model.history or 1) > 1 and model.actions_per_frame > 1,
            "observes every step, so it cannot slide a history over frames that skip steps. "
            "Pass sequence=True",
        ),
    ]
    for applies, why in problems:
        if applies:
            raise InputError(f"from_torch {why}.")


def from_torch(
    module: Any,
    *,
    name: str | None = None,
    sequence: bool = False,
    encoder: Callable[..., Any] | None = None,
    actions: ActionSpace | Mapping[str, Any] | None = None,
    pixel_axes: str | None = None,
    pixel_range: tuple[float, float] | None = None,
    output: Key | Transition | None = None,
    encoder_output: Key | None = None,
    carry: Any = None,
    observe: Callable[..., Any] | None = None,
    **capabilities: Any,
) -> Model:
    """Wrap `module(state[B, D], action[B, A]) -> next state[B, D]`, or one of the forms below.

    It runs in eval mode without gradients, and may write into its inputs or reuse its output. It
    may return `Transition(next_state, reward[B], terminated[B])`. Discrete actions are int64.

    Args:
        sequence: It takes `actions[B, H, A]`, and returns all frames `[B, F, ...]` at once.
        encoder: `observation[B, ...] -> latent[B, ...]`, which makes this a latent model. With
            `future="latents"` the default is the module's own `encode`.
        actions: What its actions mean. A task's are then converted to that, or refused.
        pixel_axes: The order of the axes of the frames that it takes and returns: "BTCHW" by
            default, for batch, time, channel, height and width. A single frame has no T.
        pixel_range: Black and white in those frames: (0, 1) by default.
        output: The key, position or attribute of the prediction in a dictionary, a tuple or a
            distribution, such as "next", 0, "mean" or "sample". A tuple of these is a path, and a
            `Transition` of them names a reward and an end too.
        encoder_output: The same for the encoder's latent.
        carry: The first value of a recurrent state, as tensors without a batch axis. The module
            is then `(state, action, carry) -> (next state, carry)`. It is run over the observed
            history once for all branches, and in closed loop the carry lasts for the episode.
        observe: `observe(state[B, D], carry) -> carry` corrects the carry with each true state, as
            a posterior does. It never gets a predicted one.
        capabilities: Fields of `Capabilities`. With `future="pixels"`, frames take the place of
            states. With a `history` of T above 1, the first argument has T steps. With several
            `inputs`, it is a dict of `state`, `pixels` and `language`.

    >>> from_torch(lambda frame, action: frame, name="still", future="pixels").capabilities.inputs
    ('pixels',)
    """
    if not callable(module):
        raise InputError(f"from_torch needs a module, not {type(module).__name__}.")
    if observe is not None and (carry is None or not callable(observe)):
        raise InputError("observe must be a function, and needs the first value of its carry=.")
    future = capabilities.get("future", "states" if encoder is None else "latents")
    keys, encoder_keys = OutputKeys.of(output), OutputKeys.of(encoder_output, "encoder_output")
    if keys.samples or encoder_keys.samples:
        capabilities.setdefault("stochastic", True)
    defaults = {
        "future": future,
        "inputs": ("pixels" if future == "pixels" else "state",),
        "history": 1 if carry is None else None,
        "seeding": "batch" if capabilities.get("stochastic") else "context",
    }
    manifest = declare(module, name, {**defaults, **capabilities, "recurrent": carry is not None})
    manifest = encoder_keys.recorded_in(keys.recorded_in(manifest))
    pixels = PixelFormat.of(pixel_axes, pixel_range)
    describes_frames = pixel_axes is not None or pixel_range is not None
    _check_form(manifest, sequence, describes_frames)
    if describes_frames:
        record = {"pixel_axes": pixels.axes, "pixel_range": [pixels.black, pixels.white]}
        steps = {**manifest.provenance.preprocessing, **record}
        provenance = dataclasses.replace(manifest.provenance, preprocessing=steps)
        manifest = dataclasses.replace(manifest, provenance=provenance)
    recurrence = None if carry is None else Recurrence(manifest.name, carry, observe)
    form = (module, manifest, sequence, pixels, keys)
    model = TorchModel(*form, recurrence)
    if future == "latents":
        if encoder is None:
            encoder = getattr(module, "encode", getattr(unwrapped(module), "encode", None))
        if not callable(encoder):
            raise InputError("A latent module needs a method `encode`, or from_torch(encoder=...).")
        model = LatentTorchModel(*form, encoder, encoder_keys, recurrence)
    elif encoder is not None or encoder_output is not None:
        raise InputError(f"An encoder is for a model that predicts latents, not {future}.")
    parts = submodules([module, encoder, observe])
    if any(w.is_cuda for part in parts for w in part.parameters(False)):
        share_gpu()
    return model if actions is None else with_actions(model, actions)
