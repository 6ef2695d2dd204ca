"""TD-MPC2: latent dynamics, with reward and value heads that score candidate actions."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np

from wamprobe_jax.bridges.pytorch.exchange import hand_over, torch
from wamprobe_jax.bridges.stable_worldmodel import base
from wamprobe_jax.bridges.stable_worldmodel.building import Settings
from wamprobe_jax.bridges.stable_worldmodel.checkpoint import Checkpoint
from wamprobe_jax.bridges.stable_worldmodel.environment_names import environment_named
from wamprobe_jax.bridges.stable_worldmodel.tdmpc2_config import (
    Training,
    control_rate,
    read_training,
    usual_columns,
)
from wamprobe_jax.bridges.stable_worldmodel.tdmpc2_inputs import StateInput, state_inputs
from wamprobe_jax.bridges.stable_worldmodel.upstream import upstream
from wamprobe_jax.core.action_space import ActionSpace
from wamprobe_jax.core.converted_model import with_actions
from wamprobe_jax.core.errors import InputError, UnsupportedCapabilityError
from wamprobe_jax.core.hashing import plain
from wamprobe_jax.core.model import Capabilities, Model, Observation, Predictions, Request, Scores
from wamprobe_jax.core.paths import expanded

# The bound at which upstream's training script refuses a dataset.
_ACTION_BOUND = 1.01


class TDMPC2(base.CheckpointModel):
    """A TD-MPC2 checkpoint as a model. See `load`."""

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
        """The model's normalised [N, T, ...] inputs, by upstream's keys."""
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
            if wanted.goal:
                chosen = torch.cat([chosen, states.new_tensor(wanted.goal).expand_as(chosen)], -1)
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
        # Upstream's `rollout` gives the policy's actions, and not the future of these.
        (module, _), actions = self._running(), self._actions(request)
        count, branches = actions.shape[:2]
        latent = self._latents(request.observation)[:, -1].repeat_interleave(branches, 0)
        latents, logits = [], []
        for action in actions.flatten(0, 1).unbind(1):
            latent, reward = module(latent, action)
            latents.append(latent)
            logits.append(reward)
        future = torch.stack(latents, 1).unflatten(0, (count, 1, branches))
        rewards = None
        if self.capabilities.gives_rewards:
            decoded = upstream("wm.tdmpc2").two_hot_inv(torch.stack(logits, 1), module.cfg)
            rewards = hand_over(decoded.reshape(future.shape[:4]))
        ids = request.context_ids, request.branch_ids
        return Predictions(*ids, hand_over(future), rewards=rewards)

    @torch.no_grad()
    def score_actions(self, request: Request) -> Scores:
        now = {key: value[:, -1] for key, value in self._inputs(request.observation).items()}
        costs = self._running()[0].get_cost(now, self._actions(request))
        return Scores(request.context_ids, request.branch_ids, hand_over(-costs[:, None]))


def _trained_on(given: Any, training: Training, dataset: Path | None) -> tuple[str, ...]:
    """The environment that is given, or else the one that a dataset or online run is named for."""
    names = [training.dataset_name, dataset.stem if dataset else ""]
    if training.is_online:
        names.append(training.checkpoint.config_file.resolve().parent.name)
    if given is None:
        given = environment_named(*names)
    return tuple(Capabilities("tdmpc2", trained_on=given).trained_on)


def load(
    *,
    checkpoint_path: str | Path | None = None,
    hub_name: str | None = None,
    revision: str | None = None,
    dataset_path: str | Path | None = None,
    trained_on: str | Sequence[str] | None = None,
    actions: ActionSpace | Mapping[str, Any] | None = None,
    observations: Mapping[str, Any] | None = None,
    scores: bool | Literal["rewards"] = True,
    camera: str | None = None,
    device: str | None = None,
    batch_limit: int = 128,
) -> Model:
    """A TD-MPC2 checkpoint as a latent model. Its weights load when a run first needs them.

    Args:
        checkpoint_path: A `.pt` file beside a `config.json` or `config.yaml`, or their folder.
        hub_name: In its place, a Hugging Face repository, at `revision` if that is given.
        dataset_path: The offline trainer's HDF5 file, for the inputs' statistics and goal.
        trained_on: Its environment, if the name of its dataset or of its folder does not tell.
        actions: The training data's action space, if that is not the task's. What reaches the
            model must lie in [-1, 1].
        observations: For each input but `pixels`, the `mean` and `std` that z-scored it, its
            `columns` if it is not the whole state, and any `goal` that is appended to it.
        scores: True ranks actions by upstream's cost, "rewards" by the reward head alone, and
            False by the evaluator's readouts.
        camera: The benchmark's first by default.
    """
    if scores not in (True, False, "rewards"):
        raise InputError(f"The option scores must be true, false or rewards, not {scores!r}.")
    training = read_training(Checkpoint.open(checkpoint_path, hub_name, revision))
    checkpoint, dataset = training.checkpoint, expanded(dataset_path) if dataset_path else None
    environments = _trained_on(trained_on, training, dataset)
    states = state_inputs(training, observations or {}, dataset, usual_columns(environments))
    widths = {key: np.size(vector.mean) - len(vector.goal or ()) for key, vector in states.items()}
    whole = {widths[key] for key, vector in states.items() if vector.columns is None}
    if len(whole) > 1:
        raise InputError(f"The inputs {widths} cannot all be the whole state. Give their columns.")
    side = checkpoint.size("image_size") if "pixels" in training.encoding else None
    capabilities = Capabilities(
        "tdmpc2",
        future="latents",
        inputs=tuple(name for name, is_read in (("state", states), ("pixels", side)) if is_read),
        cameras=(camera,) if camera else (),
        resolution=(side, side) if side else None,
        history=1,
        scores_actions=bool(scores) and scores != "rewards",
        gives_rewards=bool(scores),
        control_rate=control_rate(environments),
        state_size=next(iter(whole), None),
        action_size=checkpoint.size("action_dim"),
        batch_limit=batch_limit,
        description="TD-MPC2, from stable-worldmodel",
        provenance=base.provenance(
            pixels="ImageNet statistics" if side else None, observations=plain(states)
        ),
        trained_on=environments,
    )
    model = TDMPC2(checkpoint, capabilities, device, states)
    return model if actions is None else with_actions(model, actions)
