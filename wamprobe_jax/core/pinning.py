"""What AutoWorldModel-Bench's protocol feeds a model: a game's globals and its fixed entities.

An entity is fixed if it is a setting. Where that differs between episodes, as it may in recorded
data, the setting `ball_mutable` says whether `ball` can change.
"""

import functools

import numpy as np

from wamprobe_jax.core.entities import ABSENT, entity_table
from wamprobe_jax.core.layout import Layout


@functools.lru_cache
def mutable_flags(layout: Layout) -> np.ndarray:
    """[E]: the column of each entity's `_mutable` flag, or ABSENT."""
    flags = {f.name for f in layout.fields if (f.role, f.kind) == ("setting", "flag")}
    names = (f"{name}_mutable" for name in entity_table(layout).names)
    return np.array([layout.columns(n).start if n in flags else ABSENT for n in names], int)


def pinned_columns(layout: Layout, states: np.ndarray) -> np.ndarray:
    """[N, D] for a game's [N, D] true states: the settings, the globals and the fixed entities."""
    *of_entities, global_columns = entity_table(layout).columns
    flags = mutable_flags(layout)
    is_fixed = (flags != ABSENT) & (states[:, flags] <= 0.5)
    columns = np.column_stack(of_entities)
    owners = np.nonzero(columns != ABSENT)[0]
    pinned = np.zeros(states.shape, bool)
    pinned[:, columns[columns != ABSENT]], pinned[:, global_columns] = is_fixed[:, owners], True
    return pinned | layout.column_mask("setting")
