"""Reads the file that `LiberoSimulator.export` writes."""

import zipfile
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import mujoco
import numpy as np

from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.suite import Array
from wamprobe_jax.mjx_branches.models import find
from wamprobe_jax.storage import file_kinds

__all__ = ["load"]

FORMAT_VERSION = 1
MAX_FILE_BYTES = 50_000_000
SUBSTEPS = 25
EFFECTOR_SITE = "gripper0_grip_site"
# The arm's joints and actuators come first, and then the two fingers'.
ARM = 7


class State(NamedTuple):
    """The physics, and what the controllers remember."""

    qpos: Array
    qvel: Array
    qacc_warmstart: Array
    goal_rotation: Array
    rest_joints: Array
    finger_command: Array


class Trajectory(NamedTuple):
    """After each of H actions of K branches. An unstable branch is NaN from then on."""

    effector: Array
    """[K, H, 3]"""
    bodies: Array
    """[K, H, bodies, 3], in the order of `model.body`."""
    qpos: Array
    """[K, H, nq]"""


@dataclass(frozen=True)
class ExportedScene:
    """A LIBERO scene's MJCF, its compiled model, and the state at which it was exported."""

    xml: str
    model: mujoco.MjModel
    state: State


def load(path: str | Path) -> ExportedScene:
    """Read an exported scene from its `.npz` file."""
    with file_kinds.expecting(Path(path), "an exported LIBERO scene", [file_kinds.NPZ]):
        return _load(path)


def _load(path: str | Path) -> ExportedScene:
    try:
        with np.load(path, allow_pickle=False) as file:
            if sum(member.file_size for member in file.zip.infolist()) > MAX_FILE_BYTES:
                raise ValueError(f"it unpacks to more than {MAX_FILE_BYTES:,} bytes")
            if file["version"] != FORMAT_VERSION:
                raise ValueError(f"its format is version {file['version']}, not {FORMAT_VERSION}")
            xml, state = str(file["xml"]), State(*(file[name] for name in State._fields))
        model = mujoco.MjModel.from_xml_string(xml)
        find(model, "site", EFFECTOR_SITE)
        shapes = [(model.nq,), (model.nv,), (model.nv,), (3, 3), (ARM,), (2,)]
        if model.nu != ARM + 2 or [array.shape for array in state] != shapes:
            raise ValueError("its state does not fit a scene with one Panda arm")
    except (
        OSError,
        EOFError,
        KeyError,
        TypeError,
        ValueError,
        zipfile.BadZipFile,
        zlib.error,
    ) as e:
        raise InputError(
            f"{path} is not an exported LIBERO scene: {e}. Write it with LiberoSimulator.export."
        ) from None
    return ExportedScene(xml, model, state)


def check_actions(actions: Array) -> None:
    if actions.ndim != 3 or actions.shape[-1] != 7:
        raise InputError(f"Actions must be [K, H, 7], not {actions.shape}.")
