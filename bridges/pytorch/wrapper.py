"""A user's PyTorch step module as a model. Arrays cross over DLPack, and stay on their device."""

import contextlib
import hashlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from wamprobe_jax.bridges.pytorch.exchange import to_jax, to_torch
from wamprobe_jax.core.errors import InputError, require
from wamprobe_jax.core.hashing import digest
from wamprobe_jax.core.model import Capabilities, Model, Predictions, Request, declare
from wamprobe_jax.core.task import Task
from wamprobe_jax.core.user_code import source_digest

torch = require("torch", extra="torch")
_PROBE_ROWS = 16


def tensors_digest(tensors: Mapping[str, Any]) -> str:
    summary = hashlib.sha256()
    for name, tensor in tensors.items():
        summary.update(f"{name} {tuple(tensor.shape)} {tensor.dtype}".encode())
        summary.update(tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy())
    return summary.hexdigest()


def _settings(value: Any, depth: int = 0) -> Any:
    """The numbers, text and arrays in an attribute, as data to hash."""
    if torch.is_tensor(value):
        return tensors_digest({"": value})
    if isinstance(value, np.ndarray | np.generic):
        return hashlib.sha256(value.tobytes()).hexdigest()
    if isinstance(value, Mapping) and depth < 4:
        return [[str(key), _settings(item, depth + 1)] for key, item in value.items()]
    if isinstance(value, list | tuple) and depth < 4:
        return [_settings(item, depth + 1) for item in value]
    return repr(value) if isinstance(value, int | float | str | None) else type(value).__name__


class TorchStepModel(Model):
    def __init__(self, module: Any, capabilities: Capabilities) -> None:
        self._module, self.capabilities = module, capabilities
        self._parts = list(module.modules()) if isinstance(module, torch.nn.Module) else []
        self._restore: contextlib.ExitStack | None = None

    def _placed(self, tensor: Any) -> Any:
        """On the module's device and in its precision."""
        weights = [*self._module.parameters(), *self._module.buffers()] if self._parts else []
        like = next((weight for weight in weights if weight.is_floating_point()), tensor)
        return tensor.to(like.device, like.dtype)

    def _borrow(self, device: Any) -> None:
        """Take over the module's mode and torch's generator, until `close`.

        Not for each call: one that timed out would hand them back in the middle of the next.
        """
        if self._restore is None:
            self._restore = restore = contextlib.ExitStack()
            restore.enter_context(torch.random.fork_rng([device] if device.type == "cuda" else []))
            for part in self._parts:
                restore.callback(setattr, part, "training", part.training)
        # An exported module has no modes.
        with contextlib.suppress(NotImplementedError):
            if self._parts:
                self._module.eval()

    def close(self) -> None:
        if self._restore is not None:
            self._restore.close()
            self._restore = None

    def _advance(self, state: Any, action: Any) -> Any:
        with torch.no_grad():
            after = self._module(state.clone(), action.clone())
        shape = tuple(after.shape) if torch.is_tensor(after) else type(after).__name__
        if shape != tuple(state.shape):
            raise InputError(
                f"The module of {self.capabilities.name!r} must return the next states, of shape "
                f"[B, {state.shape[1]}], but for B = {len(state)} it returned {shape}."
            )
        return after.detach().to(state.dtype, copy=True)

    def _probe(self, task: Task) -> Any:
        """Its answers to fixed inputs, or None if it raises on them."""
        generator = torch.Generator().manual_seed(0)
        state = self._placed(torch.rand(_PROBE_ROWS, task.layout.size, generator=generator))
        action = self._placed(
            2 * torch.rand(_PROBE_ROWS, task.layout.action.size, generator=generator) - 1
        )
        self._borrow(state.device)
        answers = []
        for seed in range(2):
            torch.manual_seed(seed)
            try:
                answers.append(self._advance(state, action))
            except InputError:
                raise
            except Exception:
                return None
        if not (
            self.capabilities.stochastic or torch.allclose(*answers, atol=1e-5, equal_nan=True)
        ):
            raise InputError(
                f"The module of {self.capabilities.name!r} answered the same input in two ways. "
                "If it samples, wrap it with wp.from_torch(module, stochastic=True)."
            )
        return answers[0]

    def fingerprint(self, task: Task) -> str | None:
        """A hash of the weights, the plain attributes, the user's source and a probe's answers.

        The probe catches what hides in globals and closures. None if it fails, or if the source
        is not in a file, as in a notebook.
        """
        probe = self._probe(task)
        source = source_digest([type(part) for part in self._parts] or [self._module])
        if probe is None or source is None:
            return None
        inherited = vars(torch.nn.Module()).keys() - {"_parameters", "_buffers"}
        parts = [
            [
                type(part).__name__,
                {k: _settings(v) for k, v in vars(part).items() if k not in inherited},
            ]
            for part in self._parts
        ]
        return digest([source, parts, _settings(probe)])

    def predict_future(self, request: Request) -> Predictions:
        assert request.observation.states is not None
        count, branches, horizon, _ = request.actions.shape
        start = self._placed(to_torch(request.observation.states))[:, -1]
        actions = self._placed(to_torch(request.actions))
        shape = (count, request.seeds.shape[1], branches, horizon, start.shape[1])
        future = torch.empty(shape, dtype=torch.float32, device=start.device)
        self._borrow(start.device)
        # Torch has one generator, so branches share a sample's noise only if each starts it anew.
        width = 1 if self.capabilities.stochastic else branches
        for sample, seed in enumerate(request.seeds[0]):
            for first in range(0, branches, width):
                torch.manual_seed(int(seed))
                own, state = slice(first, first + width), start.repeat_interleave(width, 0)
                for step in range(horizon):
                    state = self._advance(state, actions[:, own, step].flatten(0, 1))
                    future[:, sample, own, step] = state.unflatten(0, (count, width))
        return Predictions(request.context_ids, request.branch_ids, to_jax(future))


def from_torch(module: Any, *, name: str | None = None, **capabilities: Any) -> Model:
    """Wrap `module(state[B, D], action[B, A]) -> next state[B, D]`.

    It runs in eval mode without gradients, and may write into its inputs or reuse its output.
    Further keywords are fields of `Capabilities`, such as `stochastic=True` or `batch_limit`.
    """
    if not callable(module):
        raise InputError(f"from_torch needs a module, not {type(module).__name__}.")
    seeding = "batch" if capabilities.get("stochastic") else "context"
    return TorchStepModel(module, declare(module, name, {"seeding": seeding, **capabilities}))
