"""A scene on MJX, as a World of pure functions in float32."""

import contextlib
import dataclasses
import functools
import io
import logging
import math
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import jax.numpy as jnp
import mujoco
import numpy as np

from wamprobe_jax.core.errors import WamprobeError, require
from wamprobe_jax.core.hashing import digest
from wamprobe_jax.core.suite import Array, Resolution
from wamprobe_jax.mjx_branches.agreement import (
    UnfaithfulError,
    compare,
    ignored_by_mjx,
    no_contacts,
)
from wamprobe_jax.mjx_branches.models import INTEGRATION
from wamprobe_jax.mjx_branches.renderer import render
from wamprobe_jax.mjx_branches.scene import VERSION, Scene, State, uniforms
from wamprobe_jax.placement import device_memory, devices
from wamprobe_jax.simulation.generated import DEFAULT_BRANCHES
from wamprobe_jax.simulation.rollout import Running, rollout
from wamprobe_jax.simulation.simulator import Rollout

# MJX prints to stdout, where results go, that its optional Warp back end is absent.
with contextlib.redirect_stdout(io.StringIO()):
    mjx = require("mujoco.mjx", extra="mjx")

log = logging.getLogger(__name__)

BATCH_AXIS = "mjx_batch"
_CPU_BRANCHES = 128
# A small suite is padded to a whole batch, so a larger one would mostly simulate padding.
_MOST_BRANCHES = 32_768
_WORKING_COPIES = 4
"""A branch is allowed this many times the bytes of its `mjx.Data`. Meshes can need more."""
_UNSPLIT_WORK = 200_000
"""Past this many operations in a batch of factorisations, jaxlib 0.10 splits it among the CPU's
threads and waits. When every thread is waiting for such a batch, the program hangs."""
_CHECKED: dict[str, tuple[str, ...]] = {}
"""The caveats of each world that has been compared with C MuJoCo, by its identity."""


class DeviceModel:
    """A scene's MJX model, with the arrays that differ between its variants stacked."""

    impl = "jax"

    def __init__(self, scene: Scene, **capacities: int) -> None:
        # MJX's own default is the first device of the first host, which others cannot address.
        place = {"impl": self.impl, "device": devices()[0]}
        try:
            # These would be skipped without a word, and give other physics than C MuJoCo.
            ignored = ignored_by_mjx(scene) if self.impl == "jax" else []
            ignored += ["engine plugins"] if scene.model.nplugin else []
            if ignored:
                raise NotImplementedError(", ".join(ignored))
            models = [mjx.put_model(model, **place) for model in scene.compiled.models]
            self.blank = mjx.make_data(scene.model, **place, **capacities)
        except (NotImplementedError, ValueError) as error:
            raise UnfaithfulError(f"it lacks a feature: {str(error).rstrip('.')}") from None
        # What is not an array is shared, and the largest variant's bounding volumes hold the rest.
        largest = models[np.argmax([model.geom_rbound.sum() for model in scene.compiled.models])]
        if self.impl == "jax" and not self.blank._impl.ncon:
            # With no possible contact the cone changes nothing, but an elliptic one crashes MJX.
            largest = largest.tree_replace({"opt.cone": mjx.ConeType.PYRAMIDAL})
        self._shared, self._structure = jax.tree.flatten(largest)
        self._varied = {
            index: np.stack(leaves)
            for index, leaves in enumerate(zip(*map(jax.tree.leaves, models), strict=True))
            if not all(np.array_equal(leaf, leaves[0]) for leaf in leaves[1:])
        }

    def model(self, variant: jax.Array) -> Any:
        leaves = list(self._shared)
        for index, stacked in self._varied.items():
            leaves[index] = jnp.asarray(stacked)[variant]
        return jax.tree.unflatten(self._structure, leaves)

    def data(self, model: Any, state: State) -> Any:
        return mjx.set_state(model, self.blank, state.physics, INTEGRATION)

    def step(self, model: Any, data: Any) -> Any:
        return mjx.step(model, data)


@contextlib.contextmanager
def mjx_settings() -> Iterator[None]:
    """MJX relies on rank promotion, and a GPU's or TPU's default products are too coarse."""
    with jax.numpy_rank_promotion("allow"), jax.default_matmul_precision("highest"):
        yield


@dataclasses.dataclass(frozen=True)
class _Identified:
    """Worlds of equal scenes are equal, so they share compiled programs."""

    identity: str


