"""A user's PyTorch step module as a model. Arrays cross over DLPack, and stay on their device."""

import contextlib
import hashlib
from collections.abc import Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp

from wamprobe_jax.core.errors import InputError, require
from wamprobe_jax.core.hashing import digest
from wamprobe_jax.core.model import Capabilities, Model, Predictions, Request
from wamprobe_jax.core.task import Task
from wamprobe_jax.core.user_code import source_digest

torch = require("torch", extra="torch")
_PROBE_ROWS = 16


def to_torch(array: Any) -> Any:
    """A tensor on the array's device. It is a copy, because torch has no read-only tensors."""
    return torch.from_dlpack(jnp.asarray(array)).clone()


def to_jax(tensor: Any) -> jax.Array:
    """An array that shares the tensor's memory, which must not be written to afterwards."""
    tensor = tensor.detach().contiguous()
    if tensor.device.type != "cuda" or jax.default_backend() != "gpu":
        tensor = tensor.cpu()
    return jnp.from_dlpack(tensor)


def tensors_digest(tensors: Mapping[str, Any]) -> str:
    summary = hashlib.sha256()
    for name, tensor in tensors.items():
        summary.update(f"{name} {tuple(tensor.shape)} {tensor.dtype}".encode())
        summary.update(tensor.detach().cpu().contiguous().flatten().view(torch.uint8).numpy())
    return summary.hexdigest()


class TorchStepModel(Model):
    def __init__(self, module: Any, capabilities: Capabilities) -> None:
        self._module, self.capabilities = module, capabilities
        self._parts = list(module.modules()) if isinstance(module, torch.nn.Module) else []

    def _placed(self, tensor: Any) -> Any:
        """On the module's device and in its precision."""
        weights = [*self._module.parameters(), *self._module.buffers()] if self._parts else []
        like = next((weight for weight in weights if weight.is_floating_point()), tensor)
        return tensor.to(like.device, like.dtype)

    @contextlib.contextmanager
    def _evaluating(self, seed: int, device: Any) -> Iterator[None]:
        """Eval mode, no gradients and a set seed, with the caller's own restored afterwards."""
        modes = [part.training for part in self._parts]
        with torch.no_grad(), torch.random.fork_rng([device] if device.type == "cuda" else []):
            torch.manual_seed(seed)
            try:
                if self._parts:
                    self._module.eval()
                yield
            finally:
                for part, training in zip(self._parts, modes, strict=True):
                    part.training = training

    def _advance(self, state: Any, action: Any) -> Any:
        after = self._module(state.clone(), action.clone())
        shape = tuple(after.shape) if torch.is_tensor(after) else type(after).__name__
        if shape != tuple(state.shape):
            raise InputError(
                f"The module of {self.capabilities.name!r} must return the next states, of shape "
                f"[B, {state.shape[1]}], but for B = {len(state)} it returned {shape}."
            )
        return after

    def fingerprint(self, task: Task) -> str | None:
        """A hash of the weights, the plain attributes, the user's source and a probe's answers.

        None if the source is not in a file, as in a notebook.
        """
        owners = [type(part) for part in self._parts] or [self._module]
        source = source_digest(owners)
        if source is None:
            return None
        values = {
            f"{index}.{type(part).__name__}.{name}": value
            for index, part in enumerate(self._parts)
            for name, value in {**vars(part), **part._parameters, **part._buffers}.items()
            if name != "training"
        }
        tensors = {name: value for name, value in values.items() if torch.is_tensor(value)}
        settings = {name: v for name, v in values.items() if isinstance(v, int | float | str)}
        # The probe catches what hides in globals and closures.
        generator = torch.Generator().manual_seed(0)
        state, action = (
            self._placed(torch.rand(_PROBE_ROWS, size, generator=generator))
            for size in (task.layout.size, task.layout.action.size)
        )
        try:
            with self._evaluating(0, state.device):
                tensors["probe"] = self._advance(state, action)
        except InputError:
            raise
        except Exception:
            return None
        return digest([source, settings, tensors_digest(tensors)])

    def predict_future(self, request: Request) -> Predictions:
        assert request.observation.states is not None
        count, branches, horizon, _ = request.actions.shape
        start = self._placed(to_torch(request.observation.states))[:, -1]
        actions = self._placed(to_torch(request.actions)).flatten(0, 1)
        shape = (count, request.seeds.shape[1], branches, horizon, start.shape[1])
        future = torch.empty(shape, dtype=torch.float32, device=start.device)
        for sample, seed in enumerate(request.seeds[0]):
            state = start.repeat_interleave(branches, 0)
            with self._evaluating(int(seed), start.device):
                for step in range(horizon):
                    state = self._advance(state, actions[:, step]).to(start.dtype)
                    future[:, sample, :, step] = state.unflatten(0, (count, branches))
        return Predictions(request.context_ids, request.branch_ids, to_jax(future))


def from_torch(module: Any, *, name: str | None = None, **capabilities: Any) -> Model:
    """Wrap `module(state[B, D], action[B, A]) -> next state[B, D]`.

    It runs in eval mode without gradients, and may write into its inputs or reuse its output.
    Further keywords are fields of `Capabilities`, such as `stochastic=True` or `batch_limit`.
    """
    if not callable(module):
        raise InputError(f"from_torch needs a module, not {type(module).__name__}.")
    # Torch has one generator for a whole batch.
    seeding = "batch" if capabilities.get("stochastic") else "context"
    name = name or getattr(module, "__name__", type(module).__name__)
    return TorchStepModel(module, Capabilities(str(name), **{"seeding": seeding, **capabilities}))
