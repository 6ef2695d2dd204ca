"""The JSONL files of `wamprobe dataset-export`, as benchmarks."""

import dataclasses
import functools
import hashlib
import json
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import pydantic

from wamprobe_jax.bridges.wamprobe.worlds import PUSH_SIZE, WORLDS, World
from wamprobe_jax.core import limits
from wamprobe_jax.core.errors import InputError, unknown_name
from wamprobe_jax.core.hashing import digest
from wamprobe_jax.core.suite import FAMILIES, NO_OP, OTHER, BenchmarkInfo, Contexts, Suite
from wamprobe_jax.datasets import selection as select
from wamprobe_jax.runtime.config import Selection
from wamprobe_jax.storage.documents import checked
from wamprobe_jax.storage.user_tables import read_table

# Raise this with any change to the futures or returns that an export is given.
DYNAMICS_VERSION = 1
_KEYS = ("schema_version", "benchmark_id", "state_kind", "context", "actions", "record_sha256")
_Coordinate = Annotated[float, pydantic.Field(ge=-1e9, le=1e9)]
_Point = tuple[_Coordinate, _Coordinate]


class _Start(pydantic.BaseModel):
    effector_position: _Point
    object_position: _Point
    gripper_closed: bool
    object_attached: bool
    in_contact: bool


class _PointContext(pydantic.BaseModel):
    context_id: str
    position: _Point
    goal: _Point


class _HandContext(pydantic.BaseModel):
    context_id: str
    initial_state: _Start
    goal: _Point


class _PointAction(pydantic.BaseModel):
    name: str
    delta: _Point


class _HandAction(pydantic.BaseModel):
    name: str
    effector_delta: _Point
    close_gripper: bool


class _Record(pydantic.BaseModel):
    schema_version: Literal["0.1"]
    benchmark_id: str


class _PointRecord(_Record):
    state_kind: Literal["pointmass-2d"]
    context: _PointContext
    actions: list[_PointAction] = pydantic.Field(min_length=2, max_length=limits.MAX_BRANCHES)

    def numbers(self) -> tuple[tuple[float, ...], list[tuple[float, ...]]]:
        """The start as a state, and each action as a vector."""
        return (*self.context.position, *self.context.goal, 0), [a.delta for a in self.actions]


class _HandRecord(_Record):
    state_kind: Literal["manipulation-2d"]
    context: _HandContext
    actions: list[_HandAction] = pydantic.Field(min_length=2, max_length=limits.MAX_BRANCHES)

    def numbers(self) -> tuple[tuple[float, ...], list[tuple[float, ...]]]:
        """The start as a state, and each action as a vector."""
        start = self.context.initial_state
        flags = (start.gripper_closed, start.object_attached, start.in_contact)
        state = (*start.effector_position, *start.object_position, *flags, *self.context.goal, 0)
        return state, [(*action.effector_delta, action.close_gripper) for action in self.actions]


def _is_intact(record: dict[str, Any], checksum: object) -> bool:
    """Whether a record matches its checksum, as it is or with its integers read as floats.

    Tools such as jq save 0.0 as 0, which changes the text that is hashed but no value.
    """
    canonical = functools.partial(
        json.dumps, sort_keys=True, separators=(",", ":"), ensure_ascii=False
    )

    def matches(text: str) -> bool:
        return hashlib.sha256(text.encode(errors="replace")).hexdigest() == checksum

    text = canonical(record)
    return matches(text) or matches(canonical(json.loads(text, parse_int=float)))


@dataclass(frozen=True)
class Export:
    """[N] ids, [N, D] starts, [N, K, A] actions, and [N, K] marks of the actions that exist."""

    world: World
    content_hash: str
    ids: np.ndarray
    initial: np.ndarray
    actions: np.ndarray
    present: np.ndarray
    push_size: float


