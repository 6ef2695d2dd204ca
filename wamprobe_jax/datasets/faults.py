"""Checks that the tables of a dataset of branches agree with one another. Each yields faults."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np

from wamprobe_jax.bridges.lerobot import names
from wamprobe_jax.bridges.lerobot.tables import texts, values
from wamprobe_jax.datasets import manifest as stored
from wamprobe_jax.datasets import selection as select
from wamprobe_jax.datasets.branch_files import BranchFiles, branch_table
from wamprobe_jax.datasets.parts import snapshot_hashes


class NothingToCheckError(Exception):
    """A check found none of what it checks, so it neither passed nor failed. The text says why."""


def listed(problem: str, offenders: Iterable[str]) -> Iterator[str]:
    """One fault that names the first few offenders and counts the rest, or none.

    >>> list(listed("Odd", "abcde")), list(listed("Odd", []))
    (["Odd: 'a', 'b', 'c' and 2 more."], [])
    """
    distinct = list(dict.fromkeys(map(str, offenders)))
    if distinct:
        more = f" and {len(distinct) - 3:,} more" if len(distinct) > 3 else ""
        yield f"{problem}: {', '.join(map(repr, distinct[:3]))}{more}."


def _repeated(labels: np.ndarray) -> np.ndarray:
    _, owners, counts = np.unique(labels, return_inverse=True, return_counts=True)
    return counts[owners] > 1


def _in_two_splits(
    problem: str, labels: np.ndarray, splits: np.ndarray, shown: np.ndarray
) -> Iterator[str]:
    """A fault for each set of splits that share a label."""
    homes, sharers = defaultdict(set), defaultdict(list)
    rows = np.flatnonzero(_repeated(labels) & (labels != ""))
    for row in rows:
        homes[labels[row]].add(splits[row])
    for row in rows:
        if len(homes[labels[row]]) > 1:
            sharers[" and ".join(sorted(homes[labels[row]]))].append(shown[row])
    for pair, offenders in sharers.items():
        yield from listed(f"{problem} in two splits ({pair})", offenders)


def id_faults(ids: np.ndarray, splits: np.ndarray) -> Iterator[str]:
    """Context ids that stand in two splits, or twice in one."""
    yield from _in_two_splits("A context is", ids, splits, ids)
    yield from listed("A context id is used twice", ids[_repeated(np.strings.add(splits, ids))])


def split_faults(episodes: np.ndarray, splits: np.ndarray) -> Iterator[str]:
    """Episodes that the training split shares with a test split. Test splits may share one."""
    if len(np.unique(splits == "train")) < 2:
        raise NothingToCheckError("a leak takes both a training split and a test split")
    if len(np.unique(splits[episodes != ""] == "train")) < 2:
        raise NothingToCheckError("its contexts do not name their episodes")
    sides = np.where(splits == "train", "train", "a test split")
    yield from _in_two_splits("An episode is", episodes, sides, episodes)


def stored_id_faults(folder: Path) -> Iterator[str]:
    table = branch_table(folder / stored.CONTEXTS)
    yield from id_faults(texts(table.column("context_id")), texts(table.column("split")))


def stored_split_faults(folder: Path) -> Iterator[str]:
    table = branch_table(folder / stored.CONTEXTS)
    yield from split_faults(texts(table.column("episode")), texts(table.column("split")))


def unhashed_faults(folder: Path, manifest: stored.Manifest) -> Iterator[str]:
    """Files that are read by name, for which the manifest has no hash to check."""
    read = (stored.CONTEXTS, stored.INTERVENTIONS, stored.SNAPSHOTS, names.INFO, "videos/*/*/*.mp4")
    for path in (path for pattern in read for path in sorted(folder.glob(pattern))):
        if path.relative_to(folder).as_posix() not in manifest.files and path.name[0] != ".":
            yield f"{path} is not in the manifest."


def _batches(files: BranchFiles) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """The rows [N], every branch [N, K] and the ids of runs of contexts of one task."""
    manifest = files.manifest
    for run in select.runs(files.tasks, select.chunk_size(manifest.branches * manifest.horizon)):
        rows = np.arange(run.start, run.stop)
        slots = np.tile(np.arange(manifest.branches), (len(rows), 1))
        yield rows, slots, texts(files.contexts.take("context_id", rows))


def index_faults(files: BranchFiles) -> Iterator[str]:
    """Contexts whose rows of the interventions are not in their place."""
    misplaced: list[str] = []
    for rows, slots, ids in _batches(files):
        owners = texts(files.branch_column("context_id", rows, slots)).reshape(slots.shape)
        numbers = values(files.branch_column("branch_id", rows, slots)).reshape(slots.shape)
        misplaced.extend(ids[((owners != ids[:, None]) | (numbers != slots)).any(1)])
    yield from listed(f"{stored.INTERVENTIONS} does not follow {stored.CONTEXTS} at", misplaced)


def snapshot_faults(files: BranchFiles) -> Iterator[str]:
    """Snapshots that have a wrong hash, or that stand in two splits."""
    declared = texts(files.snapshot_table.take("sha256", np.arange(len(files.contexts))))
    wrong: list[str] = []
    for rows, slots, ids in _batches(files):
        hashes = np.array(snapshot_hashes(files.snapshots(rows)))
        cited = texts(files.branch_column("state_snapshot_hash", rows, slots[:, :1]))
        differs = (hashes != declared[rows]) | (hashes != cited)
        wrong.extend(ids[differs & ((declared[rows] != "") | (cited != ""))])
    if not wrong and (declared == "").all():
        raise NothingToCheckError("no context has one")
    yield from listed("A snapshot has a wrong hash", wrong)
    ids, splits = (texts(files.contexts.column(name)) for name in ("context_id", "split"))
    yield from _in_two_splits("The same snapshot is", declared, splits, ids)


def cited_start_faults(files: BranchFiles) -> Iterator[str]:
    """Contexts whose branches cite different snapshots."""
    different: list[str] = []
    is_cited = False
    for rows, slots, ids in _batches(files):
        cited = texts(files.branch_column("state_snapshot_hash", rows, slots)).reshape(slots.shape)
        different.extend(ids[(cited != cited[:, :1]).any(1)])
        is_cited |= bool((cited != "").any())
    if not is_cited or files.manifest.branches < 2:
        raise NothingToCheckError("no context has two branches that cite one")
    yield from listed("Branches have different starts, by their snapshot hashes", different)


def recorded_start_faults(files: BranchFiles) -> Iterator[str]:
    """Contexts with a branch whose first recorded state is not the context's start."""
    different: list[str] = []
    compared = 0
    for rows, slots, ids in _batches(files):
        task = files.manifest.tasks[files.tasks[rows[0]]]
        if not {"initial", "futures"} <= files.manifest.dtypes(task).keys():
            continue
        exists = files.steps[rows] > 0
        episodes, frames = (
            values(files.branch_column(name, rows, slots), empty=-1)[exists.ravel()]
            for name in ("episode_index", "start_frame")
        )
        states = files.lerobot.vectors(names.STATE, episodes, frames)[:, : task.layout.size]
        initial = files.context_array("initial", rows, task.layout.size)
        owners = np.nonzero(exists)[0]
        different.extend(ids[owners[(states != initial[owners]).any(1)]])
        compared += states.size
    if not compared:
        raise NothingToCheckError("no branch has a first state")
    yield from listed("Branches have different starts, by their first states", different)