class MjxWorld(_Identified):
    """A scene as a World.

    Map `step` with `jax.vmap`, or give the world to whatever takes a toy world.

    `reset` gives the scene as drawn, without the lead steps that `MujocoSimulator` adds.
    """

    version, noise_size, tracker = VERSION, 0, None

    def __init__(self, scene: Scene, physics: type[DeviceModel] = DeviceModel) -> None:
        super().__init__(digest(scene.recipe) + ("" if physics is DeviceModel else physics.impl))
        self.scene, self.task, self.phases = scene, scene.task, scene.phases
        self.history, self.cameras = scene.description.history, scene.description.cameras
        self._device = physics(scene)
        self.dtype = self._device.blank.qpos.dtype
        self.data_bytes = sum(leaf.nbytes for leaf in jax.tree.leaves(self._device.blank))

    def reset(self, key: jax.Array, split: str) -> State:
        return self.scene.reset(uniforms(key, self.scene.draw_count).astype(float), split, jnp)

    def step(self, state: State, action: jax.Array, noise: jax.Array | None = None) -> State:
        """One control step. Once it goes unstable, the state is NaN and stays so."""
        scene, model = self.scene, self._device.model(state.variant)
        controls = scene.controls(state, self.observe(state), action, jnp)
        physics = jnp.asarray(state.physics).at[scene.control_columns].set(controls)
        sound = scene.is_sound(physics)

        def substep(row: jax.Array, _: None) -> tuple[jax.Array, jax.Array]:
            after = self._device.step(model, self._device.data(model, state._replace(physics=row)))
            row = mjx.get_state(model, after, INTEGRATION).astype(row.dtype)
            return row, (abs(row) <= mujoco.mjMAXVAL).all()

        # NaN would keep the solver at its iteration limit, and the whole batch waiting.
        physics = jnp.where(sound, physics, scene.home.astype(physics.dtype))
        with mjx_settings():
            physics, bounded = jax.lax.scan(substep, physics, length=scene.substeps)
        sound &= bounded.all() & scene.is_sound(physics)
        return state._replace(physics=jnp.where(sound, physics, jnp.nan))

    def observe(self, state: State) -> jax.Array:
        with mjx_settings():
            model = self._device.model(state.variant)
            data = mjx.kinematics(model, self._device.data(model, state))
        return self.scene.observe(state, lambda name: getattr(data, name), jnp).astype(jnp.float32)

    def visible(self, state: State) -> jax.Array:
        return jnp.ones(self.task.layout.size, bool)

    def lead_in(self, state: State) -> jax.Array:
        return self.scene.lead_in(state, self.observe(state), jnp)

    def expert(self, state: State) -> jax.Array:
        return self.scene.expert(state, self.observe(state), jnp)

    def phase(self, state: State) -> jax.Array:
        return self.scene.phase(state, self.observe(state), jnp)

    def pose(self, state: State) -> jax.Array:
        return self.scene.pose(state, jnp).astype(jnp.float32)

    def render(self, pose: jax.Array, camera: str, size: Resolution) -> jax.Array:
        """Drawn on the host, in one call for a mapped batch."""
        frame = jax.ShapeDtypeStruct((*size, 3), np.uint8)
        draw = functools.partial(render, self.scene, camera=camera, size=size)
        return jax.pure_callback(draw, frame, pose, vmap_method="expand_dims")


@functools.partial(jax.jit, static_argnames="world")
def _observe(world: MjxWorld, state: State) -> jax.Array:
    return jax.vmap(world.observe, axis_name=BATCH_AXIS)(state)


def _in_blocks(function: Callable[..., Any], most: int, *rows: Any) -> Any:
    """A batched function, on at most `most` rows at a time."""
    count = len(jax.tree.leaves(rows)[0])
    if count <= most:
        return function(*rows)
    blocks = math.ceil(count / most)
    block_size = math.ceil(count / blocks)
    places = np.minimum(np.arange(blocks * block_size), count - 1).reshape(blocks, -1)
    results = jax.lax.map(lambda block: function(*block), jax.tree.map(lambda x: x[places], rows))
    return jax.tree.map(lambda x: x.reshape(-1, *x.shape[2:])[:count], results)


@functools.partial(jax.jit, static_argnames=("world", "most"))
def _advance(
    world: MjxWorld, most: int, state: State, actions: jax.Array, moving: jax.Array
) -> tuple[State, jax.Array]:
    after = _in_blocks(jax.vmap(world.step, axis_name=BATCH_AXIS), most, state, actions)
    state = state._replace(physics=jnp.where(moving[:, None], after.physics, state.physics))
    return state, _observe(world, state)


