"""Hashes that tell whether two people saved the same truth, each in their own way."""

import hashlib
import math
from collections.abc import Mapping

import numpy as np

from wamprobe_jax.evaluation.saved.array_benchmark import LARGE_OFFSET, TRUTH_SIDE
from wamprobe_jax.storage.user_arrays import Rows, as_ids

_BLOCK_VALUES = 2**21


def _hash(rows: Rows, order: np.ndarray, *, is_mask: bool) -> str:
    values, large = hashlib.sha256(str(rows.shape).encode()), hashlib.sha256()
    size = max(1, _BLOCK_VALUES // math.prod(rows.shape[1:]))
    for start in range(0, len(order), size):
        block = rows[order[start : start + size]]
        if is_mask:
            block = block.astype(bool)
        elif block.dtype.kind == "f":
            # Large values are scored from an origin, so digits that float32 drops still count.
            large.update(block[np.abs(block) > LARGE_OFFSET].astype(np.float64).data)
            with np.errstate(over="ignore"):
                block = block.astype(np.float32, copy=False)
        values.update(np.ascontiguousarray(block).data)
    return hashlib.sha256(values.digest() + large.digest()).hexdigest()


def truth_hashes(arrays: Mapping[str, Rows], ids: np.ndarray) -> dict[str, str]:
    """A hash of the [N] ids, and one of each array of the truth's side.

    Rows are hashed in the order of their ids, however they are split into files. Float64 and
    float32 agree while no value is past `LARGE_OFFSET`.
    """
    order = np.argsort(ids)
    hashes = {"context_ids": Rows("context_ids", [ids[order]]).digest()}
    for name in (name for name in TRUTH_SIDE if name in arrays):
        rows = arrays[name]
        if name in ("families", "episodes"):
            labels = rows.whole().astype(str)
            if name == "families":
                labels = np.broadcast_to(labels, arrays["truth"].shape[:2])
            hashes[name] = Rows(name, [labels[order]]).digest()
        elif name == "choices":
            hashes[name] = Rows(name, [rows.whole().astype(np.int64)]).digest()
        else:
            hashes[name] = _hash(rows, order, is_mask=name in ("valid", "terminated"))
    return hashes


def plain_id_hashes(arrays: Mapping[str, Rows], ids: np.ndarray) -> dict[str, str]:
    """The hashes of ids and episodes with `1.0` written as `1`, where that changes them."""
    named = {"context_ids": Rows("context_ids", [ids]), "episodes": arrays.get("episodes")}
    hashes = {}
    for name, rows in named.items():
        if rows is None:
            continue
        plain = as_ids(rows)
        if (rows.whole().astype(str) != plain).any():
            hashes[name] = Rows(name, [plain[np.argsort(ids)]]).digest()
    return hashes
