"""Keeps a typical context and the worst one of each model, for the report to draw."""

import base64
import io
from collections.abc import Sequence
from typing import Any, NotRequired, TypedDict

import numpy as np
from PIL import Image

from wamprobe_jax.catalog.metrics import ERROR_METRICS
from wamprobe_jax.catalog.metrics.proposals import CONSISTENCY
from wamprobe_jax.core.entities import is_planar_game
from wamprobe_jax.core.layout import Field
from wamprobe_jax.core.suite import FAMILIES
from wamprobe_jax.evaluation.scenes import described_entities, scene
from wamprobe_jax.evaluation.scoring import BatchScores, means_of
from wamprobe_jax.evaluation.signals import Signals
from wamprobe_jax.evaluation.signals.futures import unit_range
from wamprobe_jax.placement import fetched
from wamprobe_jax.simulation.pytrees import take, take_contexts

_BRANCHES, _STEPS, _COLUMNS = 8, 48, 2
_TELLING_COLUMNS, _CHOICES, _SCENE_BRANCHES = 3, 24, 3
_STRIP_BRANCHES, _STRIP_FRAMES, _STRIP_HEIGHT = 3, 6, 96


class Example(TypedDict):
    """One context as `examples.json` holds it. Lists have an item for each shown branch."""

    context_id: str
    task: str
    phase: str
    metric: str
    value: float
    branches: list[str]
    choices: NotRequired[list[list[list[int]]]]
    ends: NotRequired[list[int | None]]
    steps: NotRequired[list[list[int]]]
    fields: NotRequired[list["_FieldPaths"]]
    settings: NotRequired[dict[str, list[float] | None]]
    columns: NotRequired[list["_FieldPaths"]]
    entities: NotRequired[list[dict[str, Any]]]
    scenes: NotRequired[list[dict[str, Any]]]
    strips: NotRequired[list["_Strip"]]


class _FieldPaths(TypedDict):
    name: str
    role: str
    kind: str
    unit: str
    truth: list[list[list[float]]]
    """[branch, step, column]"""
    predicted: list[list[list[float]]]


class _Strip(TypedDict):
    """A few frames of one branch, side by side, as PNGs in base64."""

    steps: list[int]
    truth: str
    predicted: str


def _spread_out(size: int, count: int) -> np.ndarray:
    """At most `count` evenly spaced positions, ending with the last."""
    return np.unique(np.linspace(size - 1, 0, min(size, count)).round().astype(int))


def _png(frames: np.ndarray) -> str:
    """[F, height, width, C] frames side by side, in base64."""
    strip = (unit_range(np.concatenate(frames, axis=1)) * 255).round().astype(np.uint8)
    image = Image.fromarray(strip[..., :3] if strip.shape[2] >= 3 else strip[..., 0])
    image.thumbnail((image.width, _STRIP_HEIGHT))
    stream = io.BytesIO()
    image.save(stream, "PNG")
    return base64.b64encode(stream.getvalue()).decode()


def _telling_columns(signals: Signals, branches: np.ndarray) -> list[int]:
    """The two columns that the action moves most, and of the rest the worst predicted."""
    weights = np.concatenate([field.weights for field in signals.layout.fields])
    valid = signals["valid"][0, branches, :, None]
    truth, predicted = (
        np.where(valid, signals[name][0, branches], 0) * weights
        for name in ("true_whole_states", "whole_states")
    )
    middle = truth.sum(0) / np.maximum(valid.sum(0), 1)
    effects, errors = (
        np.abs(gap).sum((0, 1)) for gap in (valid * (truth - middle), predicted - truth)
    )
    scored = np.flatnonzero(weights).tolist()
    moved = sorted(scored, key=lambda column: (-effects[column], -errors[column]))
    rest = sorted(moved[_TELLING_COLUMNS - 1 :], key=lambda column: -errors[column])
    return [*moved[: _TELLING_COLUMNS - 1], *rest[:1]]


def _add_paths(example: Example, signals: Signals, branches: np.ndarray) -> None:
    """Add the first two columns of each scored field, with the start first where there is one.

    A state with no place in a plane or a room also gives its most telling `columns`.
    """
    suite, layout, lengths = signals.suite, signals.layout, signals["valid"][0].sum(1)
    start = None if suite.initial is None else suite.initial[0]
    shown = [_spread_out(lengths[branch], _STEPS) for branch in branches]

    def paths(signal: str, columns: Sequence[int]) -> list[list[list[float]]]:
        states = signals[signal][0]
        whole = [states[branch, frames] for branch, frames in zip(branches, shown, strict=True)]
        whole = whole if start is None else [np.vstack([start, path]) for path in whole]
        return [path[:, columns].astype(float).round(5).tolist() for path in whole]

    def drawn(field: Field, name: str, columns: Sequence[int]) -> _FieldPaths:
        return {
            "name": name,
            "role": field.role,
            "kind": field.kind,
            "unit": field.unit,
            "truth": paths("true_whole_states", columns),
            "predicted": paths("whole_states", columns),
        }

    def column(number: int) -> _FieldPaths:
        field, place = [(f, n) for f in layout.fields for n in range(f.size)][number]
        return drawn(field, f"{field.name}[{place}]" if field.size > 1 else field.name, [number])

    def at_start(name: str) -> list[float] | None:
        return None if start is None else start[layout.columns(name)].tolist()

    steps, first = np.array(signals.scoring.steps), [] if start is None else [0]
    example |= {
        "steps": [first + steps[frames].tolist() for frames in shown],
        "fields": [
            drawn(field, field.name, range(layout.size)[layout.columns(field.name)][:_COLUMNS])
            for field in layout.scored()[:8]
        ],
        "settings": {f.name: at_start(f.name) for f in layout.fields if f.role == "setting"},
    }
    if not any(f.kind == "position" and f.size in (2, 3) for f in layout.scored()[:8]):
        example["columns"] = list(map(column, _telling_columns(signals, branches)))