def _noiseless_rollout(world: MjxWorld, state: State, actions: Array) -> Rollout:
    no_noise: Any = np.zeros((len(actions), 2), np.uint32), np.zeros(len(actions), np.int32)
    return rollout(world, Running(state, *no_noise), actions)


@functools.partial(jax.jit, static_argnames=("world", "most"))
def _rollout_in_blocks(world: MjxWorld, most: int, state: State, actions: jax.Array) -> Rollout:
    copies = jax.tree.map(lambda x: jnp.repeat(x, actions.shape[1], axis=0), state)
    alone = actions.reshape(-1, 1, *actions.shape[2:])
    rolled = _in_blocks(functools.partial(_noiseless_rollout, world), most, copies, alone)
    return jax.tree.map(lambda x: x.reshape(*actions.shape[:2], *x.shape[2:]), rolled)


def _rollout(world: MjxWorld, most: int, state: State, actions: Array) -> Rollout:
    if len(actions) * actions.shape[1] <= most:
        return _noiseless_rollout(world, state, actions)
    return _rollout_in_blocks(world, most, state, actions)


def branches_that_fit(memory: int, data_bytes: int) -> int:
    """How many branches fill a quarter of `memory`. A power of two, so that like cards agree.

    >>> branches_that_fit(16 * 10**9, data_bytes=100_000)
    8192
    """
    count = max(1, memory // 4 // (_WORKING_COPIES * data_bytes))
    return min(_MOST_BRANCHES, 1 << count.bit_length() - 1)


class MjxEngine:
    """Steps batches on MJX. Their shape moves the last bits, so the recipe fixes their size."""

    def __init__(self, scene: Scene, physics: type[DeviceModel] = DeviceModel) -> None:
        self.world, platform = MjxWorld(scene, physics), devices()[0].platform
        self.dtype: Any = self.world.dtype
        self._physics = physics
        if platform == "cpu":
            self.branches_per_batch = _CPU_BRANCHES
            # MJX factorises a matrix with one row for each degree of freedom.
            self.most_at_once = max(1, _UNSPLIT_WORK // max(1, scene.model.nv) ** 3)
        else:
            memory = device_memory()
            fit = branches_that_fit(memory, self.world.data_bytes) if memory else _MOST_BRANCHES
            self.branches_per_batch = self.most_at_once = fit
        self.recipe: Mapping[str, Any] = {
            "backend": "mjx",
            "precision": self.dtype.name,
            "platform": platform,
            "branches_per_batch": self.branches_per_batch,
        }

    def check(self) -> tuple[str, ...]:
        """Compare it with C MuJoCo once, on the program that draws a default suite's starts."""
        if (identity := self.world.identity) not in _CHECKED:
            rows = max(1, self.branches_per_batch // DEFAULT_BRANCHES)
            if caveats := compare(self.world.scene, self, rows):
                # Some joint never leaves contact, so it takes a program of its own.
                with no_contacts(self.world.scene) as free:
                    caveats = compare(free, MjxEngine(free, self._physics), rows)
            _CHECKED[identity] = caveats
        return _CHECKED[identity]

    def observe(self, state: State) -> Array:
        return _observe(self.world, state)

    def advance(self, state: State, actions: Array, moving: Any = True) -> tuple[State, Array]:
        moving = np.broadcast_to(moving, len(actions))
        return self._within_memory(_advance, len(actions), state, actions, moving)

    def rollout(self, state: State, actions: Array) -> Rollout:
        return self._within_memory(_rollout, len(actions) * actions.shape[1], state, actions)

    def _within_memory(self, program: Callable[..., Any], branches: int, *arrays: Any) -> Any:
        """Run `program`, on half as many branches at a time whenever memory runs out."""
        while True:
            most = min(branches, self.most_at_once)
            try:
                return jax.block_until_ready(program(self.world, most, *arrays))
            except jax.errors.JaxRuntimeError as error:
                # The first is XLA's wording, and the second Warp's.
                if not re.search(r"RESOURCE_EXHAUSTED|Failed to allocate \d+ bytes", str(error)):
                    raise
                if most == 1:
                    raise WamprobeError(
                        f"The device has no memory for even one branch of {self.world.task.name}. "
                        "Free some, or use --backend c."
                    ) from error
            self.most_at_once = (most + 1) // 2
            log.warning("Out of memory. Simulating %d branches at a time.", self.most_at_once)
