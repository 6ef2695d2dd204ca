"""A run's folder: its result files, and the metadata that vouches for them."""

import re
from pathlib import Path
from typing import cast

from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.hashing import file_digest
from wamprobe_jax.storage.archives import DamagedFileError
from wamprobe_jax.storage.metadata_types import RunMetadata, RunStatus
from wamprobe_jax.storage.own_files import remove_files, remove_folder
from wamprobe_jax.storage.sealed import read_sealed, write_sealed

RUN_VERSION = 1
METADATA = "run_metadata.json"
_OPTIONAL_FILES = ("per_branch.parquet", "per_step.parquet")
RESULT_FILES = (
    "summary.json",
    "comparisons.json",
    "examples.json",
    "per_context.parquet",
    *_OPTIONAL_FILES,
)
_TABLE_COPIES = ("per_context.jsonl", "per_branch.jsonl", "per_step.jsonl")
# Reports are optional, and have common names. Only one that holds this is ours.
_MARKDOWN = rb"(?ms)^#+ Provenance$.*^\| identity \|"
_REPORTS = {
    "report.html": rb"(?s)\A<!doctype html>.*wamprobe-jax",
    "report.md": _MARKDOWN,
    "model_card.md": _MARKDOWN,
    "metrics.csv": rb'\A"benchmark","model","privileged",',
    "tables.tex": rb"\A% Written by wamprobe-jax",
}
_KEYED_FOLDER = f"*-{'[0-9a-f]' * 12}/"
# A suite's chunks, a model's predictions, and shards of scores.
_SAVED = r"((truth|training)-\d{5,}|part-[0-9a-f]{24}(-[0-9a-f]+)?|\d{9}-\d{9})\.npz"


def remove_results(folder: Path) -> None:
    """Remove a run's result files and its reports."""
    reports = [
        name
        for name, mark in _REPORTS.items()
        if (folder / name).is_file() and re.search(mark, (folder / name).read_bytes())
    ]
    remove_files(folder, [*RESULT_FILES, *_TABLE_COPIES, *reports])


def remove_saved(folder: Path) -> None:
    """Remove our files from one folder of predictions or shards, and it too if it is then empty."""
    remove_folder(folder, _SAVED)


def prune(root: Path, keep: set[Path]) -> None:
    """Remove the saved predictions that the present run does not use."""
    for benchmark in [path for path in root.glob(_KEYED_FOLDER) if not path.is_symlink()]:
        for folder in [*benchmark.glob(_KEYED_FOLDER), benchmark]:
            if folder not in keep:
                remove_saved(folder)


def write_metadata(folder: Path, metadata: RunMetadata, status: RunStatus) -> None:
    """Write a run's metadata. It comes last, and vouches for the result files by their hashes."""
    present = [name for name in RESULT_FILES if status != "running" and (folder / name).exists()]
    files = {name: file_digest(folder / name) for name in present}
    document = {"status": status, **metadata, "files": files}
    write_sealed(folder / METADATA, document, version=RUN_VERSION)


def verified_metadata(folder: Path) -> RunMetadata:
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
        if name in _OPTIONAL_FILES and name not in files:
            continue
        if not path.is_file() or file_digest(path) != files.get(name):
            raise DamagedFileError(
                f"{path} is missing, or has changed since the run. Run it again to rewrite it."
            )
    return cast(RunMetadata, metadata)
