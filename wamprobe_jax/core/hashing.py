"""Content hashes, and the seeds that follow from a context's id."""

import dataclasses
import functools
import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np

UNLESS_EMPTY = {"recorded": "unless empty"}
"""Metadata for a field added since a release, so that the released hashes stay as they are."""


def recorded_fields(value: Any) -> dict[str, Any]:
    """A dataclass's fields by name, without those that are `UNLESS_EMPTY` and empty."""
    fields = {f: getattr(value, f.name) for f in dataclasses.fields(value)}
    return {f.name: v for f, v in fields.items() if f.metadata != UNLESS_EMPTY or v}


def plain(value: Any) -> Any:
    """Dataclasses, tuples, paths and NumPy values as strict JSON data: NaN becomes None."""
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = recorded_fields(value)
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
    hashed = hashlib.sha256()  # The model server runs on Python 3.10, which has no file_digest.
    with path.open("rb") as stream:
        while block := stream.read(2**18):
            hashed.update(block)
    return hashed.hexdigest()


def _mix(word: np.ndarray) -> np.ndarray:
    """SplitMix64's output function, in place."""
    word ^= word >> np.uint64(30)
    word *= np.uint64(0xBF58476D1CE4E5B9)
    word ^= word >> np.uint64(27)
    word *= np.uint64(0x94D049BB133111EB)
    word ^= word >> np.uint64(31)
    return word


def _text_words(texts: np.ndarray, seed: int, purpose: str) -> np.ndarray:
    """[N] 64-bit hashes, each of which takes in one letter after another."""
    text = np.ascontiguousarray(texts, dtype=np.str_)
    letters = text.view(np.uint32).reshape(len(text), -1).astype(np.uint64)
    word = np.full(len(text), int(digest([seed, purpose])[:16], 16), np.uint64)
    for column in letters.T:
        # NumPy pads short strings with zeros, and the padding must not count.
        word = np.where(column == 0, word, _mix(word ^ column))
    return word


def _seeds(words: np.ndarray, count: int) -> np.ndarray:
    """[N, count] uint32 seeds from [N] 64-bit hashes."""
    seeds = np.empty((len(words), count), np.uint32)
    counters = np.arange(1, count + 1, dtype=np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    # Blocks that stay in the cache, with the long axis last.
    block = max(1, 2**15 // count)
    for start in range(0, len(words), block):
        mixed = _mix(counters[:, None] + words[None, start : start + block])
        seeds[start : start + block] = (mixed >> np.uint64(32)).T
    return seeds


def context_seeds(ids: np.ndarray, seed: int, count: int, *, purpose: str) -> np.ndarray:
    """[N, count] uint32 seeds that depend on the id, the run's seed and the purpose alone.

    So chunking and order cannot change a draw, and a stored suite gets the seeds that it had
    when it was generated.
    """
    return _seeds(_text_words(ids, seed, purpose), count)


@functools.lru_cache
def _prefix_word(prefix: str, seed: int, purpose: str) -> np.uint64:
    return _text_words(np.array([prefix]), seed, purpose)[0]


def _with_digits(word: np.uint64, numbers: np.ndarray) -> np.ndarray:
    """[N] hashes: `word` after it has taken in each number's decimal digits."""
    tens = numbers // 10
    low, high = tens.min(), tens.max()
    before: Any = word
    if high > 0:
        # Neighbouring numbers share all digits but the last.
        is_dense = high - low < len(numbers)
        before = _with_digits(word, np.arange(low, high + 1) if is_dense else tens)
        before = before[tens - low] if is_dense else before
        before[tens == 0] = word
    return _mix(before ^ (numbers - 10 * tens + ord("0")).astype(np.uint64))


def numbered_seeds(
    prefix: str, numbers: np.ndarray, seed: int, count: int, *, purpose: str
) -> np.ndarray:
    """`context_seeds` of the ids `prefix` and a number, without making their text.

    >>> ids, numbers = np.array(["a-7", "a-120"]), np.array([7, 120])
    >>> both = numbered_seeds("a-", numbers, 0, 2, purpose=""), context_seeds(ids, 0, 2, purpose="")
    >>> bool(np.array_equal(*both))
    True
    """
    word = _prefix_word(prefix, seed, purpose)
    return _seeds(_with_digits(word, numbers.astype(np.int64)), count)
