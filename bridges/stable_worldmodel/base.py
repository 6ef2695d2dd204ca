"""What both adapters share: weights that load when first needed, and upstream's image inputs."""

import abc
from typing import Any

from wamprobe_jax.bridges.pytorch.exchange import hand_over, share_gpu, torch
from wamprobe_jax.bridges.pytorch.runtime import Runtime
from wamprobe_jax.bridges.stable_worldmodel.checkpoint import Checkpoint
from wamprobe_jax.bridges.stable_worldmodel.upstream import VERSION
from wamprobe_jax.bridges.weights import IMAGENET_MEAN, IMAGENET_STD, stopping_the_run, usual_device
from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.hashing import digest, file_digest
from wamprobe_jax.core.model import Capabilities, Model, Observation, Provenance
from wamprobe_jax.core.task import Task

ADAPTER_VERSION = "1"
_ENCODED_AT_ONCE = 256


def provenance(**preprocessing: Any) -> Provenance:
    return Provenance(None, ADAPTER_VERSION, f"stable-worldmodel {VERSION}", preprocessing)


def imagenet_frames(runtime: Runtime, frames: Any) -> Any:
    """[..., 3, height, width] as upstream trains on them, from [..., height, width, 3] uint8."""
    mean, std = (
        torch.tensor(v, device=runtime.device)[:, None, None] for v in (IMAGENET_MEAN, IMAGENET_STD)
    )
    return runtime.images(frames).sub_(mean).div_(std)


def _device(name: str | None) -> Any:
    try:
        device = torch.device(name or usual_device())
    except RuntimeError:
        raise InputError(f"The device must be like cpu, cuda or cuda:1, not {name!r}.") from None
    if device.type == "cuda":
        if (device.index or 0) >= torch.cuda.device_count():
            raise InputError(f"Torch finds no device {name}. Leave the option `device` out.")
        share_gpu()
    return device


class CheckpointModel(Model):
    """A latent model whose weights load when they are first needed.

    Its manifest comes from the config alone, so a mismatch is found before any weights load.
    """

    def __init__(
        self, checkpoint: Checkpoint, capabilities: Capabilities, device: str | None
    ) -> None:
        self.checkpoint, self.capabilities, self._device = checkpoint, capabilities, _device(device)
        self._loaded: tuple[Any, Runtime] | None = None

    @abc.abstractmethod
    def _build(self) -> Any:
        """The upstream module, with random weights."""

    @abc.abstractmethod
    def _latents(self, seen: Observation) -> Any:
        """Encode an observation as [N, T, L] latents."""

    def _running(self) -> tuple[Any, Runtime]:
        """The loaded module, and its runtime."""
        if self._loaded is None:
            building = f"Building the model that {self.checkpoint.config_file} describes"
            with stopping_the_run(building), torch.random.fork_rng([]):
                module = self._build()
            self.checkpoint.load_into(module)
            self._loaded = module.to(self._device).eval(), Runtime(module)
        return self._loaded

    def close(self) -> None:
        if self._loaded is not None:
            self._loaded[1].close()
            self._loaded = None

    def fingerprint(self, task: Task) -> str:
        """A hash of both files. It loads them, so that a bad one stops a run before it starts."""
        self._running()
        return digest([self.checkpoint.config, file_digest(self.checkpoint.weights())])

    @torch.no_grad()
    def encode(self, observation: Observation) -> Any:
        """Encode an observation as [N, T, L] latents, a few hundred frames at a time."""
        states, frames = observation.states, observation.frames
        count, steps = (next(iter(frames.values())) if states is None else states).shape[:2]
        size, pieces = max(1, _ENCODED_AT_ONCE // steps) if frames else count, []
        for start in range(0, count, size):
            rows = slice(start, start + size)
            shown = {camera: array[rows] for camera, array in frames.items()}
            piece = Observation(None if states is None else states[rows], frames=shown)
            pieces.append(self._latents(piece))
        return hand_over(torch.cat(pieces))
