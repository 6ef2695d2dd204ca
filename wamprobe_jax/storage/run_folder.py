"""A run's folder: its result files, and the metadata that vouches for them."""

import shutil
from pathlib import Path
from typing import Any

from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.hashing import file_digest
from wamprobe_jax.storage.archives import DamagedFileError
from wamprobe_jax.storage.sealed import read_sealed, write_sealed

RUN_VERSION = 1
METADATA = "run_metadata.json"
RESULT_FILES = (
    "summary.json",
    "comparisons.json",
    "examples.json",
    "per_context.parquet",
    "per_branch.parquet",
)
_OTHER_RESULTS = (
    "per_context.jsonl",
    "per_branch.jsonl",
    "report.html",
    "report.md",
    "metrics.csv",
    "tables.tex",
    "model_card.md",
)


def remove_results(folder: Path) -> None:
    """Remove a run's result files and its reports."""
    for name in (*RESULT_FILES, *_OTHER_RESULTS):
        (folder / name).unlink(missing_ok=True)


def prune(root: Path, keep: set[Path]) -> None:
    """Remove the folders of saved predictions that the present run does not use."""
    for folder in [*root.glob(f"*-{'[0-9a-f]' * 12}/"), *root.glob(f"*/*-{'[0-9a-f]' * 12}/")]:
        if folder not in keep and not folder.is_symlink():
            shutil.rmtree(folder, ignore_errors=True)


def write_metadata(folder: Path, metadata: dict[str, Any], status: str) -> None:
    """Written last, with the result files' hashes, so that it vouches for them."""
    present = [name for name in RESULT_FILES if status != "running" and (folder / name).exists()]
    files = {name: file_digest(folder / name) for name in present}
    document = {"status": status, **metadata, "files": files}
    write_sealed(folder / METADATA, document, version=RUN_VERSION)


def verified_metadata(folder: Path) -> dict[str, Any]:
    """The metadata of a run whose result files are all as it wrote them."""
    if not (folder / METADATA).is_file():
        raise InputError(f"{folder} is not a run folder: it has no {METADATA}.")
    metadata, faults = read_sealed(folder / METADATA, version=RUN_VERSION)
    files = metadata.get("files")
    if metadata.get("status") not in ("complete", "partial") or not isinstance(files, dict):
        raise InputError(f"The run in {folder} did not finish. Run it again to resume it.")
    if faults:
        raise DamagedFileError(f"{faults[0]} Run it again to rewrite it.")
    for name in RESULT_FILES:
        path = folder / name
        if name == "per_branch.parquet" and name not in files:
            continue
        if not path.is_file() or file_digest(path) != files.get(name):
            raise DamagedFileError(
                f"{path} is missing, or has changed since the run. Run it again to rewrite it."
            )
    return metadata
