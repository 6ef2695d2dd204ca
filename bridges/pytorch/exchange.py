"""Nested batches between torch and JAX over DLPack, or between torch and NumPy without JAX.

Torch has no read-only tensors, so each function copies once, unless told to borrow. On a CPU
torch makes that copy, because `from_dlpack(copy=True)` has been seen to share memory still.
"""

import dataclasses
import functools
import importlib.util
import os
import sys
import types
import warnings
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from wamprobe_jax import private_jax
from wamprobe_jax.core.errors import InputError, require
from wamprobe_jax.core.limits import MAX_NESTING

torch = require("torch", extra="torch")
PREALLOCATE = "XLA_PYTHON_CLIENT_PREALLOCATE"
_MEMORY_SETTINGS = (
    PREALLOCATE,
    "XLA_PYTHON_CLIENT_ALLOCATOR",
    "XLA_PYTHON_CLIENT_MEM_FRACTION",
    "XLA_CLIENT_MEM_FRACTION",
)


def map_batch(convert: Callable[[Any], Any], tree: Any, depth: int = 0) -> Any:
    """The batch with each leaf converted. JAX's tree map needs JAX, and skips plain dataclasses."""
    if depth > MAX_NESTING:
        raise InputError(f"A batch may be nested {MAX_NESTING} deep, and may not hold itself.")
    inner = functools.partial(map_batch, convert, depth=depth + 1)
    if isinstance(tree, Mapping):
        return {key: inner(value) for key, value in tree.items()}
    if isinstance(tree, tuple) and hasattr(tree, "_make"):
        return tree._make(map(inner, tree))
    if isinstance(tree, list | tuple):
        return (list if isinstance(tree, list) else tuple)(map(inner, tree))
    if dataclasses.is_dataclass(tree) and not isinstance(tree, type):
        names = (field.name for field in dataclasses.fields(tree) if field.init)
        return dataclasses.replace(tree, **{name: inner(getattr(tree, name)) for name in names})
    return convert(tree)


def _view_of_numpy(array: np.ndarray) -> Any:
    if array.dtype.name == "bfloat16":
        return _view_of_numpy(array.view(np.int16)).view(torch.bfloat16)
    has_odd_strides = any(stride < 0 or stride % array.itemsize for stride in array.strides)
    if has_odd_strides or not array.dtype.isnative:
        array = array.astype(array.dtype.newbyteorder("="), order="C")
    if not array.flags.writeable:
        # Torch warns of read-only memory, which is what the copy or the borrower answers for.
        interface = {**array.__array_interface__, "data": (array.ctypes.data, False)}
        array = np.asarray(types.SimpleNamespace(owner=array, __array_interface__=interface))
    return torch.from_numpy(array)


def _view(leaf: Any) -> Any:
    """A tensor over the leaf's own memory where that can be, or None if it holds no numbers."""
    if torch.is_tensor(leaf):
        return leaf.detach()
    if isinstance(leaf, np.ndarray | np.generic):
        return None if leaf.dtype.kind in "OSUTMm" else _view_of_numpy(np.asarray(leaf))
    jax = sys.modules.get("jax")
    if jax is None or not isinstance(leaf, jax.Array):
        return None
    if isinstance(leaf, jax.core.Tracer):
        raise InputError("Torch cannot run inside jit or vmap. Call it outside, on real arrays.")
    if len(leaf.devices()) > 1:
        leaf = jax.device_put(leaf, min(leaf.devices(), key=lambda device: device.id))
    platform = next(iter(leaf.devices())).platform
    if platform == "cpu" or (platform == "gpu" and torch.cuda.is_available()):
        # Torch names its current stream, which JAX makes wait until the array is computed.
        return torch.from_dlpack(leaf)
    return _view_of_numpy(np.asarray(leaf))


def to_torch(tree: Any, *, device: Any = None, dtype: Any = None, borrow: bool = False) -> Any:
    """The batch with its JAX and NumPy arrays as tensors. Text and other leaves pass through.

    Args:
        tree: An array, or mappings, lists, tuples and dataclasses of arrays.
        device: Where the tensors go. By default each stays where it is.
        dtype: The precision of floating tensors. Integers and booleans keep their type.
        borrow: Share memory where the device, type and strides allow. Nothing may then write into
            the tensors, and on a GPU they must be kept until torch's work on them has finished.

    >>> to_torch({"state": np.arange(2), "words": "push"})
    {'state': tensor([0, 1]), 'words': 'push'}
    """
    being_read = []

    def convert(leaf: Any) -> Any:
        view = _view(leaf)
        if view is None:
            return leaf
        kind = dtype if dtype is not None and view.is_floating_point() else view.dtype
        place = view.device if device is None else device
        layout = torch.preserve_format if borrow else torch.contiguous_format
        tensor = view.to(place, kind, copy=not borrow, memory_format=layout)
        if view.is_cuda and tensor is not view and not torch.is_tensor(leaf):
            being_read.append(view)
        return tensor

    converted = map_batch(convert, tree)
    # The copies are only queued, and JAX reuses a buffer as soon as its last view is dropped.
    for place in {view.device for view in being_read}:
        torch.cuda.current_stream(place).synchronize()
    return converted


