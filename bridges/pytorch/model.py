"""A user's PyTorch module as a model: of states, pixels or latents, by step or by sequence."""

from collections.abc import Callable
from typing import Any

import numpy as np

from wamprobe_jax.bridges.pytorch.calls import (
    ModuleCall,
    SwappedAxesError,
    has_window,
    refuse_non_numbers,
)
from wamprobe_jax.bridges.pytorch.exchange import hand_over, map_batch, torch
from wamprobe_jax.bridges.pytorch.fingerprints import modules_digest
from wamprobe_jax.bridges.pytorch.pixels import PixelFormat
from wamprobe_jax.bridges.pytorch.recurrence import Recurrence
from wamprobe_jax.bridges.pytorch.runtime import Runtime
from wamprobe_jax.core.blame import model_code
from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.model import (
    Capabilities,
    Memory,
    Model,
    Observation,
    Predictions,
    Request,
    Transition,
)
from wamprobe_jax.core.output_keys import OutputKeys, choosing_hint
from wamprobe_jax.core.task import Task

_PROBE_STATES, _PROBE_IMAGES, _PROBE_RESOLUTION = 16, 2, (64, 64)
# Mixed into a sample's seed, so that the filter and the rollout draw different noise.
_FILTER_SEED = 0x0F0F0F0F


def _repeated(batch: Any, times: int) -> Any:
    """A new batch with each row `times` over."""

    def repeat(leaf: Any) -> Any:
        if torch.is_tensor(leaf):
            return leaf.repeat_interleave(times, 0)
        return np.repeat(leaf, times).tolist()

    return map_batch(repeat, batch)


def _as_one_tensor(answer: Any) -> Any:
    given = [array for array in answer if array is not None]
    return given[0] if len(given) == 1 else torch.cat([array.flatten() for array in given])


