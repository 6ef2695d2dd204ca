"""LeWM: a ViT encodes each frame, and a transformer predicts the next latent from the actions."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from wamprobe_jax.bridges.pytorch.exchange import hand_over, torch
from wamprobe_jax.bridges.stable_worldmodel import base, lewm_data
from wamprobe_jax.bridges.stable_worldmodel.building import build
from wamprobe_jax.bridges.stable_worldmodel.checkpoint import Checkpoint
from wamprobe_jax.bridges.stable_worldmodel.environment_names import environment_named
from wamprobe_jax.bridges.stable_worldmodel.lewm_config import Training, last_epoch, read_training
from wamprobe_jax.core.action_space import ActionSpace, declared_space
from wamprobe_jax.core.converted_model import with_actions
from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.limits import check_range
from wamprobe_jax.core.model import Capabilities, Model, Observation, Predictions, Request
from wamprobe_jax.core.paths import expanded


class LeWM(base.CheckpointModel):
    """A LeWM checkpoint as a model. See `load`."""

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


def _action_space(
    given: Any, dataset: Path | None, training: Training, known: lewm_data.Published | None
) -> tuple[ActionSpace, str]:
    """The training's actions, and where their statistics are from."""
    if not isinstance(given, Mapping | None):
        given = vars(declared_space(given, "The option actions"))
    keywords = {key: value for key, value in (given or {}).items() if value is not None}
    if keywords.keys() & {"mean", "std", "low", "high"}:
        source = "the option actions"
    elif known and not dataset:
        keywords, source = (
            keywords | {"mean": known.mean, "std": known.std},
            "the published dataset",
        )
    elif dataset or training.dataset:
        dataset = dataset or lewm_data.trainers_dataset(training.dataset or "")
        keywords, source = keywords | lewm_data.action_statistics(dataset), dataset.name
    else:
        raise InputError(lewm_data.GIVE_STATISTICS)
    return declared_space(keywords, "The option actions"), source


def _frame_skip(training: Training, space: ActionSpace) -> int:
    """The actions in one frame: the action encoder's width over the number of axes."""
    width = training.checkpoint.size("action_encoder", "input_dim")
    skip, left_over = divmod(width, len(space.axes))
    if left_over or training.frame_skip not in (None, skip):
        wanted = training.frame_skip or "a whole number of"
        raise InputError(
            f"The checkpoint takes {width} action numbers for each frame, which is not {wanted} "
            f"actions with the axes {list(space.axes)}."
        )
    return skip


def load(
    *,
    checkpoint_path: str | Path | None = None,
    hub_name: str | None = None,
    revision: str | None = None,
    dataset_path: str | Path | None = None,
    trained_on: str | Sequence[str] | None = None,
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
        dataset_path: The training data's HDF5 file, for its actions' statistics. By default
            that which a trainer's config names. Those of the published checkpoints are built in.
        trained_on: Its environment, if the name of its dataset or of its repository does not tell.
        actions: The training data's action space, or only the `mean` and `std` that z-scored it.
            The frame skip is the action encoder's width over the number of axes.
        frames: Observed frames to start from, one frame skip apart.
        camera: The benchmark's first by default.
    """
    path = None if checkpoint_path is None else last_epoch(checkpoint_path)
    training = read_training(Checkpoint.open(path, hub_name, revision))
    checkpoint, dataset = training.checkpoint, expanded(dataset_path) if dataset_path else None
    side = checkpoint.size("encoder", "image_size")
    check_range("frames", frames, 1, checkpoint.size("predictor", "num_frames"))
    known = lewm_data.published(hub_name, checkpoint.config_file)
    space, statistics = _action_space(actions, dataset, training, known)
    stride = _frame_skip(training, space)
    dataset_name = Path(training.dataset or dataset or "").stem
    home = known.environment if known else environment_named(dataset_name)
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
        provenance=base.provenance(pixels="ImageNet statistics", action_statistics=statistics),
        trained_on=trained_on or home or (),  # type: ignore[arg-type]
    )
    return with_actions(LeWM(checkpoint, capabilities, device), space)
