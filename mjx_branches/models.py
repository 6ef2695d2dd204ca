"""Compiles an MJCF file, once for each variant of its objects, and finds things in it by name."""

import hashlib
import itertools
from collections.abc import Mapping
from typing import Any, NamedTuple

import mujoco
import numpy as np

from wamprobe_jax.core.errors import InputError, unknown_name
from wamprobe_jax.mjx_branches.description import Description
from wamprobe_jax.mjx_branches.terms import Scope, Terms

INTEGRATION = mujoco.mjtState.mjSTATE_INTEGRATION
_COUNTS = {"joint": "njnt", "camera": "ncam", "keyframe": "nkey"}


class Compiled(NamedTuple):
    models: tuple[mujoco.MjModel, ...]
    values: np.ndarray
    """[V, number of variant values]"""
    usual: int
    """How many of the V variants are in distribution. They come first."""
    digest: str
    """Of the compiled models, so that it covers included files, meshes and textures."""


def find(model: mujoco.MjModel, kind: str, name: str) -> Any:
    """The body, site, joint, geom, actuator, camera or keyframe of this name."""
    look_up = getattr(model, kind)
    names = [look_up(index).name for index in range(getattr(model, _COUNTS.get(kind, f"n{kind}")))]
    if not name or name not in names:
        error = unknown_name(f"MJCF {kind}", name, filter(None, names))
        raise error if any(names) else InputError(f"{error} The scene has no named {kind}.")
    return look_up(name)


def state_columns(model: mujoco.MjModel, component: str) -> np.ndarray:
    """Where a component, such as "qpos", lies in an mjSTATE_INTEGRATION row."""
    bit = int(getattr(mujoco.mjtState, f"mjSTATE_{component.upper()}"))
    first = mujoco.mj_stateSize(model, int(INTEGRATION) & (bit - 1))
    return first + np.arange(mujoco.mj_stateSize(model, bit))


def compile_variants(description: Description, terms: Terms) -> Compiled:
    """One model for each combination of the variant values."""
    path, variants = description.scene_path, description.variants
    if not path.is_file():
        raise InputError(f"options.scene_path: there is no MJCF file at {path}.")
    rows = list(itertools.product(*variants.values.values()))
    usual = len(rows)
    if variants.ood_object:
        rows += itertools.product(*(variants.values | variants.ood_object).values())
    models, digest = [], hashlib.sha256()
    try:
        spec = mujoco.MjSpec.from_file(str(path))
        # Which bodies are asleep is not part of a saved state, so a restore would not be exact.
        spec.option.enableflags &= ~int(mujoco.mjtEnableBit.mjENBL_SLEEP)
        as_written = spec.compile()
        for name in variants.geoms:
            find(as_written, "geom", name)
        for row in rows:
            values = {name: (value,) for name, value in zip(variants.values, row, strict=True)}
            for name, change in variants.geoms.items():
                changes = change.model_dump(exclude_none=True)
                _change_geom(spec.geom(name), changes, Scope(terms, values, (), np))
            models.append(spec.compile() if variants.geoms else as_written)
            saved = np.zeros(mujoco.mj_sizeModel(models[-1]), np.uint8)
            mujoco.mj_saveModel(models[-1], None, saved)
            digest.update(saved.data)
    except InputError:
        raise
    except (ValueError, mujoco.FatalError) as error:
        raise InputError(f"MuJoCo cannot load {path}: {' '.join(str(error).split())}") from None
    return Compiled(tuple(models), np.array(rows, np.float64), usual, digest.hexdigest())


def _change_geom(geom: mujoco.MjsGeom, changes: Mapping[str, Any], scope: Scope) -> None:
    for attribute, texts in changes.items():
        old = np.array(getattr(geom, attribute), np.float64)
        if len(texts) > old.size:
            raise InputError(
                f"options.variants.geoms.{geom.name}.{attribute} takes at most {old.size} "
                f"formula(s), not {len(texts)}."
            )
        old.reshape(-1)[: len(texts)] = scope.stack(texts, np.float64)
        setattr(geom, attribute, old if old.ndim else float(old))
