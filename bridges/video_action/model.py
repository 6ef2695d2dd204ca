"""A policy that also predicts a video of its own action, as a Model."""

import hashlib
import weakref
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

import numpy as np

from wamprobe_jax.bridges.libero.tasks import ACTION, check_colours
from wamprobe_jax.bridges.video_action import conventions, upstream
from wamprobe_jax.bridges.video_action.conventions import Scaling
from wamprobe_jax.bridges.weights import stopping_the_run, usual_device
from wamprobe_jax.core.action_space import RECORD, ActionSpace
from wamprobe_jax.core.errors import InputError, require, unknown_name
from wamprobe_jax.core.hashing import digest, plain
from wamprobe_jax.core.model import (
    Capabilities,
    Model,
    Predictions,
    Proposal,
    Provenance,
    Request,
    check_sampling,
)
from wamprobe_jax.core.task import Task

# Raise this with any change to what the networks are given, or to how their outputs are read.
ADAPTER_VERSION = "1"
PROMPT = "A video recorded from a robot's point of view executing the following instruction: {task}"
MAX_STEPS = 1000
_DTYPES = ("bfloat16", "float16", "float32")
# The autoencoder shrinks each side 16 times and time 4 times, and a token covers 2 by 2 of that.
_TOKEN_PIXELS, _LATENT_FRAMES = 32, 4
# Entries of one run that differ only in their sampling steps share one copy of the weights.
_NETWORKS: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()


@dataclass(frozen=True)
class Recipe:
    """What a released configuration says, and what its training data's statistics say."""

    resolution: tuple[int, int]
    """Of one camera."""
    horizon: int
    actions_per_frame: int
    steps: int
    text_length: int
    proprio: Scaling
    action: ActionSpace
    clips_actions: bool
    prompt: str = PROMPT
    trained_on: tuple[str, ...] = ("libero",)

    def __post_init__(self) -> None:
        sizes = (*self.resolution, self.horizon, self.actions_per_frame, self.text_length)
        if len(self.resolution) != 2 or any(type(n) is not int or n < 1 for n in sizes):
            raise InputError(f"A recipe's sizes must be whole numbers from 1 up, not {sizes}.")
        height, width = self.resolution
        if height % _TOKEN_PIXELS or 2 * width % _TOKEN_PIXELS:
            raise InputError(
                f"Two cameras of {height} by {width} side by side must measure multiples of "
                f"{_TOKEN_PIXELS}."
            )
        if self.horizon % (_LATENT_FRAMES * self.actions_per_frame):
            raise InputError(
                f"{self.horizon} actions with a frame every {self.actions_per_frame} do not give "
                f"{_LATENT_FRAMES}n + 1 frames."
            )

    @property
    def frames(self) -> int:
        """The frames of one predicted video, with the start."""
        return self.horizon // self.actions_per_frame + 1


class Inputs(NamedTuple):
    """One context and one seed, as the network takes them. Upstream has no batches."""

    image: np.ndarray
    """[1, 3, height, 2 width] in [-1, 1]"""
    proprio: np.ndarray
    """[1, 8], normalised"""
    prompt: str
    seed: int
    steps: int


