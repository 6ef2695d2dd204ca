"""One call of a user's module: what it takes, and what is said when it goes wrong."""

import logging
from collections.abc import Mapping
from typing import Any

from wamprobe_jax.bridges.pytorch.exchange import map_batch, torch
from wamprobe_jax.bridges.pytorch.pixels import PixelFormat
from wamprobe_jax.bridges.pytorch.signatures import PAST_ACTIONS, Signature
from wamprobe_jax.core.blame import model_code
from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.model import Capabilities, Transition, check_sampling
from wamprobe_jax.core.output_keys import OutputKeys, choosing_hint

log = logging.getLogger(__name__)


class SwappedAxesError(InputError):
    """The frames have the right sizes in another order."""


def _shapes(batch: Any) -> Any:
    return map_batch(lambda leaf: list(leaf.shape) if torch.is_tensor(leaf) else "text", batch)


def refuse_non_numbers(tensor: Any, subject: str) -> None:
    """Refuse booleans and complex numbers, which would be cast to floats in silence."""
    if tensor.dtype == torch.bool or tensor.is_complex():
        raise InputError(f"{subject} must return real numbers, not {tensor.dtype}.")


def has_window(model: Capabilities) -> bool:
    """Whether the module takes several steps at once. A recurrent one takes them in turn."""
    return (model.history or 1) > 1 and not model.recurrent


class ModuleCall:
    """Calls a module with frames in its own order, and checks what comes back."""

    def __init__(
        self,
        module: Any,
        capabilities: Capabilities,
        sequence: bool,
        pixels: PixelFormat,
        output: OutputKeys,
    ) -> None:
        self._module, self._model, self._is_sequence = module, capabilities, sequence
        self._pixels, self._is_sure_of_axes = pixels, pixels.has_given_axes
        self._sees_frames = "pixels" in capabilities.inputs and capabilities.future != "latents"
        self._signature, self._output = Signature.of(module), output
        self.takes_past_actions = self._signature.takes_past_actions

    def check_sampling(self, options: Mapping[str, Any]) -> None:
        if self._signature.options is not None:
            check_sampling(self._model.name, options, self._signature.options)

    def __call__(
        self,
        now: Any,
        actions: Any,
        past: Any,
        options: Any,
        shape: tuple[int, ...],
        carry: Any = None,
    ) -> tuple[Transition, Any]:
        """Its answer, which must have `shape`, and its carry. Frames are [B, T, 3, h, w]."""
        more = {} if past is None else {PAST_ACTIONS: past.clone()}
        third = [more.pop(PAST_ACTIONS)] if more and self._signature.by_position else []
        third, now = third if carry is None else [carry], self.as_input(now)
        try:
            with model_code():
                answer = self._module(now, actions.clone(), *third, **more, **options)
                if carry is not None:
                    if not isinstance(answer, tuple | list) or len(answer) != 2:
                        raise InputError("With a carry, the module must return (state, carry).")
                    answer, carry = answer
                after, *scalars = self._output.pick(answer)
        except InputError:
            raise
        except Exception as error:
            # The model server runs on Python 3.10, which has no `add_note`.
            error.__notes__ = [*getattr(error, "__notes__", ()), self._what_it_got(now, actions)]
            raise
        rows = shape[: 1 + self._is_sequence]
        reward, ends = map(self._per_step, Transition._fields[1:], scalars, (rows, rows))
        return Transition(self._frames(after, shape, actions), reward, ends), carry

    def as_input(self, now: Any) -> Any:
        """The module's first argument, with any frames in its order of axes."""
        return map_batch(self._pixels.to_module, now) if self._sees_frames else now

    def _per_step(self, what: str, value: Any, rows: tuple[int, ...]) -> Any:
        """A reward or an end in the shape `rows`, or None if the module gave none."""
        returned = tuple(value.shape) if torch.is_tensor(value) else type(value).__name__
        if value is not None and returned not in (rows, (*rows, 1)):
            raise InputError(
                f"The module of {self._model.name!r} must return its {what} as a tensor of shape "
                f"{rows}, not {returned}."
            )
        return None if value is None else value.reshape(rows)

    def _frames(self, after: Any, shape: tuple[int, ...], actions: Any) -> Any:
        """Check the module's prediction, and give it with any frames in the wrapper's order."""
        if self._model.future != "pixels":
            self._check_shape(after, shape, actions)
            refuse_non_numbers(after, f"The module of {self._model.name!r}")
            return after
        self._check_shape(after, self._pixels.shape(shape), actions)
        if not after.is_floating_point():
            raise InputError(
                f"The module of {self._model.name!r} must return floats in {self._range}, like "
                f"the frames that it gets, not {after.dtype}."
            )
        takes_three = has_window(self._model) and self._model.history == 3
        if takes_three or (self._is_sequence and shape[1] == 3):
            self._warn_of_three_frames()
        return self._pixels.from_module(after)

    @property
    def _range(self) -> str:
        return f"[{self._pixels.black:g}, {self._pixels.white:g}]"

    def _what_it_got(self, now: Any, actions: Any) -> str:
        """A note on the module's inputs, to add to an error that it raised."""
        model = self._model
        what = "latents" if model.future == "latents" else " and ".join(model.inputs)
        note = f"The module got {what} of shape {_shapes(now)}, and actions {_shapes(actions)}."
        if not self._sees_frames:
            return note
        letters = self._pixels.letters(5 if has_window(model) else 4)
        return f"{note} Frames are {letters} in {self._range}: see pixel_axes and pixel_range."

    def _warn_of_three_frames(self) -> None:
        if not self._is_sure_of_axes:
            self._is_sure_of_axes = True
            log.warning(
                "No shape can tell the 3 frames of %s from their 3 channels, so time is taken to "
                "come first. Say which it is with pixel_axes='BTCHW' or 'BCTHW'.",
                self._model.name,
            )

    def _check_shape(self, after: Any, shape: tuple[int, ...], actions: Any) -> None:
        """Raise, with the likeliest remedy, unless the prediction has this shape."""
        returned = tuple(after.shape) if torch.is_tensor(after) else type(after).__name__
        if returned == shape:
            return
        model, sizes = self._model, ", ".join(map(str, shape[1:]))
        message = (
            f"The module of {model.name!r} must return "
            f"{'all' if self._is_sequence else 'the next'} {model.future}, of shape [B, {sizes}], "
            f"but for B = {shape[0]} it returned {returned}."
        )
        if isinstance(returned, str):
            raise InputError(
                f"{message}{choosing_hint(after)} `output` picks out the tensor, and a "
                "wp.Transition of keys there, or of tensors as the answer, adds a reward."
            )
        letters = self._pixels.letters(len(shape)) if model.future == "pixels" else "BT"
        if model.future == "pixels" and sorted(returned) == sorted(shape):
            raise SwappedAxesError(f"{message} If its axes are not {letters}, give its pixel_axes.")
        if self._is_sequence and len(returned) == len(shape):
            time, horizon = letters.index("T"), actions.shape[1]
            if 0 < returned[time] < shape[time] and horizon % returned[time] == 0:
                stride = horizon // returned[time]
                message += f" For a frame every {stride} actions, give actions_per_frame={stride}."
            elif returned[time] > shape[time]:
                message += " Leave out any observed frames."
        raise InputError(message)
