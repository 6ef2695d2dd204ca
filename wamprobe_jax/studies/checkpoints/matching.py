"""Finds a training run's checkpoints, and pairs each with its rows in a table of outcomes."""

import glob
import os
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from wamprobe_jax.comparing.steps import read_steps
from wamprobe_jax.comparing.table_groups import Group, listed, split_groups
from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.paths import expanded, natural_order
from wamprobe_jax.storage.user_tables import read_table
from wamprobe_jax.storage.user_tables.values import read_values
from wamprobe_jax.studies.checkpoints.settings import TableSettings

LEAST_CHECKPOINTS, MAX_CHECKPOINTS = 4, 2000
MAX_EPISODES_EACH = 10_000


class Checkpoint(NamedTuple):
    name: str
    """Its path from the folder that holds them all."""
    path: Path
    step: int | None = None


class Matched(NamedTuple):
    """The checkpoints that have outcomes, with those outcomes."""

    checkpoints: list[Checkpoint]
    """In the order of training."""
    outcomes: np.ndarray
    """[N, E]: each checkpoint's episodes, with NaN where it has none."""
    notes: list[str]


def _suffix(path: Path) -> str:
    """A file's suffix. A folder has none, and neither has `loss-0.25` or `net.step_100`."""
    is_suffix = re.match(r"\.[A-Za-z]", path.suffix) and not re.search(r"[-_=]\d", path.suffix)
    return path.suffix if is_suffix and not path.is_dir() else ""


def _in_folder(folder: Path, table: Path) -> list[Path]:
    """A folder's entries of the only kind that is frequent enough, without logs or configs."""
    kinds = defaultdict(list)
    for path in folder.glob("[!.]*"):
        if path.resolve() != table.resolve():
            kinds["*/" if path.is_dir() else f"*{_suffix(path)}"].append(path)
    many = sorted(kind for kind, paths in kinds.items() if len(paths) >= LEAST_CHECKPOINTS)
    if len(many) > 1:
        raise InputError(
            f"{folder} holds several kinds of entry that could be checkpoints: {listed(many)}. "
            f"Give a pattern in quotes, as in --checkpoints '{folder}/{many[0]}'."
        )
    return kinds[many[0]] if many else max(kinds.values(), key=len, default=[])


def find_checkpoints(given: Path, table: Path) -> list[Checkpoint]:
    """The files or folders in a folder, or those that match a pattern."""
    if given.is_dir():
        paths = _in_folder(given, table)
    else:
        paths = list(map(Path, glob.glob(str(given))))  # noqa: PTH207 (it may be absolute)
        if not paths:
            raise InputError(f"{given} is no folder, and as a pattern it matches nothing.")
    if not LEAST_CHECKPOINTS <= len(paths) <= MAX_CHECKPOINTS:
        raise InputError(
            f"This study takes {LEAST_CHECKPOINTS} to {MAX_CHECKPOINTS:,} checkpoints, and {given} "
            f"gives {len(paths):,}. Name the folder that holds them, or a pattern in quotes, as in "
            "'run/*/model.pt'."
        )
    paths = sorted((path.absolute() for path in paths), key=natural_order)
    root = os.path.commonpath([path.parent for path in paths])
    return [Checkpoint(path.relative_to(root).as_posix(), path) for path in paths]


def _with_steps(checkpoints: Sequence[Checkpoint], column: str) -> list[Checkpoint]:
    """Read the steps in the names. One with none, such as `last.pt`, does not hinder that."""
    names = [
        checkpoint.name
        for checkpoint in checkpoints
        if re.search(r"\d", checkpoint.name.removesuffix(_suffix(checkpoint.path)))
    ]
    reading = read_steps(names, label=column) if names else None
    steps = dict(zip(names, reading.steps, strict=True)) if reading else {}
    return [checkpoint._replace(step=steps.get(checkpoint.name)) for checkpoint in checkpoints]


def _spellings(checkpoint: Checkpoint) -> set[str]:
    """What a table may call it: its name with or without the suffix, its folder, or its step."""
    name = checkpoint.name
    names = {name, name.removesuffix(_suffix(checkpoint.path)), name.rpartition("/")[0] or name}
    return names | ({str(checkpoint.step)} if checkpoint.step is not None else set())


def _named_by(label: str, known: dict[str, list[Checkpoint]]) -> list[Checkpoint]:
    """The checkpoints that a table's label names.

    A label may also be a longer path, as on the machine that wrote the table.
    """
    if number := re.fullmatch(r"0*(\d+)(\.0*)?", label):
        return known.get(label) or known.get(number[1], [])
    parts = label.replace("\\", "/").rstrip("/").split("/")
    endings = ("/".join(parts[first:]) for first in range(len(parts)))
    return next((known[ending] for ending in endings if ending in known), [])