class VideoActionModel(Model):
    """The base of policies that predict a video. Subclasses load and call the network.

    Nothing is loaded before the first call. The action and the video come from one inference:
    `predict_action` keeps its video for the `predict_future` that follows with the same inputs.
    """

    name: ClassVar[str]
    commit: ClassVar[str]

    def __init__(
        self,
        recipe: Recipe,
        *,
        checkout: Path,
        files: Mapping[str, Path],
        video: bool,
        device: str | None,
        dtype: str | None,
        check_commit: bool,
        colours: str | None = None,
    ) -> None:
        check_colours(colours)
        if dtype not in (None, *_DTYPES):
            raise unknown_name("dtype", dtype, _DTYPES)
        commit = upstream.clean_commit(checkout)
        if check_commit and commit != self.commit:
            state = f"is at {commit[:7]}" if commit else "is edited, or is no git checkout"
            raise InputError(
                f"The {self.name} adapter is for commit {self.commit[:7]}, and {checkout} {state}. "
                "Check that commit out, or set check_commit: false."
            )
        self.recipe, self.checkout, self.files, self.video = recipe, checkout, dict(files), video
        self._device, self._dtype = device, dtype
        self._network: Any = None
        self._texts: dict[str, tuple[Any, Any]] = {}
        self._kept: tuple[str, np.ndarray] | None = None
        preprocessing = {
            "image": "agentview and wrist, each mirrored, side by side, in [-1, 1]",
            "prompt": recipe.prompt,
            RECORD: plain(recipe.action),
            "gripper": "open above 0.5",
            "inference": "infer_joint" if video else "infer_action",
            **({"libero_colours": colours} if colours else {}),
        }
        self.capabilities = Capabilities(
            self.name,
            future="pixels" if video else "none",
            inputs=("pixels", "proprioception", "language"),
            cameras=conventions.CAMERAS,
            resolution=recipe.resolution,
            history=1,
            takes_actions=False,
            proposes_actions=True,
            stochastic=True,
            max_horizon=recipe.horizon,
            control_rate=20.0,
            actions_per_frame=recipe.actions_per_frame if video else 1,
            action_space=ACTION.name,
            action_size=conventions.ACTION_SIZE,
            batch_limit=1,
            description="It ignores any action given, and proposes its own.",
            provenance=Provenance(None, ADAPTER_VERSION, commit, preprocessing),
            trained_on=recipe.trained_on,
        )

    def load(self) -> Any:
        """Upstream's network, with every weight from `files`."""
        raise NotImplementedError

    def embed(self, prompt: str) -> tuple[Any, Any]:
        """The prompt's [1, L, width] embedding and [1, L] mask."""
        raise NotImplementedError

    def infer(self, arguments: dict[str, Any]) -> tuple[np.ndarray, np.ndarray | None]:
        """Normalised [H, 7] actions, and with `video` [frames, height, 2 width, 3] uint8."""
        raise NotImplementedError

    @property
    def placement(self) -> tuple[str, Any]:
        """The device and torch's dtype: by default bfloat16 on a GPU, or float32 on the CPU."""
        torch = require("torch", extra="torch")
        device = self._device or usual_device()
        return device, getattr(torch, self._dtype or ("float32" if device == "cpu" else "bfloat16"))

    def _identity(self) -> str:
        files = {name: upstream.content_digests(path) for name, path in self.files.items()}
        return digest([self.name, files, *map(str, self.placement)])

    def fingerprint(self, task: Task) -> str | None:
        """A hash of every file that it loads. None if upstream's code is not a commit."""
        return self.capabilities.provenance.upstream_commit and self._identity()

    @property
    def network(self) -> Any:
        """Upstream's network, loaded once for all models with the same files and placement."""
        if self._network is None:
            key = digest([self._identity(), self.checkout])
            self._network = _NETWORKS.get(key)
            if self._network is None:
                self._network = _NETWORKS[key] = self._loaded()
        return self._network

    def _loaded(self) -> Any:
        from wamprobe_jax.bridges.pytorch import share_gpu

        if self.placement[0].startswith("cuda"):
            share_gpu()
        with stopping_the_run(f"Loading {self.name}"):
            return self.load().eval().requires_grad_(False)

    def inputs(self, request: Request) -> list[Inputs]:
        """The network's inputs for each context, and within it for each seed."""
        check_sampling(self.name, request.options, ["steps"])
        steps = request.options.get("steps", self.recipe.steps)
        if type(steps) is not int or not 1 <= steps <= MAX_STEPS:
            raise InputError(f"steps must be a whole number from 1 to {MAX_STEPS}, not {steps!r}.")
        seen = request.observation
        assert seen.states is not None
        assert seen.instructions is not None
        images = conventions.side_by_side(seen.frames)
        raw = conventions.proprioception(request.task.layout, seen.states[:, -1])
        proprio = conventions.normalised_proprio(raw, self.recipe.proprio)
        prompts = [self.recipe.prompt.replace("{task}", str(text)) for text in seen.instructions]
        return [
            Inputs(images[row, None], proprio[row, None], prompts[row], int(seed), steps)
            for (row, _), seed in np.ndenumerate(request.seeds)
        ]

    def arguments(self, inputs: Inputs) -> dict[str, Any]:
        """The keywords that both upstream projects' inference takes."""
        from wamprobe_jax.bridges.pytorch import to_torch

        if inputs.prompt not in self._texts:
            self._texts[inputs.prompt] = self.embed(inputs.prompt)
        (context, mask), (device, dtype) = self._texts[inputs.prompt], self.placement
        arguments = {
            "input_image": inputs.image,
            "proprio": inputs.proprio,
            "context": context,
            "context_mask": mask,
            "action_horizon": self.recipe.horizon,
            "num_inference_steps": inputs.steps,
            "seed": inputs.seed,
        }
        return to_torch(arguments, device=device, dtype=dtype)

    def _sample(self, inputs: list[Inputs]) -> np.ndarray:
        """[rows, H, 7] actions. The video is kept."""
        actions, videos = zip(*(self.infer(self.arguments(row)) for row in inputs), strict=True)
        if self.video:
            self._kept = _key(inputs), conventions.first_camera(np.stack(videos))
        recipe = self.recipe
        return conventions.libero_actions(
            np.stack(actions), recipe.action, clip=recipe.clips_actions
        )

    def predict_action(self, request: Request) -> Proposal:
        """The start of the chunk, which is always drawn at the length that it was trained on."""
        actions = self._sample(self.inputs(request))[:, : request.horizon]
        return Proposal(
            request.context_ids, actions.reshape(*request.seeds.shape, *actions.shape[1:])
        )

    def predict_future(self, request: Request) -> Predictions:
        """The video that goes with its own action, the same for every branch."""
        if not self.video:
            return super().predict_future(request)
        inputs = self.inputs(request)
        if self._kept is None or self._kept[0] != _key(inputs):
            self._sample(inputs)
        assert self._kept is not None
        video, self._kept = self._kept[1], None
        steps = (0, *self.capabilities.frame_steps(request.horizon))
        video = video[:, : len(steps)].reshape(*request.seeds.shape, 1, -1, *video.shape[2:])
        future = np.repeat(video, len(request.branch_ids), axis=2)
        return Predictions(request.context_ids, request.branch_ids, future, steps)

    def close(self) -> None:
        self._network, self._kept, self._texts = None, None, {}


def _key(inputs: list[Inputs]) -> str:
    """A hash of the inputs, to know them again."""
    hashed = hashlib.sha256()
    for image, proprio, *others in inputs:
        hashed.update(image.tobytes() + proprio.tobytes() + repr(others).encode())
    return hashed.hexdigest()