class TorchModel(Model):
    """A PyTorch module as a model of states or pixels. See `from_torch`.

    Every tensor that the module gets is its own, and every one that it returns is copied.
    """

    marks_model_code = True

    def __init__(
        self,
        module: Any,
        capabilities: Capabilities,
        sequence: bool,
        pixels: PixelFormat,
        output: OutputKeys,
        recurrence: Recurrence | None = None,
    ) -> None:
        self.capabilities, self._is_sequence, self._pixels = capabilities, sequence, pixels
        self._call = ModuleCall(module, capabilities, sequence, pixels, output)
        self._callables, self._recurrence = [module], recurrence
        if recurrence and recurrence.observe:
            self._callables.append(recurrence.observe)
        if recurrence and self._call.takes_past_actions:
            raise InputError("A module with a carry gets each action in turn, not past_actions.")
        self._has_window = has_window(capabilities)
        self._runtime: Runtime | None = None

    def _running(self) -> Runtime:
        """The runtime, made on first use, with the modules in eval mode."""
        self._runtime = self._runtime or Runtime(*self._callables)
        with model_code():
            self._runtime.enter_eval()
        return self._runtime

    def close(self) -> None:
        if self._runtime is not None:
            self._runtime.close()
            self._runtime = None

    def _inputs(self, runtime: Runtime, seen: Observation) -> Any:
        """[N, T, ...] tensors by input, and [N] text. A lone input comes bare."""
        inputs: dict[str, Any] = {}
        if seen.states is not None:
            inputs["state"] = runtime.tensors(seen.states)
        if seen.frames:
            levels = self._pixels.black, self._pixels.white
            images = {name: runtime.images(frames, *levels) for name, frames in seen.frames.items()}
            inputs["pixels"] = images if len(images) > 1 else next(iter(images.values()))
        if seen.instructions is not None:
            inputs["language"] = seen.instructions
        return inputs if len(inputs) > 1 else next(iter(inputs.values()))

    def _start(self, runtime: Runtime, seen: Observation, seed: int) -> Any:
        """[N, T, ...]: what the module starts from."""
        return self._inputs(runtime, seen)

    def _frame_shape(self, request: Request, start: Any) -> tuple[int, ...]:
        if self.capabilities.future == "states":
            return (request.task.layout.size,)
        if self.capabilities.future == "pixels":
            return tuple(next(iter(request.observation.frames.values())).shape[2:])
        return tuple(start.shape[2:])

    def _step(
        self, now: Any, action: Any, past: Any, options: Any, frame: tuple[int, ...], carry: Any
    ) -> tuple[Transition, Any]:
        """Call a step module once, and give its answer and its checked carry."""
        answer, after = self._call(now, action, past, options, (len(action), *frame), carry)
        return answer, self._recurrence and self._recurrence.checked(after, carry, "The module")

    def _filtered(self, runtime: Runtime, request: Request, start: Any, sample: int) -> Any:
        """One sample's [N, ...] carry after the [N, T, ...] history, if the module has a carry."""
        if (recurrence := self._recurrence) is None:
            return None

        def corrected(time: int, carry: Any) -> Any:
            return recurrence.corrected(self._call.as_input(start[:, time].clone()), carry)

        runtime.seed(int(request.seeds[0, sample]) ^ _FILTER_SEED)
        if request.memory:
            carry = recurrence.as_carry(runtime, request.memory, sample)
        else:
            carry = corrected(0, recurrence.begin(runtime, len(start)))
        past = runtime.actions(request.observation.past_actions)
        for time in range(start.shape[1] - 1):
            now = start[:, time].clone()
            inputs = (now, past[:, time], None, request.options, tuple(now.shape[1:]))
            carry = corrected(time + 1, self._step(*inputs, carry)[1])
        return carry

    @torch.no_grad()
    def remember(self, request: Request) -> Memory:
        """The carry's arrays after the request's history."""
        if self._recurrence is None:
            return ()
        runtime, carries = self._running(), []
        self._call.check_sampling(request.options)
        for sample, seed in enumerate(request.seeds[0].tolist()):
            start = self._start(runtime, request.observation, seed)
            carries.append(self._filtered(runtime, request, start, sample))
        return self._recurrence.as_memory(carries)

    def _roll(
        self, now: Any, actions: Any, past: Any, carry: Any, options: Any, out: Transition
    ) -> Transition:
        """Fill `out` [N, K, F, ...] from `now` [N * K, ...] and `actions` [N * K, H, A].

        It gives the module's last answer, which shows whether that has rewards and ends.
        """
        if self.capabilities.future == "pixels":
            out = out._replace(next_state=out.next_state.movedim(-1, -3))
        future = out.next_state
        rows, frames, frame = future.shape[:2], future.shape[2], future.shape[3:]

        def store(answer: Transition, place: int | slice) -> None:
            for whole, part in zip(out, answer, strict=True):
                if part is not None:
                    whole[:, :, place] = part.unflatten(0, rows)

        if self._is_sequence:
            answer, _ = self._call(now, actions, past, options, (len(actions), frames, *frame))
            store(answer, slice(None))
            return answer
        stride, dtype = self.capabilities.actions_per_frame, now.dtype
        for index in range(frames):
            action = actions[:, index * stride : (index + 1) * stride].flatten(1)
            kept = now[:, 1:].clone() if self._has_window else None
            answer, carry = self._step(now, action, past, options, frame, carry)
            store(answer, index)
            now = answer.next_state.to(dtype, copy=True, memory_format=torch.contiguous_format)
            if kept is not None:
                now = torch.cat([kept, now[:, None]], 1)
                past = None if past is None else torch.cat([past[:, 1:], action[:, None]], 1)
        return answer

    @torch.no_grad()
    def _futures(self, request: Request) -> Transition:
        """[N, S, K, F, ...] float32, with any rewards and ends as [N, S, K, F]."""
        model, runtime, seen = self.capabilities, self._running(), request.observation
        self._call.check_sampling(request.options)
        actions = runtime.actions(request.actions)
        count, branches, horizon, _ = actions.shape
        past = runtime.actions(seen.past_actions) if self._call.takes_past_actions else None
        # Torch has one generator, so branches share a sample's noise only if each starts it anew.
        width, future = 1 if model.stochastic else branches, None
        for sample, seed in enumerate(request.seeds[0].tolist()):
            start = self._start(runtime, seen, seed)
            if future is None:
                frames = (len(model.frame_steps(horizon)), *self._frame_shape(request, start))
                shape = (count, request.seeds.shape[1], branches, *frames)
                future = torch.empty(shape, dtype=torch.float32, device=runtime.device)
                whole = Transition(future, *future.new_empty((2, *shape[:4])))
            carry = self._filtered(runtime, request, start, sample)
            if not self._has_window:
                start = map_batch(lambda x: x[:, -1] if torch.is_tensor(x) else x, start)
            for first in range(0, branches, width):
                group = slice(first, first + width)
                runtime.seed(seed)
                answer = self._roll(
                    _repeated(start, width),
                    actions[:, group].flatten(0, 1),
                    None if past is None else _repeated(past, width),
                    None if carry is None else _repeated(carry, width),
                    request.options,
                    Transition._make(array[:, sample, group] for array in whole),
                )
        assert future is not None
        frames = (
            self._pixels.to_unit_range(future) if model.future == "pixels" else future.flatten(4)
        )
        given = zip(whole[1:], answer[1:], strict=True)
        return Transition(frames, *(None if last is None else array for array, last in given))

    def predict_future(self, request: Request) -> Predictions:
        futures = self._futures(request)
        if futures.next_state.is_cuda:
            # A GPU reports the module's errors late.
            with model_code():
                torch.cuda.synchronize(futures.next_state.device)
        future, rewards, ends = (x if x is None else hand_over(x) for x in futures)
        ids = request.context_ids, request.branch_ids
        return Predictions(*ids, future, rewards=rewards, terminated=ends)

    def _probe(self, task: Task, seed: int) -> Transition | None:
        """Its answer to fixed inputs, or None if it cannot take them."""
        model, random = self.capabilities, np.random.default_rng(0)
        rows = _PROBE_IMAGES if "pixels" in model.inputs else _PROBE_STATES
        steps, width = 3 if model.recurrent else model.history or 1, task.layout.action.size
        horizon = (self._is_sequence and model.max_horizon) or model.actions_per_frame
        picture = (rows, steps, *(model.resolution or _PROBE_RESOLUTION), 3)
        cameras = (model.cameras or ("",)) if "pixels" in model.inputs else ()
        states = random.random((rows, steps, task.layout.size), np.float32)
        actions: Any = 2 * random.random((rows, steps - 1 + horizon, width), np.float32) - 1
        if choices := task.layout.action.choices:
            actions = random.integers(choices, size=actions.shape, dtype=np.int32)
        seen = Observation(
            states=states if {"state", "proprioception"} & set(model.inputs) else None,
            past_actions=actions[:, horizon:],
            frames={
                camera: random.integers(256, size=picture, dtype=np.uint8) for camera in cameras
            },
            instructions=np.full(rows, task.instruction) if "language" in model.inputs else None,
        )
        ids, seeds = np.arange(rows).astype(str), np.full((rows, 1), seed, np.uint32)
        request = Request(task, ids, np.arange(1), seen, actions[:, None, :horizon], horizon, seeds)
        try:
            return self._futures(request)
        except SwappedAxesError:
            raise
        except InputError:
            # With a guessed horizon or resolution, the fault may be the probe's.
            if self._is_sequence or (cameras and not model.resolution):
                return None
            raise
        except Exception:
            return None

    def step_outputs(self, task: Task) -> tuple[str, ...]:
        """Which of rewards and ends the module gives."""
        try:
            answer = self._probe(task, 0)
        except InputError:  # Its manifest or its fingerprint will name the cause.
            return ()
        return () if answer is None else answer.outputs

    def fingerprint(self, task: Task) -> str | None:
        """A hash of the modules and of a probe's answers, or None if the probe fails.

        The probe catches what hides in globals and closures, and noise that was not declared.
        """
        model = self.capabilities
        answers = self._probe(task, 0), self._probe(task, 0 if model.stochastic else 1)
        if answers[0] is None or answers[1] is None:
            return None
        first, second = map(_as_one_tensor, answers)
        if not torch.allclose(first, second, atol=1e-5, equal_nan=True):
            remedy = (
                "It must draw its noise from torch's own generator, as only that is seeded."
                if model.stochastic
                else "If it has dropout, call eval() on any module that from_torch cannot reach. "
                "If it samples, wrap it with wp.from_torch(module, stochastic=True)."
            )
            raise InputError(
                f"The module of {model.name!r} answered the same input in two ways. {remedy}"
            )
        form = [self._is_sequence, self._pixels.axes, self._pixels.black, self._pixels.white]
        carry = [self._recurrence.first] if self._recurrence else []
        return modules_digest(self._callables, [first, *form, *carry])


