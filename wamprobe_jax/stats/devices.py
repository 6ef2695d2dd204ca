"""The devices that this process computes on, and how resamples are shared among them."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import jax
import numpy as np
from jax.sharding import Mesh, PartitionSpec

Function = TypeVar("Function", bound=Callable[..., Any])
AXIS = "wamprobe_devices"
_BYTES_PER_WORKING_ELEMENT = 1024


def chosen_device() -> Any:
    """What `jax.default_device` names in this thread, or None."""
    return cast(Any, jax.config).jax_default_device


def devices() -> tuple[Any, ...]:
    """All of this host's devices, or the chosen one."""
    chosen = chosen_device()
    if chosen is None:
        return tuple(jax.local_devices())
    return (jax.local_devices(backend=chosen)[0] if isinstance(chosen, str) else chosen,)


def mesh() -> Mesh:
    """The devices along one axis."""
    return Mesh(np.array(devices()), (AXIS,))


def device_memory() -> int | None:
    """Bytes that JAX may use on the smallest device. None on a CPU, which states no limit."""
    limits = [(device.memory_stats() or {}).get("bytes_limit", 0) for device in devices()]
    return min(limits) or None


def working_elements(on_cpu: int) -> int:
    """How many elements a loop takes at a time. A CPU wants its cache, and a GPU wants filling."""
    return max(on_cpu, (device_memory() or 0) // _BYTES_PER_WORKING_ELEMENT)


def _is_placed_by_caller(arguments: Any) -> bool:
    # Under a caller's `jit`, even a constant becomes a tracer.
    leaves = [*jax.tree.leaves(arguments), jax.device_put(np.float32(0))]
    arrays = (leaf for leaf in leaves if isinstance(leaf, jax.Array))
    is_placed = any(isinstance(array, jax.core.Tracer) or array.committed for array in arrays)
    return is_placed or not jax.sharding.get_abstract_mesh().empty


def over_devices(program: Function) -> Function:
    """Run a jitted program with its `shared_range` split among the devices.

    It stays where the caller has put it: inside a trace or a mesh, or on committed arrays.
    """

    @functools.wraps(program)
    def call(*args: Any, **kwargs: Any) -> Any:
        if len(devices()) == 1 or _is_placed_by_caller((args, kwargs)):
            return program(*args, **kwargs)
        with jax.set_mesh(mesh()):
            return program(*args, **kwargs)

    return cast(Function, call)


def shared_range(work: Callable[[Any, int], Any], count: int) -> Any:
    """`work(first, size)` gives one row for each number from `first` on. These are all `count`.

    Under `over_devices` each device takes an equal stretch. The last may run on past `count`.
    """
    active = jax.sharding.get_abstract_mesh()
    if AXIS not in active.auto_axes:
        return work(0, count)
    size, each = -(-count // active.size), PartitionSpec(AXIS)
    place = jax.lax.with_sharding_constraint
    firsts = place(size * jax.lax.iota(np.int32, active.size), each)
    stretches = place(jax.vmap(lambda first: work(first, size))(firsts), each)
    whole = place(stretches, PartitionSpec())
    return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:])[:count], whole)
