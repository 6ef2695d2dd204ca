"""TD-MPC2: latent dynamics, with reward and value heads that score candidate actions."""

import dataclasses
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from wamprobe_jax.bridges.pytorch.exchange import hand_over, torch
from wamprobe_jax.bridges.stable_worldmodel import base
from wamprobe_jax.bridges.stable_worldmodel.building import Settings
from wamprobe_jax.bridges.stable_worldmodel.checkpoint import Checkpoint
from wamprobe_jax.bridges.stable_worldmodel.upstream import upstream
from wamprobe_jax.core.action_space import ActionSpace, Numbers, declared, finite_numbers
from wamprobe_jax.core.converted_model import with_actions
from wamprobe_jax.core.errors import InputError, UnsupportedCapabilityError
from wamprobe_jax.core.hashing import plain
from wamprobe_jax.core.model import Capabilities, Model, Observation, Predictions, Request, Scores

# The bound at which upstream's training script refuses a dataset.
_ACTION_BOUND = 1.01


@dataclass(frozen=True)
class StateInput:
    """One of the checkpoint's vector inputs: `columns` of the state, or all of it, z-scored."""

    mean: Numbers
    std: Numbers
    columns: tuple[int, ...] | None = None


class TDMPC2(base.CheckpointModel):
    def __init__(
        self,
        checkpoint: Checkpoint,
        capabilities: Capabilities,
        device: str | None,
        states: Mapping[str, StateInput],
    ) -> None:
        super().__init__(checkpoint, capabilities, device)
        self._states = states

    def _build(self) -> Any:
        return upstream("wm.tdmpc2").TDMPC2(Settings(self.checkpoint.config))

    def _inputs(self, seen: Observation) -> dict[str, Any]:
        """[N, T, ...] by upstream's keys."""
        _, runtime = self._running()
        inputs = {}
        if seen.frames:
            (frames,) = seen.frames.values()
            inputs["pixels"] = base.imagenet_frames(runtime, frames)
        for key, wanted in self._states.items():
            states = runtime.tensors(seen.states)
            if wanted.columns and max(wanted.columns) >= states.shape[-1]:
                raise UnsupportedCapabilityError(
                    f"The input {key!r} of {self.capabilities.name!r} reads column "
                    f"{max(wanted.columns)}, and the task's state has {states.shape[-1]}."
                )
            chosen = states[..., list(wanted.columns)] if wanted.columns else states
            inputs[key] = (chosen - states.new_tensor(wanted.mean)) / states.new_tensor(wanted.std)
        return inputs

    def _latents(self, seen: Observation) -> Any:
        return self._running()[0].encode(self._inputs(seen))

    def _actions(self, request: Request) -> Any:
        actions = self._running()[1].tensors(request.actions)
        if (largest := float(actions.abs().max())) > _ACTION_BOUND:
            raise UnsupportedCapabilityError(
                f"TD-MPC2 takes actions in [-1, 1], and those of {request.task.name} reach "
                f"{largest:.3g}. Give `actions` the low and high that it was trained with."
            )
        return actions

    @torch.no_grad()
    def predict_future(self, request: Request) -> Predictions:
        # Upstream's `rollout` gives the policy's actions, and its `forward` also runs the reward.
        (module, _), actions = self._running(), self._actions(request)
        count, branches = actions.shape[:2]
        latent = self._latents(request.observation)[:, -1].repeat_interleave(branches, 0)
        latents = []
        for action in actions.flatten(0, 1).unbind(1):
            latents.append(latent := module.dynamics(torch.cat([latent, action], 1)))
        future = torch.stack(latents, 1).unflatten(0, (count, 1, branches))
        return Predictions(request.context_ids, request.branch_ids, hand_over(future))

    @torch.no_grad()
    def score_actions(self, request: Request) -> Scores:
        now = {key: value[:, -1] for key, value in self._inputs(request.observation).items()}
        costs = self._running()[0].get_cost(now, self._actions(request))
        return Scores(request.context_ids, request.branch_ids, hand_over(-costs[:, None]))


def _state_input(key: str, given: Any, size: int) -> StateInput:
    what = f"The option observations.{key}"
    wanted = declared(StateInput, given, what)
    mean, std = (
        finite_numbers(getattr(wanted, n), (size,), f"{what}.{n}") for n in ("mean", "std")
    )
    if (std <= 0).any():
        raise InputError(f"{what}.std must be above 0.")
    columns = None if wanted.columns is None else np.asarray(wanted.columns)
    if columns is not None and (
        columns.shape != (size,) or columns.dtype.kind not in "iu" or columns.min() < 0
    ):
        raise InputError(f"{what}.columns must be {size} column numbers, counted from 0.")
    return StateInput(mean.tolist(), std.tolist(), None if columns is None else columns.tolist())


def load(
    *,
    checkpoint_path: str | Path | None = None,
    hub_name: str | None = None,
    revision: str | None = None,
    actions: ActionSpace | Mapping[str, Any] | None = None,
    observations: Mapping[str, Any] | None = None,
    scores: bool = True,
    camera: str | None = None,
    device: str | None = None,
    batch_limit: int = 128,
) -> Model:
    """A TD-MPC2 checkpoint as a latent model. Its weights load when a run first needs them.

    Args:
        checkpoint_path: A `.pt` file beside a `config.json`, or their folder.
        hub_name: In its place, a Hugging Face repository, at `revision` if that is given.
        actions: The training data's action space. What reaches the model must lie in [-1, 1].
        observations: For each input but `pixels`, the `mean` and `std` that z-scored it, and
            its `columns` if it is not the whole state.
        scores: Rank actions by the model's own reward and value heads.
        camera: The benchmark's first by default.
    """
    space, given = base.action_space(actions), observations or {}
    checkpoint = Checkpoint.open(checkpoint_path, hub_name, revision)
    if isinstance(inner := checkpoint.config.get("cfg"), dict):
        checkpoint = dataclasses.replace(checkpoint, config=inner)
    action_size, model = checkpoint.size("action_dim"), checkpoint.config.get("wm")
    encoding = model.get("encoding") if isinstance(model, dict) else None
    if not encoding or not isinstance(encoding, dict):
        raise InputError(f"{checkpoint.config_file} must name the model's inputs in wm.encoding.")
    sizes = {key: checkpoint.size("extra_dims", key) for key in encoding if key != "pixels"}
    if not isinstance(given, Mapping) or given.keys() != sizes.keys():
        raise InputError(
            f"The checkpoint has the vector inputs {list(sizes)}, and does not record how they "
            "were normalised. Under the option `observations`, give exactly those a mean and a "
            "std each, or 0 and 1 if they were not."
        )
    states = {key: _state_input(key, given[key], size) for key, size in sizes.items()}
    whole = {sizes[key] for key, wanted in states.items() if wanted.columns is None}
    if len(whole) > 1:
        raise InputError(f"The inputs {sizes} cannot all be the whole state. Give their columns.")
    side = checkpoint.size("image_size") if "pixels" in encoding else None
    capabilities = Capabilities(
        "tdmpc2",
        future="latents",
        inputs=("state",) * bool(states) + ("pixels",) * bool(side),
        cameras=(camera,) if camera else (),
        resolution=(side, side) if side else None,
        history=1,
        scores_actions=scores,
        state_size=next(iter(whole), None),
        action_size=action_size,
        batch_limit=batch_limit,
        description="TD-MPC2, from stable-worldmodel",
        provenance=base.provenance(
            pixels="ImageNet statistics" if side else None, observations=plain(states)
        ),
    )
    return with_actions(TDMPC2(checkpoint, capabilities, device, states), space)
