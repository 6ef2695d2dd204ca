"""What rescoring needs of episodes, wherever they are kept, and how a run's folder gives it."""

import contextlib
import functools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.formulas.formula import Vector
from wamprobe_jax.core.task import Task
from wamprobe_jax.rescoring import episode_fields
from wamprobe_jax.runtime.result import RESULT_VERSION, elsewhere_notes
from wamprobe_jax.storage.documents import read_json
from wamprobe_jax.storage.episodes import EPISODES_FOLDER, Part, state_columns, stored_parts
from wamprobe_jax.storage.run_folder import METADATA, RUN_VERSION


class Batch(NamedTuple):
    """Some fields of n episodes of T steps."""

    places: slice | np.ndarray
    """Which of the rollouts' episodes these n are."""
    fields: Mapping[str, Vector]
    """Float32 components, each [n, T], or [n, 1] if it is constant."""
    shape: tuple[int, int]
    valid: np.ndarray | None = None
    """[n, T], where lengths differ. A shorter episode repeats its last step."""

    def pieces(self, numbers: int) -> Iterator["Batch"]:
        """In runs of episodes that have about so many steps in all."""
        (count, steps), places = self.shape, self.places
        size = max(1, numbers // steps)
        for rows in (slice(start, min(start + size, count)) for start in range(0, count, size)):
            fields = {name: tuple(x[rows] for x in vector) for name, vector in self.fields.items()}
            valid = None if self.valid is None else self.valid[rows]
            piece: slice | np.ndarray
            if isinstance(places, slice):
                piece = slice(places.start + rows.start, places.start + rows.stop)
            else:
                piece = places[rows]
            yield Batch(piece, fields, (rows.stop - rows.start, steps), valid)


@dataclass(frozen=True)
class Rollouts:
    """One model's N episodes of one task."""

    benchmark: str
    model: str
    task: Task
    ids: pa.Array
    lengths: np.ndarray
    unstable: np.ndarray
    recorded: np.ndarray | None
    """[N] successes as they were judged at the time, with NaN where that is unknown."""
    batches: Callable[[Collection[str]], Iterator[Batch]]
    """Reads the named fields."""
    labels: Mapping[str, str] = field(default_factory=dict)
    """Its level of each of a table's other factors."""
    is_table: bool = False
    has_every_step: bool = True
    time_limit: int | None = None
    """A run's. A table does not show what its limit was."""
    terminated: np.ndarray | None = None
    """[N], where an environment ends its own episodes."""

    @property
    def group(self) -> str:
        """What its rates are listed under."""
        return ", ".join([self.model, *(f"{key}={value}" for key, value in self.labels.items())])


class Source(NamedTuple):
    """The rollouts of a run or a table, with what a reader should know of them."""

    rollouts: list[Rollouts]
    notes: list[str]
    warnings: list[str]


def _held(values: np.ndarray, last: np.ndarray) -> np.ndarray:
    """[n, T] values at the steps `last`, unless they are constant."""
    return values if values.shape[1] == 1 else np.take_along_axis(values, last, 1)


def _batches(parts: Sequence[Part], names: Collection[str]) -> Iterator[Batch]:
    """Read the named fields of stored episodes, a row group at a time."""
    fields = [field for field in parts[0].header.task.layout.fields if field.name in names]
    columns, done = ["unstable", *(name for stored in fields for name in state_columns(stored))], 0
    added = episode_fields.of(parts[0])
    added = {name: derived for name, derived in added.items() if name in names}
    columns += ["lengths", *(derived.column for derived in added.values())]
    for part in parts:
        for group in part.groups(columns):
            count, values = len(group["unstable"]), {}
            for stored in fields:
                # As when they were run, settings are those of the start, which is not judged.
                frames = slice(1) if stored.role == "setting" else slice(1, None)
                values[stored.name] = tuple(
                    group[name][:, frames] for name in state_columns(stored)
                )
            valid, steps = None, part.header.steps
            if "lengths" in group:
                ends, every = group["lengths"][:, None], np.arange(steps)[None]
                valid, last = every < ends, np.minimum(every, ends - 1)
                values |= {name: (derived.values(group, every),) for name, derived in added.items()}
                values = {
                    name: tuple(_held(x, last) for x in vector) for name, vector in values.items()
                }
            yield Batch(slice(done, done + count), values, (count, steps), valid)
            done += count


def _rollouts(parts: Sequence[Part]) -> Rollouts:
    """The stored parts of one model and task, checked and joined."""
    header = parts[0].header
    kind = (header, episode_fields.of(parts[0]))
    if other := next(
        (part for part in parts if (part.header, episode_fields.of(part)) != kind), None
    ):
        raise InputError(
            f"{parts[0].path} and {other.path} differ in their task or their number of steps, so "
            "they come from different runs. Run it again into an empty folder."
        )
    columns = ["id", "unstable", "successes", "lengths", "terminated"]
    groups = [group for part in parts for group in part.groups(columns)]
    ids = pa.concat_arrays([group["id"] for group in groups])
    if pc.count_distinct(ids).as_py() < len(ids):
        counts = pc.value_counts(ids)
        twice = counts.field("values").filter(pc.greater(counts.field("counts"), 1))[0].as_py()
        raise InputError(f"{parts[0].path.parent} holds the episode {twice!r} more than once.")
    held = (name for name in columns[1:] if all(name in group for group in groups))
    joined = {name: np.concatenate([group[name] for group in groups]) for name in held}
    return Rollouts(
        header.benchmark,
        header.model,
        episode_fields.task_of(parts[0]),
        ids,
        lengths=joined.get("lengths", np.broadcast_to(header.steps, len(ids))),
        unstable=joined["unstable"],
        recorded=joined.get("successes"),
        batches=functools.partial(_batches, parts),
        time_limit=header.steps,
        terminated=joined.get("terminated"),
    )


def read_run(folder: Path) -> Source:
    """The episodes of a run's folder, or of an `episodes` folder itself."""
    parts = stored_parts(folder / EPISODES_FOLDER) or stored_parts(folder)
    if not parts:
        raise InputError(
            f"{folder} holds no stored episodes. Give the folder of a `wamprobe-jax mpc` run, or "
            "a table of episodes."
        )
    grouped: dict[tuple[str, str, str], list[Part]] = {}
    for part in parts:
        header = part.header
        grouped.setdefault((header.benchmark, header.model, header.task.name), []).append(part)
    rollouts, warnings = [_rollouts(group) for group in grouped.values()], []
    metadata, notes = folder / METADATA, []
    if metadata.exists() and read_json(metadata, version=RUN_VERSION).get("status") != "complete":
        warnings.append(f"The run in {folder} did not finish. These are its episodes so far.")
    elif (folder / "summary.json").exists():
        summary = read_json(folder / "summary.json", version=RESULT_VERSION)
        # Another kind of summary can neither order nor vouch for the episodes.
        with contextlib.suppress(KeyError, TypeError, AttributeError):
            order = [
                (name, model) for name, models in summary["results"].items() for model in models
            ]
            for name, model in order:
                held = sum(len(r.ids) for r in rollouts if (r.benchmark, r.model) == (name, model))
                if held != (run := summary["benchmarks"][name]["episodes"]):
                    warnings.append(
                        f"{folder} holds {held:,} episodes of {model} on {name}, but the run had "
                        f"{run:,}. Run it again to restore them."
                    )
            places = {key: place for place, key in enumerate(order)}
            rollouts.sort(key=lambda run: places.get((run.benchmark, run.model), len(places)))
            notes = elsewhere_notes(summary["results"])
    return Source(rollouts, notes, warnings)
