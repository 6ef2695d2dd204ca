"""What a dataset of branches adds to LeRobot's files, and the hashes that vouch for them all."""

import functools
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from wamprobe_jax.bridges.lerobot.names import inside
from wamprobe_jax.core import limits
from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.hashing import file_digest
from wamprobe_jax.core.task import Task
from wamprobe_jax.storage import sealed
from wamprobe_jax.storage.atomic import UNFINISHED
from wamprobe_jax.storage.documents import checked, parse_json

SCHEMA_VERSION = 1
MANIFEST = "wamprobe_manifest.json"
# Apart from the manifest, whose first readers refuse a key that they do not know.
NOTES = "wamprobe_notes.json"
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
    "rewards",
    "terminated",
    "step_successes",
    "values",
]
Side = Annotated[int, Field(ge=1, le=limits.MAX_CAMERA_SIDE)]
DataType = Annotated[str, Field(pattern=r"^(bool|float(16|32|64)|u?int(8|16|32|64))$")]


@dataclass(frozen=True)
class StoredFile:
    """A file's size and hash, as the manifest lists them."""

    bytes: int
    sha256: str

    @classmethod
    def of(cls, path: Path) -> "StoredFile":
        return cls(path.stat().st_size, file_digest(path))


@dataclass(frozen=True)
class Manifest:
    """The contents of wamprobe_manifest.json. docs/reference/datasets.md describes each key."""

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
    cameras: dict[str, tuple[Side, Side]]
    tracker: str | None
    files: dict[str, StoredFile]
    schema_version: int = SCHEMA_VERSION

    def __post_init__(self) -> None:
        # The long-horizon split runs twice as many steps.
        most = 2 * limits.MAX_STEPS_PER_CONTEXT
        limits.check_range("branches times horizon", self.branches * self.horizon, 1, most)

    def dtypes(self, task: Task) -> dict[str, np.dtype]:
        """The arrays that a task's suites have."""
        return {name: np.dtype(kind) for name, kind in self.arrays.get(task.name, {}).items()}


write_sealed = functools.partial(sealed.write_sealed, version=SCHEMA_VERSION)
read_sealed = functools.partial(sealed.read_sealed, version=SCHEMA_VERSION)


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


def read_notes(folder: Path, manifest: Manifest) -> tuple[str, ...]:
    """The notes that the source benchmark had when the dataset was built."""
    if NOTES not in manifest.files:
        return ()
    return checked(tuple[str, ...], parse_json(folder / NOTES).get("notes"), folder / NOTES)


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
        return [sentence for sentence in pool.map(fault, files) if sentence]
