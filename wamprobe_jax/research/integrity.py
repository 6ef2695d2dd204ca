"""Finds edits to what a task's scores rest on: the scorer, the data, the code and the models."""

from collections.abc import Iterator
from pathlib import Path

from wamprobe_jax.core.hashing import digest, file_digest
from wamprobe_jax.research.records import (
    CODE,
    DATA,
    EXPERIMENTS,
    FINAL,
    HELD_OUT,
    INSTRUCTIONS,
    RECORD,
    SCORE_LOG,
    TRAIN_LOG,
    EditedError,
    Record,
    Try,
    try_folder,
)
from wamprobe_jax.source import package_digest

# What a file browser, Python or a finished build leaves behind.
_LITTER = {".DS_Store", "Thumbs.db", "desktop.ini", "__pycache__", ".ipynb_checkpoints", ".lock"}
_MOST_LISTED = 5


def _digests(folder: Path, prefix: str = "") -> dict[str, str]:
    """The SHA-256 of each file under a folder, by its path from there."""
    paths = {path.relative_to(folder): path for path in sorted(folder.rglob("*"))}
    return {
        prefix + name.as_posix(): file_digest(path)
        for name, path in paths.items()
        if path.is_file() and _LITTER.isdisjoint(name.parts)
    }


def fixed_files(folder: Path) -> dict[str, str]:
    """The hashes of a task's data and its instructions."""
    digests = _digests(folder / DATA, f"{DATA}/") | _digests(folder / HELD_OUT, f"{HELD_OUT}/")
    if (folder / INSTRUCTIONS).is_file():
        digests[INSTRUCTIONS] = file_digest(folder / INSTRUCTIONS)
    return digests


def model_digest(folder: Path) -> str:
    """One hash of a try's folder, since `load` may read anything there. The logs are left out."""
    logs = TRAIN_LOG, SCORE_LOG
    return digest({name: sha for name, sha in _digests(folder).items() if name not in logs})


def edits(folder: Path, record: Record, chosen: Try | None = None) -> Iterator[str]:
    """Describe each difference from the record. Of the models, only the `chosen` one counts."""
    # A finished task's scores no longer depend on what is installed.
    if not record.is_finished and package_digest() != record.scorer:
        yield (
            "the scorer, which is the installed wamprobe-jax, differs from the one that made "
            f"the task (release {record.release})"
        )
    expected, actual = dict(record.files), fixed_files(folder)
    for attempt in record.tries:
        name = (try_folder(attempt.number) / CODE).as_posix()
        expected[name] = attempt.code
        if (folder / name).is_file():
            actual[name] = file_digest(folder / name)
    for name in sorted(expected.keys() | actual.keys()):
        if name not in expected:
            yield f"{name} was added"
        elif name not in actual:
            yield f"{name} was removed"
        elif expected[name] != actual[name]:
            yield f"{name} was edited"
    # An older copy of the record has a good checksum, and would give back budget or the test.
    recorded = {try_folder(attempt.number).name for attempt in record.tries}
    for log in sorted((folder / EXPERIMENTS).glob(f"[0-9][0-9][0-9]*/{TRAIN_LOG}")):
        if log.parent.name.isdecimal() and log.parent.name not in recorded:
            yield f"{EXPERIMENTS}/{log.parent.name} is a try that {RECORD} does not list"
    if record.final is None and (folder / FINAL / SCORE_LOG).exists():
        yield f"{FINAL}/ holds a final scoring that {RECORD} does not list"
    if chosen and model_digest(folder / try_folder(chosen.number)) != chosen.model:
        yield f"the model in {try_folder(chosen.number).as_posix()} is not the one that was scored"


def refuse_edits(folder: Path, record: Record, chosen: Try | None = None) -> None:
    """Raise an `EditedError` that names what has changed, if anything has."""
    if changes := list(edits(folder, record, chosen)):
        rest = len(changes) - _MOST_LISTED
        listed = "; ".join(changes[:_MOST_LISTED]) + (f"; and {rest} more" if rest > 0 else "")
        raise EditedError(f"The task has changed: {listed}. Put that back, or make a new task.")
