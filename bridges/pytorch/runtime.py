"""Where and how modules run: their device and precision, eval mode, and torch's generators."""

import contextlib
import functools
import inspect
import itertools
from collections.abc import Sequence
from typing import Any

from wamprobe_jax.bridges.pytorch.exchange import to_torch, torch
from wamprobe_jax.bridges.pytorch.signatures import layers


def _reached(target: Any) -> list[Any]:
    """A callable, with what it binds if it is a partial, or names if it is a function."""
    if isinstance(target, functools.partial):
        return [*_reached(target.func), *target.args, *target.keywords.values()]
    if inspect.isfunction(target):
        # A variable that it closes over may not have a value yet.
        with contextlib.suppress(ValueError):
            named = inspect.getclosurevars(target)
            return [*named.nonlocals.values(), *named.globals.values()]
    return [target]


def _roots(callables: Sequence[Any]) -> list[Any]:
    """The modules that these callables are, are methods of, or refer to."""
    reached = (part for target in callables for layer in layers(target) for part in _reached(layer))
    owners = (target.__self__ if inspect.ismethod(target) else target for target in reached)
    return [owner for owner in owners if isinstance(owner, torch.nn.Module)]


def submodules(callables: Sequence[Any]) -> list[Any]:
    """Every module within these modules, or behind these methods and functions, once."""
    return list({id(part): part for root in _roots(callables) for part in root.modules()}.values())


class Runtime:
    """Holds modules in eval mode, and torch's generators, until `close` hands them back.

    Not for each call: one that timed out would hand them back in the middle of the next.
    """

    def __init__(self, *callables: Any) -> None:
        self._roots, parts = _roots(callables), submodules(callables)
        held = (itertools.chain(p.parameters(False), p.buffers(False)) for p in parts)
        floats = (w for w in itertools.chain.from_iterable(held) if w.is_floating_point())
        like = next(floats, torch.empty(0, device="cpu"))
        self.device, self.dtype = like.device, like.dtype
        self._restore = restore = contextlib.ExitStack()
        # Not `fork_rng`, which would rewind the generators whenever it is garbage collected.
        self._generators = [torch.default_generator]
        if torch.cuda.is_initialized():
            # A module may span GPUs, and a plain function may use any.
            self._generators += torch.cuda.default_generators
        for generator in self._generators:
            restore.callback(generator.set_state, generator.get_state())
        # A frozen TorchScript module has no mode.
        for part in (part for part in parts if hasattr(part, "training")):
            restore.callback(setattr, part, "training", part.training)

    def enter_eval(self) -> None:
        for root in self._roots:
            # An exported module has no modes.
            with contextlib.suppress(NotImplementedError):
                root.eval()

    def close(self) -> None:
        self._restore.close()

    def seed(self, seed: int) -> None:
        """Seed torch's generators: on a CPU or CUDA, only those that `close` restores."""
        for generator in self._generators:
            generator.manual_seed(seed)
        if self.device.type not in ("cpu", "cuda"):
            torch.manual_seed(seed)

    def tensors(self, batch: Any) -> Any:
        """A copy on the modules' device, in their precision."""
        return to_torch(batch, device=self.device, dtype=self.dtype)

    def actions(self, batch: Any) -> Any:
        """As `tensors`, but discrete ones are int64, which embeddings and `one_hot` take."""
        moved = self.tensors(batch)
        return moved if moved.is_floating_point() else moved.long()

    def images(self, frames: Any, black: float = 0, white: float = 1) -> Any:
        """[..., 3, height, width] in [black, white], from [..., height, width, 3] uint8."""
        moved = to_torch(frames, device=self.device).movedim(-1, -3)
        # Half precision rounds once, at the end.
        wide = torch.promote_types(self.dtype, torch.float32)
        levels = moved.to(wide, memory_format=torch.contiguous_format)
        return levels.mul_(white - black).div_(255).add_(black).to(self.dtype)
