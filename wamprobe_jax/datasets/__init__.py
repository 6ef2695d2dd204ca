"""Benchmarks on disk: our datasets of branches, LeRobot datasets, arcade episodes and exports."""

from pathlib import Path
from typing import Literal

from wamprobe_jax.bridges.lerobot.names import INFO
from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.suite import Benchmark
from wamprobe_jax.datasets import foreign
from wamprobe_jax.datasets.arcade.files import META, held_splits
from wamprobe_jax.datasets.arcade.windows import ArcadeEpisodes
from wamprobe_jax.datasets.branch_files import BranchFiles
from wamprobe_jax.datasets.branched import select_branches
from wamprobe_jax.datasets.build import write_dataset
from wamprobe_jax.datasets.exports import ExportBenchmark, read_export
from wamprobe_jax.datasets.manifest import INTERVENTIONS, MANIFEST, read_manifest
from wamprobe_jax.datasets.windows import WindowedBenchmark
from wamprobe_jax.runtime.config import Selection
from wamprobe_jax.storage.atomic import UNFINISHED

__all__ = ["open_dataset", "refuse_columns", "stored_kind", "write_dataset"]
_VALIDATE = "`wamprobe-jax benchmark validate` lists every fault."


def stored_kind(path: Path) -> Literal["branches", "lerobot", "arcade", "wamprobe"] | None:
    """The format that a path is meant to hold, even if it is damaged."""
    if path.is_file():
        return None if foreign.file_kind(path) else "wamprobe"
    if any((path / name).exists() for name in (MANIFEST, INTERVENTIONS, UNFINISHED)):
        return "branches"
    if (path / INFO).exists() or ((path / INFO).parent.is_dir() and not foreign.folder_kind(path)):
        return "lerobot"
    return "arcade" if (path / META).is_file() and held_splits(path) else None


def open_dataset(
    path: str | Path, config: Selection | None = None, *, name: str | None = None
) -> Benchmark:
    """The contexts, branches and steps of stored data that `config` selects.

    `path` is a folder from `write_dataset`, any other LeRobot v3 folder, a game's episodes in
    AutoWorldModel-Bench's layout, or a WAMProbe export.
    Every hash that it has is checked first. Its arrays are read one chunk at a time.
    """
    path, config = Path(path), config or Selection.model_validate({})
    for key in ("spread", "policy"):
        if getattr(config, key, None) is not None:
            raise InputError(f"The branches of {path} are stored, so it takes no {key}.")
    refuse_columns(path, config)
    match stored_kind(path):
        case "branches":
            manifest, faults = read_manifest(path)
            _refuse(faults)
            files = BranchFiles(path, manifest)
            # Seeds and saved predictions are addressed by id.
            if len(files.contexts.column("context_id").unique()) < manifest.contexts:
                raise InputError(f"Two contexts of {path} have the same id. {_VALIDATE}")
            return select_branches(files, config, name or manifest.name)
        case "wamprobe":
            export, faults = read_export(path)
            _refuse(faults)
            assert export is not None
            return ExportBenchmark(export, config, name)
        case "lerobot":
            return WindowedBenchmark(path, config, name)
        case "arcade":
            return ArcadeEpisodes(path, config, name)
    raise foreign.not_a_dataset(path)


def refuse_columns(path: Path, config: Selection) -> None:
    """Raise if `config` names columns for a format that takes none.

    All but other people's LeRobot datasets declare their own state, action and cameras.
    """
    if config.columns and stored_kind(path) in ("branches", "arcade", "wamprobe"):
        raise InputError(f"{path} declares its state and action, so it takes no columns.")


def _refuse(faults: list[str]) -> None:
    if faults:
        raise InputError(f"{faults[0]} {_VALIDATE}" if len(faults) > 1 else faults[0])