def read_export(path: Path) -> tuple[Export | None, list[str]]:
    """An export's sound records, if it has any, and a fault for each of the others."""
    if path.suffix.lower() in (".xml", ".mjcf"):
        raise InputError(
            f"{path} is a scene, which does not say what its state and action are. Give a YAML "
            "file that has `source: mjcf`, and under `options` its `scene_path`, `fields` and "
            "`action`. docs/how-to/publish-a-dataset.md shows one."
        )
    try:
        table = read_table(path, _KEYS)
    except InputError as error:
        raise InputError(
            f"{error} A benchmark file must be YAML, or JSONL from `wamprobe dataset-export`."
        ) from None
    records: dict[str, Any] = {}
    faults, world = [], None
    for row, cells in enumerate(zip(*map(table.cells, _KEYS), strict=True)):
        place, data = f"{path}, {table.place(row)}", dict(zip(_KEYS[:-1], cells, strict=False))
        try:
            if not _is_intact(data, cells[-1]):
                raise InputError(f"{place} does not match its record_sha256. Export it again.")
            if str(data["benchmark_id"]) not in WORLDS:
                unknown = unknown_name("WAMProbe benchmark", data["benchmark_id"], WORLDS)
                raise InputError(f"{place}: {unknown} An export holds no futures of its own.")
            world = world or WORLDS[data["benchmark_id"]]
            if data["benchmark_id"] != world.name:
                raise InputError(f"{place} is not of {world.name}. Keep one benchmark in a file.")
            record: Any = checked(_HandRecord if world.has_gripper else _PointRecord, data, place)
            if records.setdefault(record.context.context_id, record) is not record:
                raise InputError(f"{place} repeats the context {record.context.context_id!r}.")
        except InputError as fault:
            faults.append(str(fault))
    if world is None or not records:
        return None, faults

    starts, moves = zip(*(record.numbers() for record in records.values()), strict=True)
    counts = np.array([len(context_moves) for context_moves in moves])
    present = np.arange(counts.max())[None] < counts[:, None]
    actions = np.zeros((*present.shape, len(moves[0][0])))
    actions[present] = [move for context_moves in moves for move in context_moves]
    # The pusher's reach follows the benchmark's action scale, which only its actions show.
    pushes = [a for a in next(iter(records.values())).actions if a.name == "push-right"]
    push_size = pushes[0].effector_delta[0] if pushes and world.has_gripper else PUSH_SIZE
    content_hash = digest([record.model_dump() for record in records.values()])
    ids, initial = np.array(list(records)), np.array(starts, np.float64)
    return Export(world, content_hash, ids, initial, actions, present, push_size), faults


class ExportBenchmark:
    """A WAMProbe export as a benchmark.

    Futures are simulated in float64, as WAMProbe's are, and then rounded to float32.
    """

    def __init__(self, export: Export, selection: Selection, name: str | None) -> None:
        name, self._export = name or export.world.name, export
        select.chosen_splits(["test"], selection, name)
        count = select.context_count(len(export.ids), selection, name)
        actions, present = export.actions[:count], export.present[:count]
        families = np.where(present & ~actions.any(-1), NO_OP, OTHER).astype(np.int8)
        slots, wanted = select.branch_slots(families, selection, name)
        picked = (np.arange(count)[:, None], slots)
        self._actions, self._families = actions[picked], families[picked]
        self._present = present[picked] & wanted
        horizon = selection.horizon or export.world.horizon
        steps = slots.shape[1] * horizon
        limits.check_range("branches times horizon", steps, 1, limits.MAX_STEPS_PER_CONTEXT)
        task = export.world.task(horizon, float(np.abs(export.actions[..., :2]).max()))
        recipe = {"wamprobe_export": export.content_hash, "dynamics": DYNAMICS_VERSION}
        self.info = BenchmarkInfo(
            name=name,
            identity=digest([recipe, task, slots, wanted]),
            tasks=(task,),
            contexts=count,
            branches=slots.shape[1],
            horizon=horizon,
            history=1,
            holds=("actions", "futures", "initial", "history", "families", "returns"),
            families=tuple(
                FAMILIES[family]
                for family in (NO_OP, OTHER)
                if ((self._families == family) & self._present).any(1).all()
            ),
            splits=("test",),
            recipe=recipe,
        )

    def training(self, contexts: int) -> "ExportBenchmark":
        raise InputError(f"{self.info.name} is a WAMProbe export, which has no training split.")

    def chunks(self, *, snapshots: bool = False) -> Iterator[Suite]:
        export, horizon, (task,) = self._export, self.info.horizon, self.info.tasks
        size = select.chunk_size(self.info.branches * horizon)
        for rows in select.runs(np.zeros(self.info.contexts), size):
            ids, initial, actions = export.ids[rows], export.initial[rows], self._actions[rows]
            futures = export.world.rollout(initial, actions, horizon, export.push_size)
            returns = task.layout.evaluate(export.world.score, futures[:, :, -1], np)
            labels = (np.full(len(ids), text) for text in ("test", "start", task.instruction))
            suite = Suite(
                task,
                Contexts(ids, ids, *labels),
                valid=np.repeat(self._present[rows, :, None], horizon, axis=2),
                actions=np.repeat(actions[:, :, None], horizon, axis=2),
                futures=futures,
                initial=initial,
                history=initial[:, None],
                visible=np.ones_like(initial[:, None], bool),
                past_actions=actions[:, :0],
                families=self._families[rows],
                returns=returns * self._present[rows],
            )
            floats = {k: v for k, v in suite.arrays().items() if v.dtype == np.float64}
            yield dataclasses.replace(suite, **{k: v.astype(np.float32) for k, v in floats.items()})
