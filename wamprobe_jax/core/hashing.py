"""Content hashes, and the seeds that follow from a context's id."""

import dataclasses
import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np


def plain(value: Any) -> Any:
    """Dataclasses, tuples, paths and NumPy values as strict JSON data: NaN becomes None."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {f.name: plain(getattr(value, f.name)) for f in dataclasses.fields(value)}
    if isinstance(value, dict):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        return plain(value.tolist())
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, float) and not np.isfinite(value):
        return None
    return str(value) if isinstance(value, Path) else value


def digest(value: Any) -> str:
    """SHA-256 of a value's canonical JSON."""
    text = json.dumps(plain(value), sort_keys=True, separators=(",", ":"))
    return hashlib.sha256(text.encode()).hexdigest()


def file_digest(path: Path) -> str:
    """SHA-256 of a file's bytes."""
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _mix(word: np.ndarray) -> np.ndarray:
    """SplitMix64's output function."""
    word = (word ^ (word >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    word = (word ^ (word >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return word ^ (word >> np.uint64(31))


def context_seeds(ids: np.ndarray, seed: int, count: int, *, purpose: str) -> np.ndarray:
    """[N, count] uint32 seeds that depend on the id, the run's seed and the purpose alone.

    So chunking and order cannot change a draw, and a stored suite gets the seeds that it had
    when it was generated.
    """
    text = np.ascontiguousarray(ids, dtype=np.str_)
    letters = text.view(np.uint32).reshape(len(text), -1).astype(np.uint64)
    word = np.full(len(text), int(digest([seed, purpose])[:16], 16), np.uint64)
    for column in letters.T:
        # NumPy pads short strings with zeros, and the padding must not count.
        word = np.where(column == 0, word, _mix(word ^ column))
    counters = np.arange(1, count + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    return (_mix(word[:, None] + counters[None, :]) >> np.uint64(32)).astype(np.uint32)
