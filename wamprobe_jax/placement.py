"""The devices that this process computes on, their memory, and where arrays live on them."""

import collections
import functools
import math
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, TypeVar, cast

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from wamprobe_jax.core.errors import InputError

Tree = TypeVar("Tree")
Function = TypeVar("Function", bound=Callable[..., Any])
AXIS = "wamprobe_devices"
_BYTES_PER_WORKING_ELEMENT = 1024
_LEAST_MEMORY = 2**20


def chosen_device() -> Any:
    """What `jax.default_device` names in this thread, or None."""
    return cast(Any, jax.config).jax_default_device


def devices() -> tuple[Any, ...]:
    """All of this host's devices, or the chosen one."""
    chosen = chosen_device()
    if chosen is None:
        return tuple(jax.local_devices())
    return (jax.local_devices(backend=chosen)[0] if isinstance(chosen, str) else chosen,)


def usable_cores() -> int:
    """The CPU cores that this process may run on, which a scheduler may have restricted."""
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def mesh() -> Mesh:
    """The devices along one axis."""
    return Mesh(np.array(devices()), (AXIS,))


def _bytes(text: str) -> int:
    try:
        size = float(text)
    except ValueError:
        size = math.nan
    if not _LEAST_MEMORY <= size < math.inf:
        raise InputError(
            f"WAMPROBE_DEVICE_MEMORY must be bytes, such as 8e9, and at least {_LEAST_MEMORY:,}, "
            f"not {text!r}."
        )
    return int(size)


def device_memory() -> int | None:
    """Bytes that JAX may use on the smallest device. None on a CPU, which states no limit.

    `WAMPROBE_DEVICE_MEMORY` overrides it, and so gives a CPU the sizes of an accelerator.
    """
    if given := os.environ.get("WAMPROBE_DEVICE_MEMORY"):
        return _bytes(given)
    limits = [(device.memory_stats() or {}).get("bytes_limit", 0) for device in devices()]
    return min(limits) or None


