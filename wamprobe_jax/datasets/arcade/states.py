"""Converts between an episode's tensors and the flat states and actions of a task.

Files that `write_game` wrote describe their game's own task, so a model that is trained on them
also runs on the game. Any others get a layout with the same fields for every slot.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from wamprobe_jax.core.entities import ABSENT, EntityRows, entity_table
from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.layout import ActionSpec, Field, Layout
from wamprobe_jax.core.limits import check_range, check_version
from wamprobe_jax.core.task import Task
from wamprobe_jax.datasets.arcade import files
from wamprobe_jax.datasets.arcade.files import Tensors
from wamprobe_jax.storage.documents import checked, parse_json

OURS, VERSION = "wamprobe_jax", 1
"""The key of what we add to meta.json, and its version."""
_MAX_META_BYTES = 50_000_000
_UNIT = "screen"


def _recorded_task(game: str, slots: int) -> Task:
    """The task of other people's files, in which every slot has the same fields.

    The units of velocities are not published, so only positions count in distances.
    """
    fields = []
    for name in (f"entity{slot}" for slot in range(slots)):
        fields += [
            Field(name, 2, "object", unit=_UNIT, entity_type="entity"),
            Field(f"{name}_alive", 1, "object", "alive", "flag"),
            Field(f"{name}_velocity", 2, "object", "velocity", "stored units", 0),
            *(
                Field(f"{name}_{column}", 1, "object", "scalar", "stored units", 0)
                for column in files.GAMEPLAY_COLUMNS[game]
            ),
            Field(f"{name}_type", 1, "setting", "scalar", "id"),
            Field(f"{name}_mutable", 1, "setting", "flag", "flag"),
        ]
    fields.append(Field("globals", files.GLOBAL_WIDTH, "other", "scalar", "stored units", 0))
    axes = tuple(f"action{axis}" for axis in range(files.ACTION_WIDTH))
    bounds = (-1.0,) * len(axes), (1.0,) * len(axes)
    action = ActionSpec("autoworldmodel", axes, *bounds, no_op=None, control="unknown")
    return Task(f"autoworldmodel-{game}", Layout(tuple(fields), action, _UNIT))


def check_fits(layout: Layout, what: object) -> None:
    """Refuse a game's layout that the format has no room for."""
    columns = entity_table(layout).columns
    if columns.positions.shape[1] != 2 or len(layout.action.choices) != 1:
        raise InputError(f"{what} needs entities in a plane, and one discrete action.")
    check_range(f"The buttons of {what}", layout.action.choices[0], 1, files.ACTION_WIDTH)
    check_range(f"The globals of {what}", len(columns.globals), 0, files.GLOBAL_WIDTH)
    check_range(f"An entity's own fields in {what}", columns.own.shape[1], 0, files.GAMEPLAY_WIDTH)


@dataclass(frozen=True)
class Meta:
    """What meta.json says. `game_task` is None unless `write_game` wrote it."""

    slots: int
    game_task: Task | None

    @classmethod
    def read(cls, folder: Path) -> "Meta":
        meta = parse_json(path := folder / files.META, _MAX_META_BYTES)
        check_range(f"max_entities in {path}", meta.get("max_entities"), 1, files.MAX_ENTITIES)
        if OURS not in meta:
            return cls(meta["max_entities"], None)
        ours = checked(dict, meta[OURS], f"{OURS} in {path}")
        check_version(path, ours.get("schema_version"), VERSION)
        task = checked(Task, ours.get("task"), f"The task in {path}")
        check_fits(task.layout, path)
        if (count := len(entity_table(task.layout).fields)) != meta["max_entities"]:
            raise InputError(f"{path} has a task of {count} entities, which max_entities denies.")
        return cls(count, task)

    def task(self, game: str) -> Task:
        return self.game_task or _recorded_task(game, self.slots)

    def flattened(
        self, game: str, layout: Layout, episode: Tensors
    ) -> tuple[np.ndarray, np.ndarray]:
        """An episode's [T, D] states and [T, A] actions. Slots that it lacks are dead and fixed."""
        table, actions = entity_table(layout), episode["actions"]
        frames, count, _ = episode["states"].shape
        padding = (0, 0), (0, self.slots - count), (0, 0)
        states = np.pad(episode["states"], padding)
        if self.game_task:
            extras = states[..., files.FIRST_OWN :][..., : table.columns.own.shape[1]]
            actions = actions[:, : layout.action.choices[0]].argmax(1)[:, None].astype(np.int32)
        else:
            static = episode.get("type_ids", np.zeros(count, np.float32)), episode["mutable_mask"]
            settings = np.pad(np.broadcast_to(np.stack(static, 1), (frames, count, 2)), padding)
            extras = np.concatenate(
                [states[..., [*files.GAMEPLAY_COLUMNS[game].values()]], settings], 2
            )
        rows = EntityRows(
            positions=states[..., files.POSITION],
            velocities=states[..., files.VELOCITY],
            alive=states[..., files.ALIVE],
            own=extras,
            globals=episode["globals"][:, : len(table.columns.globals)],
        )
        return table.states(rows), actions


def episode_tensors(
    layout: Layout, states: np.ndarray, actions: np.ndarray, rewards: np.ndarray, ends: np.ndarray
) -> Tensors:
    """A game's [T, D] states, and the arrays of the T - 1 steps between them, in the format.

    A frame holds the action that follows it, and the reward and the end that led to it.
    """
    table = entity_table(layout)
    rows, count, frames = table.rows(states), len(table.fields), len(states)

    def widened(array: np.ndarray, width: int, dtype: type = np.float32) -> np.ndarray:
        padding = [(0, 0)] * (array.ndim - 1) + [(0, width - array.shape[-1])]
        return np.pad(array, padding).astype(dtype)

    parts = rows.positions, rows.alive[..., None], rows.velocities, rows.own
    extents = [field.extent or (0, 0) for field in table.fields]
    registry = np.hstack([extents, np.eye(len(table.types))[table.type_ids]])
    pressed = np.pad(layout.action.features(actions), ((0, 1), (0, 0)))
    return {
        "registry": widened(registry, files.REGISTRY_WIDTH),
        "states": widened(np.concatenate(parts, 2), files.STATE_WIDTH),
        "actions": widened(pressed, files.ACTION_WIDTH),
        "action_masks": widened(np.ones(pressed.shape), files.ACTION_WIDTH, bool),
        "globals": widened(rows.globals, files.GLOBAL_WIDTH),
        "global_masks": widened(np.ones(rows.globals.shape), files.GLOBAL_WIDTH, bool),
        "rewards": np.pad(rewards, (frames - len(rewards), 0)),
        "terminals": np.pad(ends, (frames - len(ends), 0)),
        "mutable_mask": table.mutable,
        "gameplay_mask": widened(table.columns.own != ABSENT, files.GAMEPLAY_WIDTH, bool),
        "type_ids": table.type_ids,
        "slot_ids": np.arange(count, dtype=np.int32),
    }
