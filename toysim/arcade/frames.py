"""Anti-aliased frames of a game: each living entity as a box or a disc in its kind's colour."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp
import numpy as np

from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.suite import Resolution
from wamprobe_jax.toysim.arcade.entities import MIDDLE, SCREEN, Entities

BACKGROUND = (16, 18, 28)
WHITE, GREY, SLATE = (240, 240, 240), (140, 145, 155), (58, 62, 76)
BLUE, NAVY, GREEN, MOSS = (86, 180, 233), (24, 56, 130), (40, 190, 130), (30, 90, 60)
YELLOW, ORANGE, RED = (240, 228, 66), (230, 159, 0), (213, 74, 30)
BROWN, PINK = (150, 100, 55), (214, 121, 177)


def _distances(centres: jax.Array, count: int, *, wraps: bool) -> jax.Array:
    """[entities, count]: along one axis, from each centre to each of a frame's pixels."""
    pixels = (np.arange(count, dtype=np.float32) + 0.5) * (SCREEN / count)
    distances = jnp.abs(pixels[None] - centres.reshape(-1, 1).astype(np.float32))
    return MIDDLE - abs(MIDDLE - distances) if wraps else distances


def _cover(entities: Entities, size: Resolution) -> jax.Array:
    """[height, width]: the share of each pixel that these entities cover."""
    kind, alive = entities.kind, entities.alive.reshape(-1, 1)
    down = _distances(SCREEN - entities.y, size[0], wraps=kind.wraps)
    across = _distances(entities.x, size[1], wraps=kind.wraps)
    if kind.shape == "disc":
        depth = kind.size[0] / 2 - jnp.sqrt(down[:, :, None] ** 2 + across[:, None] ** 2)
        return (jnp.clip(0.5 + depth * (min(size) / SCREEN), 0, 1) * alive[:, None]).max(0)

    def band(distances: jax.Array, length: int) -> jax.Array:
        pixel = SCREEN / distances.shape[1]
        return jnp.clip(0.5 + (length / 2 - distances) / pixel, 0, min(1, length / pixel))

    rows, columns = band(down, kind.size[1]) * alive, band(across, kind.size[0])
    return jnp.minimum(jnp.matmul(rows.T, columns, precision="highest"), 1)


def render(layers: Sequence[Entities], size: Resolution) -> jax.Array:
    """Draw a [height, width, 3] uint8 frame, with y upwards. Later layers cover earlier ones."""
    if min(size) < 1:
        raise InputError(f"A frame needs at least one row and one column, not {size}.")
    covers = [(entities.kind.colour, _cover(entities, size)) for entities in layers]

    def channel(index: int) -> jax.Array:
        value = jnp.float32(BACKGROUND[index])
        for colour, cover in covers:
            value += cover * (colour[index] - value)
        return (value + 0.5).astype(np.uint8)

    return jnp.stack([channel(index) for index in range(3)], axis=-1)