def working_elements(on_cpu: int) -> int:
    """How many elements a loop takes at a time. A CPU wants its cache, and a GPU wants filling."""
    return max(on_cpu, (device_memory() or 0) // _BYTES_PER_WORKING_ELEMENT)


def _is_placed_by_caller(arguments: object) -> bool:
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
    """The rows 0 to `count`, where `work(first, size)` gives `size` rows from `first` on.

    Under `over_devices` each device takes an equal share. The last may run on past `count`.
    """
    active = jax.sharding.get_abstract_mesh()
    if AXIS not in active.auto_axes:
        return work(0, count)
    size, each = math.ceil(count / active.size), PartitionSpec(AXIS)
    place = jax.lax.with_sharding_constraint
    firsts = place(size * jax.lax.iota(np.int32, active.size), each)
    shares = place(jax.vmap(lambda first: work(first, size))(firsts), each)
    whole = place(shares, PartitionSpec())
    return jax.tree.map(lambda leaf: leaf.reshape(-1, *leaf.shape[2:])[:count], whole)


def _keeps_arrays(device: Any) -> bool:
    if device.platform != "cpu" or os.environ.get("WAMPROBE_DEVICE_MEMORY"):
        return True
    return len(jax.local_devices(backend="cpu")) > 1


def stays_on_device() -> bool:
    """Whether arrays stay on the device between programs, and do not become NumPy views.

    They do on accelerators, and on a CPU that stands for one, with virtual devices or a budget.
    """
    return _keeps_arrays(devices()[0])


def sliceable(tree: Tree) -> Tree:
    """CPU arrays as NumPy views, and arrays that stay on their device as they are.

    The view is free, and slicing it compiles nothing, whereas every new slice of a JAX array
    compiles a program. Small runs would spend most of their time on those.
    """

    def view(leaf: object) -> object:
        if not isinstance(leaf, jax.Array) or isinstance(leaf, jax.core.Tracer):
            return leaf
        return leaf if _keeps_arrays(next(iter(leaf.devices()))) else np.asarray(leaf)

    return jax.tree.map(view, tree)


def array_module() -> Any:
    """NumPy on a CPU and `jax.numpy` elsewhere, for small steps between compiled programs."""
    return jax.numpy if stays_on_device() else np


def whole_shares(rows: int) -> int:
    """`rows`, rounded up so that every device gets as many."""
    return math.ceil(rows / len(devices())) * len(devices())


@functools.cache
def _splitter(sharding: NamedSharding) -> Callable[[list[Any]], list[Any]]:
    return jax.jit(lambda arrays: arrays, out_shardings=sharding)


def spread(tree: Tree) -> Tree:
    """Each array with its first axis split among the devices. If it is uneven, each has all."""
    if len(devices()) == 1:
        return tree
    over, (leaves, structure) = mesh(), jax.tree.flatten(tree)
    split, whole = NamedSharding(over, PartitionSpec(AXIS)), NamedSharding(over, PartitionSpec())
    places = [split if np.ndim(x) > 0 and len(x) % over.size == 0 else whole for x in leaves]
    # A program gives each device all of a constant, which `device_put` would split on the host.
    constants = [
        number
        for number, (leaf, place) in enumerate(zip(leaves, places, strict=True))
        if place is split and is_spread(leaf) and leaf.sharding == whole
    ]
    pieces = _splitter(split)([leaves[number] for number in constants]) if constants else []
    for number, piece in zip(constants, pieces, strict=True):
        leaves[number] = piece
    return jax.tree.unflatten(structure, jax.device_put(leaves, places))


def replicated(tree: Tree) -> Tree:
    """Each array whole on every device."""
    everywhere = NamedSharding(mesh(), PartitionSpec())
    return tree if len(devices()) == 1 else jax.device_put(tree, everywhere)


def is_spread(array: object) -> bool:
    """Whether an array lies on several devices."""
    return isinstance(array, jax.Array) and not is_traced(array) and len(array.devices()) > 1


def gathered(tree: Tree) -> Tree:
    """Spread arrays on the host, for code whose own arrays may be tied to any one device."""
    return jax.tree.map(lambda leaf: jax.device_get(leaf) if is_spread(leaf) else leaf, tree)


def fetched(tree: Tree) -> Tree:
    """Every array on the host, after one wait."""
    return jax.device_get(tree) if stays_on_device() else sliceable(tree)


def on_device(device: Any, function: Callable[..., Tree], *arguments: Any) -> Tree:
    """Call with a default device, which a new thread does not inherit."""
    with jax.default_device(device):
        return function(*arguments)


def device_by_device(function: Callable[[Any], Tree], items: Sequence[Any]) -> Iterator[Tree]:
    """`map`, with the devices taking items in turn and working at the same time."""
    places = devices()
    if len(places) == 1 or len(items) == 1:
        return map(function, items)
    return in_threads(function, items, places)


def in_threads(
    function: Callable[[Any], Tree], items: Iterable[Any], places: Sequence[Any]
) -> Iterator[Tree]:
    """`map`, with a thread for each default device in `places`, which take items in turn."""
    running: collections.deque[Future[Tree]] = collections.deque()
    with ThreadPoolExecutor(len(places)) as pool:
        for number, item in enumerate(items):
            if len(running) == len(places):
                yield running.popleft().result()
            running.append(pool.submit(on_device, places[number % len(places)], function, item))
        while running:
            yield running.popleft().result()


def is_traced(tree: object) -> bool:
    """Whether any array of the tree is a tracer."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(tree))


def scan(step: Callable[[Any, Any], tuple[Any, Any]], carry: Any, inputs: Any) -> tuple[Any, Any]:
    """`jax.lax.scan` inside a trace. Elsewhere it is a loop, whose steps may leave JAX.

    >>> scan(lambda total, x: (total + x, total), 0, np.arange(4))[1].tolist()
    [0, 0, 1, 3]
    """
    if is_traced((carry, inputs)):
        return jax.lax.scan(step, carry, inputs)
    outputs = []
    for row in range(len(jax.tree.leaves(inputs)[0])):
        carry, output = step(carry, jax.tree.map(lambda x, row=row: x[row], inputs))
        outputs.append(sliceable(output))
    return carry, jax.tree.map(lambda *rows: array_module().stack(rows), *outputs)
