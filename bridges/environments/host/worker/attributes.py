"""Saves all that some objects hold, and puts it back in place, so that no reference breaks."""

import collections
import contextlib
import copy
import ctypes
import enum
import functools
import random
import sys
import types
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from gymnasium import spaces

Undo = Callable[[], Any]
_CONSTANT = (int, float, str, bytes, type(None), type, enum.Enum, np.generic, types.ModuleType)
# Objects from these hold nothing of an episode, and some are large.
_LEFT_ALONE = (
    *("mujoco", "glfw", "OpenGL", "pygame", "logging", "threading", "multiprocessing"),
    *("subprocess", "socket", "weakref", "pathlib"),
    *("gymnasium.envs.registration", "gymnasium.envs.mujoco.mujoco_rendering"),
    *("dm_control._render", "dm_control.mujoco.index", "dm_control.mjcf.element"),
)
# These keep their state in C, where putting back an old reference can reach freed memory.
_ENGINES = ("Box2D", "pymunk", "pybullet", "pybullet_utils", "ale_py", "sapien")
# Meshes and textures. A larger array of a model is taken to be constant, unless it is terrain.
_MOST_MODEL_BYTES, _MODEL_ALIGNMENT = 2**16, 64
_OPTIONS = ("timestep", "density", "viscosity", "impratio", "disableflags", "disableactuator")


def _is_from(kind: type, modules: Iterable[str]) -> bool:
    return f"{kind.__module__}.".startswith(tuple(f"{name}." for name in modules))


@functools.lru_cache(maxsize=16)
def _model_memory(model: Any) -> list[np.ndarray]:
    """A MuJoCo model's hundreds of arrays as a few runs of bytes, as they share one buffer."""
    arrays = ((name, getattr(model, name)) for name in dir(model) if not name.startswith("_"))
    spans = sorted(
        (array.ctypes.data, array.ctypes.data + array.nbytes)
        for name, array in arrays
        if isinstance(array, np.ndarray) and array.size and not array.flags.owndata
        if array.nbytes <= _MOST_MODEL_BYTES or name == "hfield_data"
    )
    runs = [list(spans[0])]
    for start, stop in spans[1:]:
        if start - runs[-1][1] < _MODEL_ALIGNMENT:
            runs[-1][1] = max(runs[-1][1], stop)
        else:
            runs.append([start, stop])
    return [np.asarray((ctypes.c_uint8 * (b - a)).from_address(a)) for a, b in runs]


@functools.lru_cache(maxsize=16)
def _spare_copies(data: Any) -> list[Any]:
    """Unused copies of an MjData. A new one takes a hundred times as long as filling an old one."""
    return []


def _save_data(data: Any) -> Undo:
    copy_data, spare = sys.modules["mujoco"].mj_copyData, _spare_copies(data)
    saved = spare.pop() if spare else copy.copy(data)
    copy_data(saved, data.model, data)
    undo = functools.partial(copy_data, data, data.model, saved)
    weakref.finalize(undo, spare.append, saved)
    return undo


def _refill(container: Any, items: Any) -> None:
    container.clear()
    (container.update if isinstance(container, (dict, set)) else container.extend)(items)


@functools.cache
def _slots(kind: type) -> list[Any]:
    members = (
        member
        for base in kind.__mro__
        if "__slots__" in vars(base)
        for member in vars(base).values()
    )
    return [member for member in members if isinstance(member, types.MemberDescriptorType)]


def _visit(value: Any, undo: list[Undo]) -> Iterator[Any]:
    """Add what restores `value` itself to `undo`, and yield what it holds."""
    mujoco, later = sys.modules.get("mujoco"), functools.partial
    if isinstance(value, dict):
        undo.append(later(_refill, value, dict(value)))
        yield from value.values()
    elif isinstance(value, (list, set, collections.deque, bytearray)):
        undo.append(later(_refill, value, list(value)))
        yield from value
    elif isinstance(value, (tuple, frozenset)):
        yield from value
    elif isinstance(value, np.ndarray):
        if value.flags.writeable:
            undo.append(later(np.copyto, value, np.array(value)))
        yield from value.flat if value.dtype == object else ()
    elif isinstance(value, np.random.Generator):
        undo.append(later(setattr, value.bit_generator, "state", value.bit_generator.state))
    elif isinstance(value, np.random.RandomState):
        undo.append(later(value.set_state, value.get_state(legacy=False)))
    elif type(value) is random.Random:
        undo.append(later(value.setstate, value.getstate()))
    elif isinstance(value, spaces.Space):
        yield from (value._np_random, getattr(value, "spaces", None))
    elif isinstance(value, types.MethodType):
        yield value.__self__
    elif isinstance(value, types.FunctionType):
        for cell in value.__closure__ or ():
            with contextlib.suppress(ValueError):  # It is empty.
                undo.append(later(setattr, cell, "cell_contents", cell.cell_contents))
                yield cell.cell_contents
    elif mujoco and isinstance(value, mujoco.MjData):
        undo.append(_save_data(value))
    elif mujoco and isinstance(value, mujoco.MjModel):  # Resets move goals and change masses.
        options = value.opt
        undo.extend(later(setattr, options, name, getattr(options, name)) for name in _OPTIONS)
        yield from (options.gravity, options.wind, options.magnetic, *_model_memory(value))
    elif _is_from(type(value), _ENGINES):
        raise TypeError(f"the state of a {type(value).__name__} is out of Python's reach")
    elif not _is_from(type(value), _LEFT_ALONE):
        yield getattr(value, "__dict__", None)
        for slot in _slots(value.__class__):
            with contextlib.suppress(AttributeError):  # It is unset.
                undo.append(later(slot.__set__, value, slot.__get__(value)))
                yield slot.__get__(value)


def save_attributes(roots: Iterable[Any], *, without: Any = None) -> Undo:
    """A function that restores everything reached from `roots`, except through `without`.

    >>> held = {"counts": [1], "position": np.zeros(1)}
    >>> restore = save_attributes([held])
    >>> held["counts"].append(2); held["position"] += 1; held["new"] = True
    >>> restore(); held
    {'counts': [1], 'position': array([0.])}
    """
    undo: list[Undo] = []
    pending, seen = list(roots), {id(without): without}
    while pending:
        value = pending.pop()
        if not isinstance(value, _CONSTANT) and id(value) not in seen:
            seen[id(value)] = value
            pending.extend(_visit(value, undo))

    def restore() -> None:
        for step in undo:
            step()

    return restore
