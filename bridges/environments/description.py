"""An outside environment's Task, from its spaces, a sample of its steps and the user's words."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from wamprobe_jax.core.action_space import UNSTATED, numbered_axes
from wamprobe_jax.core.errors import InputError, unknown_name
from wamprobe_jax.core.layout import ActionSpec, Field, Layout

SPREAD_UNIT = "training SD"
Fields = Sequence[Field | Mapping[str, Any]] | Mapping[str, str | Mapping[str, Any]]
"""Fields that cover the observation in order, or by name a role or the keywords of a Field."""
_ROLES = ("effector", "gripper", "joint", "object", "background", "setting", "other")


def action_spec(
    name: str,
    *,
    low: Sequence[float] = (),
    high: Sequence[float] = (),
    choices: Sequence[int] = (),
    no_op: Any = None,
) -> ActionSpec:
    """A box, or a discrete action. `no_op` is a number or a formula, for all axes or for each.

    No environment says what its actions mean, so none holds still unless the user names it.
    """
    if len(choices):
        low, high = [0] * len(choices), [count - 1 for count in choices]
    if not np.isfinite([low, high]).all():
        raise InputError(
            f"The actions of {name} have no finite bounds to draw branches from. Give its action "
            "space some, with a wrapper."
        )
    if no_op is not None:
        texts = np.ravel(np.asarray(no_op, object)).tolist()
        no_op = tuple(map(str, texts * len(low) if len(texts) == 1 else texts))
    return ActionSpec(
        name,
        numbered_axes(len(low)),
        tuple(map(float, low)),
        tuple(map(float, high)),
        no_op=no_op,
        choices=tuple(map(int, choices)),
        **UNSTATED,
    )


def field_name(key: object) -> str:
    """An observation's key as a name that formulas can use.

    >>> field_name("walker/joints_pos"), field_name(0)
    ('walker_joints_pos', '_0')
    """
    return re.sub(r"\W|^(?=\d)", "_", str(key), flags=re.ASCII)


def _field(keywords: Mapping[str, Any]) -> Field:
    known = [field.name for field in dataclasses.fields(Field)]
    for key in keywords.keys() - known:
        raise unknown_name("key of a field", key, known)
    if "name" not in keywords:
        raise InputError(f"The field {dict(keywords)} needs a name.")
    given: Any = {key: tuple(v) if isinstance(v, list) else v for key, v in keywords.items()}
    return Field(**{"kind": "scalar"} | given)


def _named_fields(parts: Mapping[str, int], fields: Fields | None) -> list[Field]:
    """The observation's fields: as the user lists them, or one for each of its parts."""
    if fields is not None and not isinstance(fields, Mapping):
        return [entry if isinstance(entry, Field) else _field(entry) for entry in fields]
    sizes = {field_name(key): size for key, size in parts.items()}
    settings: dict[str, Any] = {
        field_name(name): {"role": entry} if isinstance(entry, str) else entry
        for name, entry in (fields or {}).items()
    }
    names_parts = all(
        entry.get("size", sizes.get(name)) == sizes.get(name, 0) for name, entry in settings.items()
    )
    if not names_parts and all("size" in entry for entry in settings.values()):
        sizes = {name: entry["size"] for name, entry in settings.items()}
    for name in settings.keys() - sizes.keys():
        hint = " To split a vector, give each field a size, in order."
        raise InputError(f"{unknown_name('part of the observation', name, sizes)}{hint}")
    return [_field({"name": name, "size": sizes[name], **settings.get(name, {})}) for name in sizes]


def _refuse_misplaced(parts: Mapping[str, int], fields: Sequence[Field]) -> None:
    """Raise if a field does not start where the part of that name does.

    A library may sort a dictionary's keys, so fields in the user's order could swap them.
    """
    starts = dict(zip(map(field_name, parts), np.cumsum([0, *parts.values()]), strict=False))
    for field, start in zip(
        fields, np.cumsum([0, *(other.size for other in fields)]), strict=False
    ):
        if len(parts) > 1 and starts.get(field.name, start) != start:
            raise InputError(
                f"The field {field.name} is not where that part of the observation is. Give the "
                f"fields in this order: {dict(parts)}."
            )


def _spreads(observations: np.ndarray) -> list[float]:
    """Each column's standard deviation, to three digits. A constant column keeps its own unit."""
    spreads = observations.std(0, dtype=np.float64)
    is_constant = spreads <= 1e-6 * np.abs(observations).max(0, initial=0)
    return [float(f"{spread:.3g}") for spread in np.where(is_constant, 1, spreads)]


def environment_layout(
    parts: Mapping[str, int],
    action: ActionSpec,
    observations: np.ndarray,
    *,
    fields: Fields | None = None,
    unit: str | None = None,
) -> Layout:
    """The layout of an observation whose named `parts` have these sizes, in this order.

    Distances are between raw numbers in `unit`. Without one, each column counts in its spread
    over the [M, D] training `observations`, so that radians are not added to speeds.
    """
    named = _named_fields(parts, fields)
    covered, size = sum(field.size for field in named), sum(parts.values())
    if covered != size:
        raise InputError(f"The fields cover {covered} numbers, and the observation has {size}.")
    _refuse_misplaced(parts, named)
    for field in (field for field in named if field.role not in _ROLES):
        raise unknown_name(f"role of the field {field.name}", field.role, _ROLES)
    if unit is not None:
        in_unit = [dataclasses.replace(f, unit=unit) if f.scale is None else f for f in named]
        return Layout(tuple(in_unit), action, unit)
    if not np.isfinite(observations).all():
        raise InputError(f"The observations of {action.name} hold NaN or infinity.")
    spreads, scaled = iter(_spreads(observations)), []
    for field in named:
        spread = tuple(next(spreads) for _ in range(field.size))
        if field.kind == "quaternion":  # Its distance is one angle, and not four columns.
            field = dataclasses.replace(field, scale=field.weight)
        elif field.scale is None and not field.spread:
            field = dataclasses.replace(field, spread=spread, unit="native")
        scaled.append(field)
    return Layout(tuple(scaled), action, SPREAD_UNIT)