def _add_scenes(example: Example, signals: Signals, branches: np.ndarray) -> None:
    """Add a game's entities, and their true and predicted paths in the first few branches."""
    layout, initial = signals.layout, signals.suite.initial

    def of_branch(branch: int) -> dict[str, Any]:
        frames = _spread_out(signals["valid"][0, branch].sum(), _STEPS)
        shown: dict[str, Any] = {"step": signals.scoring.steps[frames[-1]]}
        for source, signal in (("truth", "true_whole_states"), ("predicted", "whole_states")):
            states = signals[signal][0, branch, frames]
            shown[source] = scene(
                layout, states if initial is None else np.vstack([initial, states])
            )
        return shown

    example["entities"] = described_entities(layout)
    example["scenes"] = list(map(of_branch, branches[:_SCENE_BRANCHES]))


def _add_episodes(example: Example, signals: Signals, branches: np.ndarray) -> None:
    """Add each branch's first discrete choices, and the step that ends its episode, if one does."""
    suite = signals.suite
    lengths = suite.valid[0].sum(1)
    if suite.actions is not None and signals.layout.action.choices:
        by_branch = (suite.actions[0, branch, : lengths[branch]] for branch in branches)
        example["choices"] = [actions[:_CHOICES].astype(int).tolist() for actions in by_branch]
    if suite.terminated is not None:
        has_ended = suite.terminated[0].any(1)
        example["ends"] = [int(lengths[k]) if has_ended[k] else None for k in branches]


def _strips(signals: Signals, branches: np.ndarray) -> list[_Strip]:
    """A few true and predicted frames of the first branches."""
    lengths = signals["valid"][0].sum(1)
    strips: list[_Strip] = []
    for branch in branches[:_STRIP_BRANCHES]:
        frames = _spread_out(lengths[branch], _STRIP_FRAMES)
        strips.append(
            {
                "steps": np.array(signals.scoring.steps)[frames].tolist(),
                "truth": _png(signals.output("true_future")[0, branch, frames]),
                "predicted": _png(signals.output("future")[0, branch, frames]),
            }
        )
    return strips


def _example(batch: Signals, row: int, metric: str, value: float) -> Example:
    """One row of a batch, in the form from which a report draws it."""
    rows, is_own = np.array([row]), metric == CONSISTENCY.name
    suite, outputs = fetched((take_contexts(batch.suite, rows), take(batch.outputs, rows)))
    signals = Signals(batch.scoring, suite, outputs)
    signals = signals["execution"] if is_own else signals
    branches = np.flatnonzero(signals["branches"][0])[:_BRANCHES]
    families = signals.suite.families
    example: Example = {
        "context_id": str(suite.contexts.ids[0]),
        "task": suite.task.name,
        "phase": str(suite.contexts.phases[0]),
        "metric": metric,
        "value": value,
        "branches": [
            f"branch {b}" if families is None else FAMILIES[families[0, b]] for b in branches
        ],
    }
    if is_own:
        example["branches"] = ["its own action"]
    else:
        _add_episodes(example, signals, branches)
    if batch.scoring.states_from:
        add_states = _add_scenes if is_planar_game(signals.layout) else _add_paths
        add_states(example, signals, branches)
    if batch.scoring.future == "pixels":
        example["strips"] = _strips(signals, branches)
    return example


def update_examples(examples: dict[str, Example], batch: Signals, scores: BatchScores) -> None:
    """Update a model's examples from one scored batch.

    The typical one has the median error of the first batch, and the worst the largest of all.
    """
    values = dict(zip((mean.name for mean in means_of(batch.scoring)), scores.values, strict=True))
    metric = next((name for name in ERROR_METRICS if name in values), None)
    if metric is None or not (batch.scoring.states_from or batch.scoring.future == "pixels"):
        return
    errors = values[metric]
    kept = np.flatnonzero(~np.isnan(errors))
    if not len(kept):
        return
    if "typical" not in examples:
        row = kept[np.argsort(errors[kept], kind="stable")[len(kept) // 2]]
        examples["typical"] = _example(batch, row, metric, float(errors[row]))
    row = kept[errors[kept].argmax()]
    if "worst" not in examples or errors[row] > examples["worst"]["value"]:
        examples["worst"] = _example(batch, row, metric, float(errors[row]))
