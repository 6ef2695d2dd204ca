"""Where and how modules run: their device and precision, eval mode, and torch's generators."""

import contextlib
import itertools
from collections.abc import Sequence
from typing import Any

from wamprobe_jax.bridges.pytorch.exchange import to_torch, torch


def _roots(callables: Sequence[Any]) -> list[Any]:
    owners = (getattr(own, "__self__", own) for own in callables)
    return [owner for owner in owners if isinstance(owner, torch.nn.Module)]


def submodules(callables: Sequence[Any]) -> list[Any]:
    """Every module within these modules, or behind these bound methods, once."""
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
        for part in parts:
            restore.callback(setattr, part, "training", part.training)

    def enter_eval(self) -> None:
        for root in self._roots:
            # An exported module has no modes.
            with contextlib.suppress(NotImplementedError):
                root.eval()

    def close(self) -> None:
        self._restore.close()

    def seed(self, seed: int) -> None:
        """On a CPU or CUDA, only the generators that `close` restores."""
        for generator in self._generators:
            generator.manual_seed(seed)
        if self.device.type not in ("cpu", "cuda"):
            torch.manual_seed(seed)

    def tensors(self, batch: Any) -> Any:
        """A copy on the modules' device, in their precision."""
        return to_torch(batch, device=self.device, dtype=self.dtype)

    def images(self, frames: Any) -> Any:
        """[..., 3, height, width] in [0, 1], from [..., height, width, 3] uint8."""
        moved = to_torch(frames, device=self.device).movedim(-1, -3)
        return moved.to(self.dtype, memory_format=torch.contiguous_format).div_(255)
