"""Which features of a dataset are its state, its action and its cameras."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from wamprobe_jax.bridges.lerobot import names
from wamprobe_jax.bridges.lerobot.reader import Feature
from wamprobe_jax.core.errors import InputError, unknown_name

ROLES = ("state", "actions", "cameras")
Features = Mapping[str, Feature]


@dataclass(frozen=True)
class Roles:
    """Features by their keys. Those of the state, and those of the action, are joined in order."""

    state: tuple[str, ...]
    actions: tuple[str, ...]
    cameras: tuple[tuple[str, str], ...]
    """Our name for each, and its key."""


def _camera_name(key: str) -> str:
    return key.removeprefix(names.CAMERA_PREFIX).removeprefix("observation.")


def standard_roles(features: Features) -> Roles:
    """The roles that LeRobot's own names give."""
    cameras = {_camera_name(key): key for key, feature in features.items() if feature.resolution}
    return Roles(
        tuple(key for key in (names.STATE, names.ENVIRONMENT_STATE) if key in features),
        (names.ACTION,) if names.ACTION in features else (),
        tuple(cameras.items()),
    )


def _listed(role: str, given: Any) -> list[str]:
    """One key, keys separated by commas, a list of keys, or None."""
    if given is None:
        return []
    keys = given.split(",") if isinstance(given, str) else given
    if not isinstance(keys, list | tuple) or not all(isinstance(key, str) for key in keys):
        raise InputError(f"columns: {role} must name features of the dataset, not {given!r:.80}.")
    keys = [key.strip() for key in keys if key.strip()]
    if len(set(keys)) < len(keys):
        raise InputError(f"columns: {role} names a feature twice.")
    return keys


def _numeric(features: Features, role: str, given: Any) -> tuple[str, ...]:
    keys = _listed(role, given)
    for key in keys:
        if key not in features:
            known = [key for key, feature in features.items() if feature.is_numeric]
            raise unknown_name(f"feature for {role}", key, known)
        if not features[key].is_numeric:
            raise InputError(f"{role} needs numbers, and {key!r} is of type {features[key].dtype}.")
    return tuple(keys)


def _cameras(features: Features, given: Any) -> tuple[tuple[str, str], ...]:
    """Our name and the key of each camera that the user chose.

    `given` lists them, or maps new names to them. Either may use a key or our name for it.
    """
    is_renamed = isinstance(given, Mapping)
    known, chosen = dict(standard_roles(features).cameras), {}
    texts = _listed("cameras", list(given.values()) if is_renamed else given)
    if is_renamed and len(texts) < len(given):
        raise InputError("columns: each name under cameras needs a feature.")
    for position, text in enumerate(texts):
        key = text if text in features else known.get(text)
        if key is None:
            raise unknown_name("camera", text, known)
        if not features[key].resolution:
            raise InputError(f"{key!r} is not a colour camera. Depth and grey images are not read.")
        name = str(list(given)[position]) if is_renamed else _camera_name(key)
        # A camera's name becomes a folder's when a dataset is built.
        if is_renamed and not re.fullmatch(r"[\w.-]+", name):
            raise InputError(f"A camera's name takes letters, digits and _ . -, unlike {name!r}.")
        if name in chosen:
            raise InputError(f"columns: two cameras would be named {name!r}.")
        chosen[name] = key
    return tuple(chosen.items())


def chosen_roles(features: Features, columns: Mapping[str, Any]) -> Roles:
    """What `columns` names. A role that it leaves out goes by LeRobot's names, or by openpi's."""
    for role in columns:
        if role not in ROLES:
            raise unknown_name("key of columns", role, ROLES)
    standard = standard_roles(features)

    def spare(key: str) -> tuple[str, ...]:
        return (key,) if key in features and features[key].is_numeric else ()

    state = standard.state if names.STATE in features else (*spare("state"), *standard.state)
    actions = standard.actions or spare("actions")
    return Roles(
        _numeric(features, "state", columns["state"]) if "state" in columns else state,
        _numeric(features, "actions", columns["actions"]) if "actions" in columns else actions,
        _cameras(features, columns["cameras"]) if "cameras" in columns else standard.cameras,
    )


def unfound(
    features: Features, roles: Roles, columns: Mapping[str, Any], used: Mapping[str, str]
) -> Iterator[tuple[str, str]]:
    """Each role that was neither found nor turned off, while other features could be it.

    With it comes a sentence that lists them. `used` holds the keys of rewards and the like.
    """
    taken = {*roles.state, *roles.actions, *used.values(), *names.COUNTERS}
    spare = [key for key, feature in features.items() if feature.is_numeric and key not in taken]
    listing = ", ".join(spare[:20]) + (", ..." if len(spare) > 20 else "")
    for role, word in (("state", "state"), ("actions", "action")):
        if spare and not getattr(roles, role) and role not in columns:
            remedy = f"Name its features with --columns {role}=KEY,KEY, from: {listing}."
            yield role, f"No {word} was found. {remedy}"
