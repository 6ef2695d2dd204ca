"""A run's folder: claiming it without losing anything, and reading it back whole."""

import contextlib
import itertools
import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.hashing import file_digest
from wamprobe_jax.storage.archives import DamagedFileError
from wamprobe_jax.storage.atomic import UNFINISHED
from wamprobe_jax.storage.documents import read_json
from wamprobe_jax.storage.locks import LOCK, locked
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
HOSTS_FOLDER = ".hosts"
"""Where the hosts of one run pass messages. They meet there before the folder is claimed."""


def _conflict(folder: Path, identity: str, repeatable: bool) -> str | None:
    """Why writing here would replace something that this run cannot make again."""
    if not folder.is_dir():
        return "is a file" if folder.exists() else None
    if not (folder / METADATA).exists():
        ours = (LOCK, HOSTS_FOLDER)
        others = (p for p in folder.iterdir() if p.name not in ours and p.suffix != UNFINISHED)
        return "holds other files" if any(others) else None
    try:
        earlier = read_json(folder / METADATA, version=RUN_VERSION)
    except InputError as error:
        return f"holds a run that cannot be read ({error})"
    if earlier.get("identity") != identity:
        return "holds the results of a run with other settings, models or data"
    if not repeatable and earlier.get("status") == "complete":
        return (
            "holds finished results of a model that cannot be fingerprinted, and may have changed"
        )
    return None


def unclaimed(stem: Path, identity: str, *, repeatable: bool) -> Path:
    """`stem`, or the first numbered folder after it, that this run can use."""
    names = (f"{stem.name}-{n}" if n > 1 else stem.name for n in itertools.count(1))
    folders = map(stem.with_name, names)
    return next(folder for folder in folders if not _conflict(folder, identity, repeatable))


@contextlib.contextmanager
def claim(
    folder: Path, metadata: dict[str, Any], *, repeatable: bool, overwrite: bool
) -> Iterator[None]:
    """Hold the folder for the run `metadata["identity"]`, which resumes what it left there."""

    def check() -> str | None:
        conflict = _conflict(folder, metadata["identity"], repeatable)
        if conflict and not (overwrite and folder.is_dir()):
            raise InputError(f"{folder} {conflict}. Choose another --output, or add --overwrite.")
        return conflict

    check()
    with locked(folder, "run"):
        replaced = check()
        if replaced and (folder / METADATA).exists():
            for name in (*RESULT_FILES, *_OTHER_RESULTS):
                (folder / name).unlink(missing_ok=True)
        for leftover in folder.rglob(f".*{UNFINISHED}"):
            if HOSTS_FOLDER not in leftover.relative_to(folder).parts:
                leftover.unlink()
        if replaced or not (folder / METADATA).exists():
            write_metadata(folder, metadata, "running")
        yield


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
