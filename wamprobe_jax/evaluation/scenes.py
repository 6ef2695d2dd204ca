"""A game's states as plain data, from which a report draws its entities."""

import itertools
from typing import Any

import numpy as np

from wamprobe_jax.core.entities import entity_table
from wamprobe_jax.core.layout import Layout


def described_entities(layout: Layout) -> list[dict[str, Any]]:
    """The type, role and extent of each entity."""
    return [
        {"type": field.entity_type or field.name, "role": field.role, "extent": list(field.extent)}
        for field in entity_table(layout).fields
    ]


def scene(layout: Layout, states: np.ndarray) -> list[list[Any]]:
    """Each entity's path through [T, D] states, without repeats, and None while it is dead."""
    rows = entity_table(layout).rows(np.asarray(states, float))
    is_shown = (rows.alive > 0.5) & np.isfinite(rows.positions).all(-1)
    paths = []
    for places, shown in zip(rows.positions.round(3).swapaxes(0, 1), is_shown.T, strict=True):
        points = [at if is_on else None for at, is_on in zip(places.tolist(), shown, strict=True)]
        paths.append([point for point, _ in itertools.groupby(points)])
    return paths
