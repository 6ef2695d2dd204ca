"""JSON documents that carry a checksum of themselves."""

import dataclasses
import math
from pathlib import Path
from typing import Any

from wamprobe_jax.core.hashing import digest, plain, recorded_fields
from wamprobe_jax.storage.atomic import write_json
from wamprobe_jax.storage.documents import read_json


def _spell_infinities(value: Any) -> Any:
    """Infinities as text. JSON has none, and they are the bounds of an unbounded action."""
    if dataclasses.is_dataclass(value):
        value = recorded_fields(value)
    if isinstance(value, dict):
        return {key: _spell_infinities(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_spell_infinities(item) for item in value]
    return str(value) if isinstance(value, float) and math.isinf(value) else value


def write_sealed(path: Path, content: Any, *, version: int) -> None:
    """Write a JSON document with a checksum of the rest of it."""
    data = {"schema_version": version, **plain(_spell_infinities(content))}
    write_json(path, {**data, "checksum": digest(data)})


def read_sealed(path: Path, *, version: int) -> tuple[dict[str, Any], list[str]]:
    """A document without its checksum, and the fault if that did not match."""
    data = read_json(path, version=version)
    is_intact = data.pop("checksum", None) == digest(data)
    return data, [] if is_intact else [f"{path} has a wrong checksum: it was edited or damaged."]
