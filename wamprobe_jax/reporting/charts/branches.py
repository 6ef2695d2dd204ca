"""Paths side by side: a context's true and predicted branches, or an episode under each scorer."""

import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from markupsafe import Markup

from wamprobe_jax.reporting.charts import lettering, palette
from wamprobe_jax.reporting.charts.drawing import (
    START,
    WIDTH,
    Axis,
    Frame,
    Key,
    heading,
    label,
    left_margin,
    legend,
    picture,
    polyline,
    sample_line,
)
from wamprobe_jax.reporting.charts.palette import FAINT, INK, SHAPES, STAR
from wamprobe_jax.reporting.glossary import Json
from wamprobe_jax.reporting.text import axis_title

_TOP, _GAP, _RIGHT = 36, 12, 5
# The least side of a plot, by which its y title is wrapped before the margin is known.
_LEAST_SIDE = 100
_ROW, _SHOWN_CHOICES = 92, 14
_EPISODE_WIDTH, _MOST_POINTS = (WIDTH - 8) // 2, 200


def _goal(x: float, y: float) -> str:
    return (
        f'<path d="M{x - 5:.1f} {y - 5:.1f}l10 10m0-10l-10 10" stroke="{INK}" stroke-width="1.6"/>'
    )


def _stop(x: float, y: float) -> str:
    """The mark of an episode's end. It stands just past the path's last marker."""
    return f'<path class="stop" d="M{x + 6:.1f} {y - 5:.1f}v10" stroke="{INK}" stroke-width="2"/>'


def _start(x: float, y: float) -> str:
    return f'<circle cx="{x}" cy="{y}" r="2.2" fill="{INK}"/>'


def _stroke(fields: Sequence[Json], place: int, colour: str) -> str:
    """A path's line style. An object's is thick, and further fields of one role are dashed."""
    role = fields[place]["role"]
    earlier = sum(field["role"] == role for field in fields[:place])
    return palette.stroke(colour, 2.6 if role == "object" else 1.2, earlier)


def _end(field: Json, outline: str, colour: str, x: float, y: float) -> str:
    return palette.shape(outline, colour, x, y, hollow=field["role"] != "object")


def _field_key(fields: Sequence[Json], place: int, outline: str, colour: str) -> Key:
    field, line = fields[place], sample_line(_stroke(fields, place, colour), 9)
    return line + _end(field, outline, colour, 9, 0), field["name"]


def _is_shared(paths: Sequence[Any]) -> bool:
    """Whether all branches coincide, and so would seem to be the one that is drawn last."""
    return len(paths) > 1 and all(path == paths[0] for path in paths)


def _paths(frame: Frame, fields: Sequence[Json], source: str, *, from_start: bool) -> Iterator[str]:
    """Every field's path in every branch, from `source`, with the markers on top."""
    ends, starts = [], []
    for place, field in enumerate(fields):
        paths = field[source]
        looks = [(path, *palette.look(n)) for n, path in enumerate(paths)][::-1]
        for path, outline, colour in [(paths[0], STAR, FAINT)] if _is_shared(paths) else looks:
            places = frame.places(path)
            yield polyline(places, _stroke(fields, place, colour))
            ends += [_end(field, outline, colour, *at) for at in places[-1:]]
        starts += [_start(*at) for at in frame.places(paths[0][:1]) if from_start]
    yield from (*ends, *starts)


def _over_time(example: Json, field: Json) -> dict[str, Any]:
    """A field's first column against the step, for a state with no plane to draw."""
    return dict(field) | {
        source: [
            [(step, point[0]) for step, point in zip(steps, path, strict=True)]
            for steps, path in zip(example["steps"], field[source], strict=True)
        ]
        for source in ("truth", "predicted")
    }


def _axes(points: Sequence[Any], *, is_plane: bool) -> tuple[Axis, Axis]:
    """Axes around the points. A plane has one scale on both, so that directions are true."""
    columns = [[point[n] for point in points if point[n] is not None] or [0] for n in (0, 1)]
    if not is_plane:
        return Axis.around(columns[0], 0.07, whole=True), Axis.around(columns[1], 0.07)
    spans = [(min(column), max(column)) for column in columns]
    half = max(0.57 * max(high - low for low, high in spans), 5e-4)
    x, y = (Axis.around([sum(span) / 2 - half, sum(span) / 2 + half]) for span in spans)
    return x, y


