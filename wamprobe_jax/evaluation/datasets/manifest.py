"""What a dataset of branches adds to LeRobot's files, and the hashes that vouch for them all."""

import dataclasses
import math
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field, PositiveInt

from wamprobe_jax.bridges.lerobot.names import inside
from wamprobe_jax.core import limits
from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.hashing import digest, file_digest, plain
from wamprobe_jax.core.task import Task
from wamprobe_jax.storage.atomic import UNFINISHED, write_json
from wamprobe_jax.storage.documents import checked, read_json

SCHEMA_VERSION = 1
MANIFEST = "wamprobe_manifest.json"
INTERVENTIONS, CONTEXTS, SNAPSHOTS = (
    f"{name}.parquet" for name in ("interventions", "contexts", "snapshots")
)
# A data file never names code to run, so any other tracker is left out.
KNOWN_TRACKERS = ("wamprobe_jax.toysim.tracker:make_tracker",)

Frames = Literal["none", "images", "video"]
ArrayName = Literal[
    "actions",
    "futures",
    "initial",
    "history",
    "visible",
    "past_actions",
    "families",
    "returns",
    "successes",
    "unstable",
    "snapshots",
]
DataType = Annotated[str, Field(pattern=r"^(bool|float(16|32|64)|u?int(8|16|32|64))$")]


@dataclass(frozen=True)
class StoredFile:
    bytes: int
    sha256: str

    @classmethod
    def of(cls, path: Path) -> "StoredFile":
        return cls(path.stat().st_size, file_digest(path))


@dataclass(frozen=True)
class Manifest:
    """The contents of wamprobe_manifest.json. docs/datasets.md describes each key."""

    name: str
    source_identity: str
    recipe: dict[str, Any]
    tasks: tuple[Task, ...]
    arrays: dict[str, dict[ArrayName, DataType]]
    contexts: Annotated[int, Field(ge=1, le=limits.MAX_CONTEXTS)]
    branches: Annotated[int, Field(ge=1, le=limits.MAX_BRANCHES)]
    horizon: Annotated[int, Field(ge=1, le=2 * limits.MAX_HORIZON)]
    history: Annotated[int, Field(ge=0, le=limits.MAX_HORIZON)]
    holds: tuple[str, ...]
    families: tuple[str, ...]
    frames: Frames
    cameras: dict[str, tuple[PositiveInt, PositiveInt]]
    tracker: str | None
    files: dict[str, StoredFile]
    schema_version: int = SCHEMA_VERSION

    def dtypes(self, task: Task) -> dict[str, np.dtype]:
        """The arrays that a task's suites have."""
        return {name: np.dtype(kind) for name, kind in self.arrays.get(task.name, {}).items()}


def _spell_infinities(value: Any) -> Any:
    """JSON has no infinity, which is the bound of an unbounded action."""
    if dataclasses.is_dataclass(value):
        value = {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, dict):
        return {key: _spell_infinities(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_spell_infinities(item) for item in value]
    return str(value) if isinstance(value, float) and math.isinf(value) else value


def write_sealed(path: Path, content: Any) -> None:
    """Write a JSON document with a checksum of the rest of it."""
    data = {"schema_version": SCHEMA_VERSION, **plain(_spell_infinities(content))}
    write_json(path, {**data, "checksum": digest(data)})


def read_sealed(path: Path) -> tuple[dict[str, Any], list[str]]:
    """A document without its checksum, and the fault if that did not match."""
    data = read_json(path, version=SCHEMA_VERSION)
    try:
        is_intact = data.pop("checksum", None) == digest(data)
    except RecursionError:
        raise InputError(f"{path} is damaged: it nests too deeply.") from None
    return data, [] if is_intact else [f"{path} has a wrong checksum: it was edited or damaged."]


def read_manifest(folder: Path) -> tuple[Manifest, list[str]]:
    """The manifest, and every fault in its checksum or in the files that it lists."""
    if (folder / UNFINISHED).exists() and not (folder / MANIFEST).exists():
        raise InputError(f"{folder} is an unfinished build. Run the same build again to resume it.")
    data, faults = read_sealed(folder / MANIFEST)
    manifest = checked(Manifest, data, folder / MANIFEST)
    faults += file_faults(folder, manifest.files)
    read_by_pattern = (*folder.glob("data/*/*.parquet"), *folder.glob("meta/episodes/*/*.parquet"))
    for path in read_by_pattern:
        if path.relative_to(folder).as_posix() not in manifest.files and path.name[0] != ".":
            faults.append(f"{path} is not in the manifest.")
    return manifest, faults


def file_faults(folder: Path, files: Mapping[str, StoredFile]) -> list[str]:
    """One sentence for each file that is missing, cut or changed."""

    def fault(name: str) -> str | None:
        path, expected = inside(folder, name), files[name]
        try:
            size = path.stat().st_size
            if size < expected.bytes:
                return f"{path} is cut: it has {size:,} of {expected.bytes:,} bytes."
            if not path.is_file() or file_digest(path) != expected.sha256:
                return f"{path} has a wrong SHA-256 hash: it was edited or damaged."
        except FileNotFoundError:
            return f"{path} is missing."
        except OSError as error:
            return f"Cannot read {path}: {error.strerror}."
        return None

    with ThreadPoolExecutor(4) as pool:
        return [found for found in pool.map(fault, files) if found]
