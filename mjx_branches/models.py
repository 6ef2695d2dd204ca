"""Compiles an MJCF file, once for each variant of its objects, and finds the parts of it."""

import hashlib
import itertools
from collections.abc import Mapping
from typing import Any, NamedTuple

import mujoco
import numpy as np

from wamprobe_jax.core.errors import InputError, unknown_name
from wamprobe_jax.mjx_branches.description import Description
from wamprobe_jax.mjx_branches.terms import Scope, Terms
from wamprobe_jax.storage import file_kinds

INTEGRATION = mujoco.mjtState.mjSTATE_INTEGRATION
ALIGNED_WELD = (0, 0, 0, 0, 0, 0, 1, 0, 0, 0)
"""The anchors and the relative quaternion, in `eq_data`, of a weld with no offset."""
_COUNTS = {"joint": "njnt", "camera": "ncam", "keyframe": "nkey"}
_DRIVEN = {
    int(mujoco.mjtTrn.mjTRN_JOINT): "joint",
    int(mujoco.mjtTrn.mjTRN_JOINTINPARENT): "joint",
    int(mujoco.mjtTrn.mjTRN_TENDON): "tendon",
    int(mujoco.mjtTrn.mjTRN_SITE): "site",
    int(mujoco.mjtTrn.mjTRN_BODY): "body",
}


class Compiled(NamedTuple):
    """A scene's compiled model for each of its V variants."""

    models: tuple[mujoco.MjModel, ...]
    values: np.ndarray
    """[V, number of variant values]"""
    usual: int
    """How many of the V variants are in distribution. They come first."""
    digest: str
    """Of the compiled models, so that it covers included files, meshes and textures."""


def label(model: mujoco.MjModel, kind: str, index: int) -> str:
    """What a description calls this part of the scene: its name, or else its index."""
    return getattr(model, kind)(index).name or str(index)


def _alias(model: mujoco.MjModel, kind: str, index: int) -> str:
    """The name of what an actuator drives, or of a joint's body."""
    if kind == "actuator" and (driven := _DRIVEN.get(int(model.actuator_trntype[index]))):
        return getattr(model, driven)(model.actuator_trnid[index, 0]).name
    return model.body(model.jnt_bodyid[index]).name if kind == "joint" else ""


def find(model: mujoco.MjModel, kind: str, name: str) -> Any:
    """A body, site, joint, geom, actuator, camera or keyframe, by its name, index or `_alias`."""
    look_up, indices = getattr(model, kind), range(getattr(model, _COUNTS.get(kind, f"n{kind}")))
    names = [look_up(index).name for index in indices]
    aliases = [_alias(model, kind, index) for index in indices]
    for keys in (names, map(str, indices), aliases):
        matches = [index for index, key in enumerate(keys) if name and key == name]
        if len(matches) > 1:
            choices = ", ".join(label(model, kind, index) for index in matches)
            raise InputError(f"{name!r} has {len(matches)} {kind}s. Choose among {choices}.")
        if matches:
            return look_up(matches[0])
    known = {given or alias for given, alias in zip(names, aliases, strict=True)} - {""}
    error = unknown_name(f"MJCF {kind}", name, known)
    if not indices:
        raise InputError(f"{error} The scene has no {kind}.")
    if all(names):
        raise error
    raise InputError(f"{error} Give an unnamed {kind} by its index, from 0 to {indices[-1]}.")


def mocap_body(model: mujoco.MjModel, name: str, key: str) -> Any:
    """The mocap body that this `key` of the description names."""
    if (body := find(model, "body", name)).mocapid[0] < 0:
        raise InputError(f'options.{key}: give the body {name!r} mocap="true".')
    return body


def driving_welds(model: mujoco.MjModel, description: Description) -> np.ndarray:
    """The indices of the welds between two bodies, of which the action moves one."""
    driven = [mocap_body(model, name, "action.mocap").id for name in description.action.mocap]
    is_weld = model.eq_type == int(mujoco.mjtEq.mjEQ_WELD)
    is_weld &= model.eq_objtype == int(mujoco.mjtObj.mjOBJ_BODY)
    return np.flatnonzero(is_weld & np.isin([model.eq_obj1id, model.eq_obj2id], driven).any(0))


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
        by_index = {geom.id: geom for geom in spec.geoms}
        geoms = {name: by_index[find(as_written, "geom", name).id] for name in variants.geoms}
        for row in rows:
            values = {name: (value,) for name, value in zip(variants.values, row, strict=True)}
            for name, change in variants.geoms.items():
                changes = change.model_dump(exclude_none=True)
                _change_geom(geoms[name], name, changes, Scope(terms, values, (), np))
            models.append(spec.compile() if variants.geoms else as_written)
            if description.action.align_welds:
                models[-1].eq_data[driving_welds(as_written, description), :10] = ALIGNED_WELD
            saved = np.zeros(mujoco.mj_sizeModel(models[-1]), np.uint8)
            mujoco.mj_saveModel(models[-1], None, saved)
            digest.update(saved.data)
    except InputError:
        raise
    except (ValueError, mujoco.FatalError) as error:
        with file_kinds.expecting(path, "an MJCF scene", ()):
            cause = " ".join(str(error).split())
            raise InputError(f"MuJoCo cannot load {path}: {cause}") from None
    return Compiled(tuple(models), np.array(rows, np.float64), usual, digest.hexdigest())


def _change_geom(geom: mujoco.MjsGeom, name: str, changes: Mapping[str, Any], scope: Scope) -> None:
    for attribute, texts in changes.items():
        old = np.array(getattr(geom, attribute), np.float64)
        if len(texts) > old.size:
            raise InputError(
                f"options.variants.geoms.{name}.{attribute} takes at most {old.size} "
                f"formula(s), not {len(texts)}."
            )
        old.reshape(-1)[: len(texts)] = scope.stack(texts, np.float64)
        setattr(geom, attribute, old if old.ndim else float(old))
