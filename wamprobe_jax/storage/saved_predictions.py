"""A run's `predictions/` folder: all that scoring needs, with no model and no simulator.

manifest.json                      what is here. It is written last, once all of it is
BENCHMARK/truth-00000.npz          the suite, chunk by chunk
BENCHMARK/training-00000.npz       training contexts, if a probe was fitted on them
BENCHMARK/MODEL/part-*.npz         the model's outputs, by context id
"""

import dataclasses
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from wamprobe_jax.core.hashing import digest
from wamprobe_jax.core.model import Capabilities
from wamprobe_jax.core.suite import BenchmarkInfo, Contexts, Suite
from wamprobe_jax.storage.archives import DamagedFileError, read_archive, write_archive
from wamprobe_jax.storage.atomic import safe_name
from wamprobe_jax.storage.documents import checked
from wamprobe_jax.storage.sealed import read_sealed, write_sealed

MANIFEST, MANIFEST_VERSION = "manifest.json", 1
UNFINGERPRINTED = "unfingerprinted"
SCORING_SETTINGS = {
    "metrics",
    "primary",
    "seed",
    "bootstrap",
    "permutations",
    "confidence",
    "interval",
    "ranking",
}
_TEXTS = tuple(f.name for f in dataclasses.fields(Contexts))


@dataclass(frozen=True)
class SavedModel:
    """What the manifest says of one model on one benchmark."""

    capabilities: Capabilities
    key: str
    outputs: tuple[str, ...]
    samples: int
    failures: dict[str, tuple[str, str]] = field(default_factory=dict)
    """The kind and the message for each context on which the model gave no output."""


@dataclass(frozen=True)
class SavedRun:
    """One benchmark of a run."""

    info: BenchmarkInfo
    models: tuple[SavedModel, ...]
    training_chunks: int = 0


@dataclass(frozen=True)
class Manifest:
    """What a `predictions/` folder holds."""

    benchmarks: tuple[SavedRun, ...]
    settings: dict[str, object]
    """The run's scoring settings, which `score` starts from."""
    readouts: dict[str, str]
    """The identities of the user's own readouts. Their code is never named here."""


def settings_of(manifest: Manifest) -> dict[str, Any]:
    """A manifest's scoring settings. Other keys could name code to run, or files to write."""
    return {key: value for key, value in manifest.settings.items() if key in SCORING_SETTINGS}


def folder_name(name: str, key: str) -> str:
    """A name that is safe on every file system, whatever the user's text."""
    return f"{safe_name(name)}-{digest([name, key])[:12]}"


def benchmark_folder(root: Path, info: BenchmarkInfo) -> Path:
    return root / folder_name(info.name, info.identity)


def model_folder(root: Path, info: BenchmarkInfo, name: str, key: str) -> Path:
    return benchmark_folder(root, info) / folder_name(name, key)


def write_manifest(root: Path, manifest: Manifest) -> None:
    write_sealed(root / MANIFEST, manifest, version=MANIFEST_VERSION)


def read_manifest(root: Path) -> Manifest:
    """Read a folder's manifest, and check its checksum and its fields."""
    path = root / MANIFEST
    content, faults = read_sealed(path, version=MANIFEST_VERSION)
    if faults:
        raise DamagedFileError(faults[0])
    del content["schema_version"]
    return checked(Manifest, content, path)


def _chunk(root: Path, info: BenchmarkInfo, kind: str, number: int) -> tuple[Path, str]:
    name = f"{kind}-{number:05}"
    return benchmark_folder(root, info) / f"{name}.npz", f"{info.identity} {name}"


def write_chunk(root: Path, info: BenchmarkInfo, kind: str, number: int, suite: Suite) -> None:
    """Save one chunk of a suite. `kind` is "truth" or "training"."""
    texts = {name: getattr(suite.contexts, name) for name in _TEXTS}
    arrays = {**suite.arrays(), **texts, "task": np.array(suite.task.name)}
    arrays.pop("frame_rows", None)
    path, key = _chunk(root, info, kind, number)
    write_archive(path, arrays, key=key)


@dataclass(frozen=True)
class SavedBenchmark:
    """The benchmark that reads a run's saved chunks."""

    root: Path
    run: SavedRun
    kind: str = "truth"

    @property
    def info(self) -> BenchmarkInfo:
        return dataclasses.replace(self.run.info, has_training_split=self.run.training_chunks > 0)

    def chunks(self, *, snapshots: bool = False) -> Iterator[Suite]:
        info, tasks = self.run.info, {task.name: task for task in self.run.info.tasks}
        number = seen = 0
        is_truth = self.kind == "truth"
        while (seen < info.contexts) if is_truth else (number < self.run.training_chunks):
            path, key = _chunk(self.root, info, self.kind, number)
            arrays = read_archive(path, key=key)
            contexts = Contexts(**{name: arrays.pop(name) for name in _TEXTS})
            yield Suite(task=tasks[str(arrays.pop("task"))], contexts=contexts, **arrays)
            number, seen = number + 1, seen + len(contexts.ids)

    def training(self, contexts: int) -> "SavedBenchmark":
        return dataclasses.replace(self, kind="training")