def _exportable(tensor: Any, device: Any, dtype: Any, borrow: bool) -> Any:
    """Dense rows with no gradient and no lazy sign, which is all that DLPack can describe."""
    if tensor.layout != torch.strided or tensor.is_nested or tensor.is_quantized or tensor.is_meta:
        raise InputError(
            "Only dense tensors can leave torch, not sparse, nested, quantised or meta ones."
        )
    tensor = tensor.detach()
    is_plain = tensor.is_contiguous() and not (tensor.is_conj() or tensor.is_neg())
    if borrow and is_plain and (tensor.device, tensor.dtype) == (device, dtype):
        return tensor
    return torch.empty(tensor.shape, dtype=dtype, device=device).copy_(tensor)


def _in_32_bits(tensor: Any) -> Any:
    """The type that JAX keeps without x64. It would wrap a large integer around in silence."""
    narrow = {torch.int64: torch.int32, torch.uint64: torch.uint32}.get(tensor.dtype)
    if narrow is None:
        floats = {torch.float64: torch.float32, torch.complex128: torch.complex64}
        return floats.get(tensor.dtype, tensor.dtype)
    if tensor.numel():
        # Torch has no minimum of uint64, and read as signed its largest values are negative.
        low, high = map(int, torch.aminmax(tensor.view(torch.int64)))
        if low < torch.iinfo(narrow).min or high > torch.iinfo(narrow).max:
            raise InputError(
                f"A {tensor.dtype} tensor holds values that do not fit in 32 bits, and JAX would "
                "change them. Set JAX_ENABLE_X64=1, or use to_numpy."
            )
    return narrow


def to_numpy(tree: Any, *, borrow: bool = False) -> Any:
    """The batch with its tensors as NumPy arrays. bfloat16 becomes float32, which is exact.

    >>> to_numpy([torch.tensor([2**40])])
    [array([1099511627776])]
    """

    def convert(leaf: Any) -> Any:
        if not torch.is_tensor(leaf):
            return leaf
        dtype = torch.float32 if leaf.dtype == torch.bfloat16 else leaf.dtype
        return _exportable(leaf, torch.device("cpu"), dtype, borrow).numpy()

    return map_batch(convert, tree)


@functools.cache
def _jax() -> Any:
    return importlib.import_module("jax") if importlib.util.find_spec("jax") else None


def _on_the_same_gpu(tensor: Any, dtype: Any, borrow: bool) -> Any:
    # Torch exports only from its current device. JAX then names a stream, which torch makes wait
    # for its current one.
    with torch.cuda.device(tensor.device):
        lent = _exportable(tensor, tensor.device, dtype, borrow=True)
        view = _jax().numpy.from_dlpack(lent)
    if borrow and lent.data_ptr() == tensor.data_ptr():
        return view
    # Torch's allocator knows nothing of JAX's streams, and would reuse a dropped tensor's memory
    # under a queued kernel. So JAX must own the copy, and have finished it.
    return _jax().numpy.array(view, copy=True).block_until_ready()


def to_jax(tree: Any, *, borrow: bool = False) -> Any:
    """The batch with its tensors as JAX arrays, or as NumPy arrays where JAX is not installed.

    A CUDA tensor stays on its GPU if JAX runs there too. Without JAX's x64 mode, float64 rounds to
    float32, and 64-bit integers are exact in 32 bits or an error.

    Args:
        tree: A tensor, or mappings, lists, tuples and dataclasses of tensors.
        borrow: Share the memory of contiguous tensors. Nothing may write into them afterwards,
            and on a GPU they must be kept until JAX's work on them has finished.

    >>> to_jax({"state": torch.ones(2, requires_grad=True)})
    {'state': Array([1., 1.], dtype=float32)}
    """
    jax = _jax()
    if jax is None:
        return to_numpy(tree, borrow=borrow)

    def convert(leaf: Any) -> Any:
        if not torch.is_tensor(leaf):
            return leaf
        if leaf.is_cuda:
            share_gpu()
        dtype = leaf.dtype if jax.config.jax_enable_x64 else _in_32_bits(leaf)
        if leaf.is_cuda and jax.default_backend() == "gpu":
            return _on_the_same_gpu(leaf, dtype, borrow)
        # Pinned memory exports as CUDA's, which a JAX without CUDA refuses.
        lends = borrow and not leaf.is_pinned()
        return jax.numpy.from_dlpack(_exportable(leaf, torch.device("cpu"), dtype, lends))

    return map_batch(convert, tree)


def hand_over(tensor: Any) -> Any:
    """`to_jax` for a tensor that the caller is about to drop, which needs no copy on a CPU."""
    return to_jax(tensor, borrow=not tensor.is_cuda)


def share_gpu() -> None:
    """Stop JAX from reserving three quarters of the GPU, or warn if it is too late for that.

    Call it before putting a module on a GPU. Any memory setting of the user's own is left alone.
    """
    if any(os.environ.get(name) for name in _MEMORY_SETTINGS):
        return
    if not private_jax.has_started():
        os.environ[PREALLOCATE] = "false"
    elif _jax().default_backend() == "gpu":
        warnings.warn(
            "JAX has already started, and reserves 75% of the GPU's memory, so torch may run out. "
            f"Set {PREALLOCATE}=false before JAX is first used.",
            RuntimeWarning,
            stacklevel=2,
        )
