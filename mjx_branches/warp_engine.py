"""A scene on MuJoCo Warp, through MJX. On a GPU it adds in any order, so it does not repeat."""

import logging
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from wamprobe_jax.core.errors import InputError, require
from wamprobe_jax.core.suite import Array
from wamprobe_jax.mjx_branches.scene import Scene, State
from wamprobe_jax.mjx_branches.world import BATCH_AXIS, DeviceModel, MjxEngine, mjx
from wamprobe_jax.placement import devices
from wamprobe_jax.simulation.simulator import Rollout

log = logging.getLogger(__name__)

warp = require("warp", extra="warp")
_Overflow = require("mujoco.mjx.third_party.mujoco_warp", extra="warp").OverflowType
# A solver that stops at its iteration limit does so on every back end, and is no fault.
_FAULTS = int(_Overflow.ALL & ~(_Overflow.ITERATIONS | _Overflow.LS_ITERATIONS))
# A full buffer is the user's to enlarge, so Warp may name it. Instability is reported by us.
_PRINTED = _FAULTS & ~int(_Overflow.BADQACC)


def _geom_positions(model: mujoco.MjModel) -> np.ndarray:
    data = mujoco.MjData(model)
    mujoco.mj_kinematics(model, data)
    return data.geom_xpos.astype(np.float32)


class _WarpModel(DeviceModel):
    """A scene's model on Warp.

    Works under one `vmap` named `BATCH_AXIS`. Nested ones would mix up the variants.
    """

    impl = "warp"

    def __init__(self, scene: Scene) -> None:
        sizes = {"naconmax": scene.model.nconmax, "njmax": scene.model.njmax}
        super().__init__(scene, **{name: size for name, size in sizes.items() if size > 0})
        # Warp places fixed geoms only in `make_data`, which saw one variant.
        self._geom_positions = np.stack([_geom_positions(model) for model in scene.compiled.models])

    def model(self, variant: jax.Array) -> Any:
        return super().model(variant).tree_replace({"opt._impl.warn_overflow": _PRINTED})

    def data(self, model: Any, state: State) -> Any:
        """The data of one state, whose list of contacts grows with the batch, as all share it."""
        data, branches = super().data(model, state), jax.lax.axis_size(BATCH_AXIS)
        grown = {
            name: jnp.tile(array, (branches,) + (1,) * (array.ndim - 1))
            for name, array in vars(data._impl).items()
            if name.startswith("contact__")
        }
        size = branches * data._impl.naconmax
        return data.replace(
            geom_xpos=jnp.asarray(self._geom_positions)[state.variant],
            _impl=data._impl.replace(**grown, naconmax=size, naccdmax=size),
        )

    def step(self, model: Any, data: Any) -> Any:
        """Warp drops the contacts that do not fit and carries on. That counts as unstable."""
        after = mjx.step(model, data)
        return after.replace(qpos=jnp.where(after._impl.overflow & _FAULTS, jnp.nan, after.qpos))


class WarpEngine(MjxEngine):
    """Steps flat batches on Warp, one control step at a time, on one device."""

    def __init__(self, scene: Scene) -> None:
        # Warp prints its progress to stdout, where results go.
        warp.config.log_level = max(warp.config.log_level, warp.LOG_WARNING)
        device = devices()[0]
        if device.platform != "cpu" and not (device.platform == "gpu" and warp.is_cuda_available()):
            raise InputError(
                f"MuJoCo Warp needs an NVIDIA GPU with its driver, or a CPU, and cannot use this "
                f"{device.device_kind}. Use --backend mjx."
            )
        super().__init__(scene, _WarpModel)
        log.warning("MuJoCo Warp does not repeat exactly. Another run may give other numbers.")
        additions = {"backend": "warp", "warp": warp.__version__, "repeatable": False}
        self.recipe = {**self.recipe, **additions}

    def rollout(self, state: State, actions: Array) -> Rollout:
        contexts, branches, horizon, _ = actions.shape
        now = State(*(np.repeat(np.asarray(leaf), branches, axis=0) for leaf in state))
        steps = []
        for action in np.asarray(actions).reshape(contexts * branches, horizon, -1).swapaxes(0, 1):
            now, seen = jax.device_get(self.advance(now, action))
            steps.append((seen, self.world.scene.pose(now, np)))
        states, poses = (
            np.stack(arrays, 1).reshape(contexts, branches, horizon, -1)
            for arrays in zip(*steps, strict=True)
        )
        return Rollout(states, poses, ~np.isfinite(states).all((2, 3)))