def _paired(
    checkpoints: Sequence[Checkpoint], groups: Sequence[Group], table: Path
) -> tuple[dict[Checkpoint, Group], list[str]]:
    """Each checkpoint's group, in the table's order, and the labels that name no checkpoint."""
    known = defaultdict(list)
    for checkpoint in checkpoints:
        for spelling in _spellings(checkpoint):
            known[spelling].append(checkpoint)
    pairs: dict[Checkpoint, Group] = {}
    unknown = []
    for group in groups:
        named = _named_by(group.name, known)
        if len(named) > 1:
            names = listed([checkpoint.name for checkpoint in named])
            raise InputError(
                f"{table}: {group.name!r} could be any of {names}. "
                "Put whole names in the table, or narrow --checkpoints with a pattern."
            )
        if not named:
            unknown.append(repr(group.name))
        elif (other := pairs.setdefault(named[0], group)) is not group:
            raise InputError(
                f"{table}: both {other.name!r} and {group.name!r} name {named[0].name}. Spell it "
                "one way, and keep only one run's rows."
            )
    return pairs, unknown


def _by_episode(groups: Sequence[Group], seed: int) -> np.ndarray:
    """The [N, E] outcomes. Where checkpoints share episode ids, a column is one episode."""
    most = max(len(group.values) for group in groups)
    if most > MAX_EPISODES_EACH:
        raise InputError(
            f"A checkpoint has {most:,} rows of outcomes, and the limit is {MAX_EPISODES_EACH:,}. "
            "Give one row for each episode or each checkpoint, and not for each step."
        )
    ids = sorted({id_ for group in groups if group.ids is not None for id_ in group.ids})
    columns = {id_: place for place, id_ in enumerate(ids)} if len(ids) <= 2 * most else {}
    table = np.full((len(groups), len(columns) or most), np.nan)
    random = np.random.default_rng(seed)
    for row, group in zip(table, groups, strict=True):
        if columns and group.ids is not None:
            row[[columns[id_] for id_ in group.ids]] = group.values
        else:
            # A group's values come sorted, which would make a column look like one episode.
            row[: len(group.values)] = random.permutation(group.values)
    return table


def _groups(settings: TableSettings, path: Path, notes: list[str]) -> list[Group]:
    """The rows of the table of outcomes, grouped by their checkpoint's label."""
    by, value, pair = settings.by, settings.value, settings.pair
    columns = [name for name in (by, value, pair) if name is not None]
    if len(set(columns)) < len(columns):
        raise InputError("--by, --value and --pair must name different columns.")
    table = read_table(path, columns, encoding=settings.encoding)
    values = read_values(table, value, decimal=settings.decimal)
    notes += table.notes
    groups = split_groups(table, values, value, (by, pair, None), notes, most=MAX_CHECKPOINTS)
    return [group for group in groups if len(group.values)]


def match(settings: TableSettings) -> Matched:
    """The checkpoints that have outcomes. Any other, or a row without one, is refused or noted."""
    if settings.checkpoints is None or settings.outcomes is None:
        raise InputError(
            "This study needs --checkpoints, a folder of them, and --outcomes, a table of what "
            "each one earned."
        )
    table = expanded(settings.outcomes)
    notes: list[str] = []
    checkpoints = _with_steps(find_checkpoints(expanded(settings.checkpoints), table), settings.by)
    pairs, unknown = _paired(checkpoints, _groups(settings, table, notes), table)
    lacking = [checkpoint.name for checkpoint in checkpoints if checkpoint not in pairs]
    faults = [
        f"{kind}: {listed(names)}."
        for kind, names in (("No checkpoint for", unknown), ("No outcome for", lacking))
        if names
    ]
    if len(pairs) < LEAST_CHECKPOINTS or (faults and settings.unmatched == "refuse"):
        remedy = "To study those alone, add --unmatched skip."
        if len(pairs) < LEAST_CHECKPOINTS:
            remedy = "It should hold their names, or the steps that are in their names."
        raise InputError(
            f"{table}: the column {settings.by!r} matches {len(pairs):,} of {len(checkpoints):,} "
            f"checkpoints. {remedy} {' '.join(faults)}"
        )
    if faults:
        notes.append(f"Left out, as unmatched. {' '.join(faults)}")
    chosen, steps = list(pairs), {checkpoint.step for checkpoint in pairs}
    if None in steps or len(steps) < len(chosen):
        notes.append(
            "The names do not give each checkpoint a step of its own, so the table's order is "
            "taken for that of training."
        )
        ordered = [checkpoint._replace(step=None) for checkpoint in chosen]
    else:
        ordered = chosen = sorted(chosen, key=lambda checkpoint: checkpoint.step or 0)
    return Matched(
        ordered, _by_episode([pairs[checkpoint] for checkpoint in chosen], settings.seed), notes
    )
