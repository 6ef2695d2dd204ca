"""LeWM: a ViT encodes each frame, and a transformer predicts the next latent from the actions."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from wamprobe_jax.bridges.pytorch.exchange import hand_over, torch
from wamprobe_jax.bridges.stable_worldmodel import base
from wamprobe_jax.bridges.stable_worldmodel.building import build
from wamprobe_jax.bridges.stable_worldmodel.checkpoint import Checkpoint
from wamprobe_jax.core.action_space import ActionSpace
from wamprobe_jax.core.converted_model import with_actions
from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.limits import check_range
from wamprobe_jax.core.model import Capabilities, Model, Observation, Predictions, Request


class LeWM(base.CheckpointModel):
    def _build(self) -> Any:
        return build(self.checkpoint.config)

    def _latents(self, seen: Observation) -> Any:
        (module, runtime), (frames,) = self._running(), seen.frames.values()
        return module.encode({"pixels": base.imagenet_frames(runtime, frames)})["emb"]

    @torch.no_grad()
    def predict_future(self, request: Request) -> Predictions:
        (module, runtime), seen = self._running(), request.observation
        stride, (frames,) = self.capabilities.actions_per_frame, seen.frames.values()
        pixels = base.imagenet_frames(runtime, frames[:, ::stride])
        actions = runtime.tensors(request.actions)[:, :, : request.horizon // stride * stride]
        branches, observed = actions.shape[1], pixels.shape[1]
        if observed > 1:
            past = runtime.tensors(seen.past_actions)[:, None].expand(-1, branches, -1, -1)
            actions = torch.cat([past, actions], 2)
        # Upstream writes into this dict, and would reuse the latents that it finds there.
        info = {"pixels": pixels[:, None].expand(-1, branches, -1, -1, -1, -1)}
        blocks = actions.unflatten(2, (-1, stride)).flatten(3)
        future = module.rollout(info, blocks)["predicted_emb"][:, None, :, observed:]
        return Predictions(request.context_ids, request.branch_ids, hand_over(future))


def load(
    *,
    checkpoint_path: str | Path | None = None,
    hub_name: str | None = None,
    revision: str | None = None,
    actions: ActionSpace | Mapping[str, Any] | None = None,
    frames: int = 1,
    camera: str | None = None,
    device: str | None = None,
    batch_limit: int = 16,
) -> Model:
    """A LeWM checkpoint as a latent model. Its weights load when a run first needs them.

    Args:
        checkpoint_path: A `.pt` file beside a `config.json`, or their folder.
        hub_name: In its place, a Hugging Face repository, at `revision` if that is given.
        actions: The training data's action space, with the `mean` and `std` that z-scored it.
            The frame skip is the action encoder's width over the number of axes.
        frames: Observed frames to start from, one frame skip apart.
        camera: The benchmark's first by default.
    """
    space = base.action_space(actions)
    if space.mean is None and space.low is None:
        raise InputError(
            "LeWM is trained on z-scored actions, and its checkpoint does not hold the statistics. "
            "Give `actions` the training data's mean and std, or 0 and 1 if it was not normalised."
        )
    checkpoint = Checkpoint.open(checkpoint_path, hub_name, revision)
    width, side = (
        checkpoint.size("action_encoder", "input_dim"),
        checkpoint.size("encoder", "image_size"),
    )
    check_range("frames", frames, 1, checkpoint.size("predictor", "num_frames"))
    stride, left_over = divmod(width, len(space.axes))
    if left_over:
        raise InputError(
            f"The checkpoint takes {width} action numbers for each frame, which is not a whole "
            f"number of actions with the axes {list(space.axes)}."
        )
    capabilities = Capabilities(
        "lewm",
        future="latents",
        inputs=("pixels",),
        cameras=(camera,) if camera else (),
        resolution=(side, side),
        history=(frames - 1) * stride + 1,
        actions_per_frame=stride,
        batch_limit=batch_limit,
        description="LeWM, from stable-worldmodel",
        provenance=base.provenance(pixels="ImageNet statistics"),
    )
    return with_actions(LeWM(checkpoint, capabilities, device), space)