def _titles(field: Json, *, is_plane: bool) -> tuple[str, str]:
    unit = "unscaled" if field["unit"] == "native" else field["unit"]
    if is_plane:
        return axis_title("x", unit), axis_title("y", unit)
    # A long title then wraps before a column's number, and not inside it.
    name = (
        field["name"].replace("[", " [") if lettering.width(field["name"]) > _ROW else field["name"]
    )
    return "step", axis_title(name, unit)


def _spelt(choices: Sequence[Sequence[int]]) -> str:
    """The first few of a branch's discrete actions, as text.

    >>> _spelt([[1], [0]]), _spelt([[1, 0, 2]] * 9)
    ('1 0', '1,0,2 1,0,2 1,0,2 1,0,2 …')
    """
    most = max(1, _SHOWN_CHOICES // len(choices[0]))
    shown = " ".join(",".join(map(str, choice)) for choice in choices[:most])
    return f"{shown} …" if len(choices) > most else shown


def named_branches(example: Json, *, has_arm: bool) -> Json:
    """The example with a label for each branch: its family, then its choices or else a number.

    >>> named_branches({"branches": ["no_op", "random", "random"]}, has_arm=True)
    {'branches': ['no_op', 'random 1', 'random 2']}
    """
    names = ["policy" if n == "expert" and not has_arm else n for n in example["branches"]]
    if choices := example.get("choices"):
        names = [f"{name}: {_spelt(chosen)}" for name, chosen in zip(names, choices, strict=True)]
    else:
        names = [
            f"{name} {names[: place + 1].count(name)}" if names.count(name) > 1 else name
            for place, name in enumerate(names)
        ]
    return {**example, "branches": names}


def _branch_keys(
    example: Json, fields: Sequence[Json], *, is_plane: bool, has_goal: bool
) -> list[list[Key]]:
    def action(outline: str, colour: str, name: str) -> Key:
        line = sample_line(palette.stroke(colour, 1.8), 9)
        return line + palette.shape(outline, colour, 9, 0, hollow=False), name

    actions = [action(*palette.look(n), name) for n, name in enumerate(example["branches"])]
    if any(_is_shared(field[source]) for field in fields for source in ("truth", "predicted")):
        actions.append(action(STAR, FAINT, "every action"))
    marks = [_field_key(fields, place, SHAPES[0], INK) for place in range(len(fields))]
    marks = marks if is_plane else []
    if example["steps"][0][0] == 0:
        marks.append((_start(9, 0), "start"))
    if any(example.get("ends", ())):
        marks.append((_stop(3, 0), "the true episode ends"))
    return [actions, [*marks, (_goal(9, 0), "goal")] if has_goal else marks]


def _stops(frame: Frame, example: Json, paths: Sequence[Any]) -> Iterator[str]:
    for path, end in zip(paths, example.get("ends", ()), strict=False):
        yield from (_stop(*at) for at in frame.places(path[-1:]) if end)


def _planar_fields(example: Json) -> list[Json]:
    """The positions that share one plane, or none where `columns` are drawn over time."""
    fields = [] if example.get("columns") else example["fields"]
    fields = [f for f in fields if f["kind"] == "position" and len(f["truth"][0][0]) == 2]
    return [field for field in fields if field["unit"] == fields[0]["unit"]]


def branch_picture(example: Json, model: str) -> Markup | None:
    """An entry of examples.json, true beside predicted. None if it has no states.

    Positions are seen along their first two coordinates. Other states get a row for each column.
    """
    if not example.get("fields") or not example["branches"]:
        return None
    planar, goal = _planar_fields(example), (example["settings"].get("goal") or [])[:2]
    is_plane, goals = bool(planar), [goal] if planar and len(goal) == 2 else []
    columns = example.get("columns") or example["fields"][:1]
    rows: list[list[Json]] = [planar] if planar else [[_over_time(example, c)] for c in columns]
    points = (
        [p for f in row for path in f["truth"] + f["predicted"] for p in path] for row in rows
    )
    axes = [_axes(goals + row_points, is_plane=is_plane) for row_points in points]
    titles = [_titles(row[0], is_plane=is_plane) for row in rows]
    least = _ROW if len(rows) > 1 else _LEAST_SIDE
    left = max(left_margin(y, pair[1], least) for (_, y), pair in zip(axes, titles, strict=True))
    side, count, parts = (WIDTH - left - _GAP - _RIGHT) // 2, len(example["branches"]), []
    starts, top = (left, left + side + _GAP), _TOP
    captions = f"{count} actions" if count > 1 else "1 action", f"by {model}"
    for start, title, caption in zip(starts, ("True", "Predicted"), captions, strict=True):
        caption = lettering.shortened(caption, side + _RIGHT)
        parts.append(heading(start, 13, title, side))
        parts.append(label(start, 27, caption, f'{START} fill="{FAINT}"'))
    for fields, (x, y), (x_title, y_title) in zip(rows, axes, titles, strict=True):
        for start, source in zip(starts, ("truth", "predicted"), strict=True):
            frame = Frame(start, top, side, _ROW if len(rows) > 1 else side, x, y)
            parts.append(frame.axes(x_title, y_title if source == "truth" else None))
            parts += [_goal(*at) for at in frame.places(goals)]
            parts += _paths(frame, fields, source, from_start=example["steps"][0][0] == 0)
            parts += _stops(frame, example, fields[0][source])
        top = math.ceil(frame.bottom(x_title)) + 6
    every = [field for fields in rows for field in fields]
    keys = _branch_keys(example, every, is_plane=is_plane, has_goal=bool(goals))
    drawn_keys, bottom = legend(keys, frame.bottom(x_title))
    title = f"True futures of {example['context_id']}, and those that {model} predicts"
    return picture(WIDTH, bottom, title, parts + drawn_keys)


def _is_plane(scorers: Mapping[str, Json]) -> bool:
    return all(len(path[0]) == 2 for episode in scorers.values() for path in episode["paths"])


def _sparse(path: Sequence[Any]) -> list[Any]:
    """A long path with fewer points, and with its last."""
    return [*path[: -1 : math.ceil(len(path) / _MOST_POINTS)], path[-1]]


def episode_key(fields: Sequence[Json]) -> Markup:
    """The legend of `episode_pictures`."""
    keys: list[Key] = [
        (_goal(9, 0), field["name"])
        if field["role"] == "setting"
        else _field_key(fields, place, *palette.look(place))
        for place, field in enumerate(fields)
    ]
    parts, bottom = legend([[*keys, (_start(9, 0), "start")]], 0)
    return picture(WIDTH, bottom, "Legend", parts)


def episode_pictures(fields: Sequence[Json], scorers: Mapping[str, Json]) -> list[Markup]:
    """One closed-loop episode under each scorer, on shared axes."""
    is_plane = _is_plane(scorers)
    paths = {
        name: [_sparse(path) for path in episode["paths"]]
        if is_plane
        else [_sparse([(step, point[0]) for step, point in enumerate(episode["paths"][0])])]
        for name, episode in scorers.items()
    }
    points = [point for drawn_paths in paths.values() for path in drawn_paths for point in path]
    x, y = _axes(points, is_plane=is_plane)
    x_title, y_title = _titles(fields[0], is_plane=is_plane)
    left = left_margin(y, y_title, 0.8 * _LEAST_SIDE)
    side = _EPISODE_WIDTH - left - _RIGHT
    frame = Frame(left, _TOP, side, side, x, y)

    def drawn(name: str) -> Iterator[str]:
        episode = scorers[name]
        outcome = {None: "", 0: "failed, ", 1: "succeeded, "}[episode["success"]]
        caption = (
            "unstable" if episode["return"] is None else f"{outcome}return {episode['return']:.3g}"
        )
        yield frame.axes(x_title, y_title)
        yield heading(2, 13, name, _EPISODE_WIDTH - 4)
        yield label(
            2, 27, lettering.shortened(caption, _EPISODE_WIDTH - 2), f'{START} fill="{INK}"'
        )
        for place, (field, path) in enumerate(zip(fields, paths[name], strict=False)):
            places, (outline, colour) = frame.places(path), palette.look(place)
            if field["role"] == "setting":
                yield from (_goal(*at) for at in places[:1])
            elif places:
                yield polyline(places, _stroke(fields, place, colour))
                yield _end(field, outline, colour, *places[-1])
                yield _start(*places[0])

    height = frame.bottom(x_title) + 2
    return [picture(_EPISODE_WIDTH, height, f"An episode under {n}", drawn(n)) for n in scorers]