class LatentTorchModel(TorchModel):
    """A module that predicts latents, with the encoder that makes them."""

    def __init__(
        self,
        module: Any,
        capabilities: Capabilities,
        sequence: bool,
        pixels: PixelFormat,
        output: OutputKeys,
        encoder: Callable[..., Any],
        encoder_output: OutputKeys,
        recurrence: Recurrence | None = None,
    ) -> None:
        super().__init__(module, capabilities, sequence, pixels, output, recurrence)
        self._encoder, self._encoder_output = encoder, encoder_output
        self._callables.append(encoder)

    def _start(self, runtime: Runtime, seen: Observation, seed: int) -> Any:
        shown = seen.states if seen.states is not None else next(iter(seen.frames.values()))
        count, steps = shown.shape[:2]
        flat = map_batch(
            lambda x: x.flatten(0, 1) if torch.is_tensor(x) else np.repeat(x, steps).tolist(),
            self._inputs(runtime, seen),
        )
        # Not the rollout's seed, which would give both the same noise.
        runtime.seed(seed ^ 0xFFFFFFFF)
        flat = map_batch(self._pixels.to_module, flat)
        with model_code():
            latents = self._encoder_output.pick(self._encoder(flat)).next_state
        if not torch.is_tensor(latents) or latents.ndim < 2 or len(latents) != count * steps:
            returned = tuple(latents.shape) if torch.is_tensor(latents) else type(latents).__name__
            raise InputError(
                f"The encoder of {self.capabilities.name!r} must return latents of shape [B, ...], "
                f"but for B = {count * steps} it returned {returned}."
                + choosing_hint(latents, "encoder_output")
            )
        refuse_non_numbers(latents, f"The encoder of {self.capabilities.name!r}")
        return latents.to(runtime.dtype, copy=True).unflatten(0, (count, steps))

    @torch.no_grad()
    def encode(self, observation: Observation) -> Any:
        """Encode an observation as [N, T, L] latents."""
        latents = self._start(self._running(), observation, 0)
        return hand_over(latents.flatten(2).float())
