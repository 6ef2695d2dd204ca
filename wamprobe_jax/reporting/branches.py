"""Paths side by side: a context's true and predicted branches, or an episode under each scorer."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from markupsafe import Markup

from wamprobe_jax.reporting.drawing import COLOURS, INK, Axis, Frame, label, picture, polyline

_SIDE, _LEFT, _TOP, _GAP, _WIDTH = 186, 46, 22, 14, 440
_START = 'text-anchor="start"'


def _end(x: float, y: float, colour: str, *, is_object: bool) -> str:
    if is_object:
        box = f'x="{x - 4:.1f}" y="{y - 4:.1f}" width="8" height="8"'
        return f'<rect {box} fill="{colour}" stroke="#fff" stroke-width=".8"/>'
    return f'<circle cx="{x}" cy="{y}" r="3" fill="#fff" stroke="{colour}" stroke-width="1.6"/>'


def _goal(x: float, y: float) -> str:
    return (
        f'<path d="M{x - 5:.1f} {y - 5:.1f}l10 10m0-10l-10 10" stroke="{INK}" stroke-width="1.6"/>'
    )


def _start(x: float, y: float) -> str:
    return f'<circle cx="{x}" cy="{y}" r="2.2" fill="{INK}"/>'


def _paths(
    frame: Frame, field: Mapping[str, Any], source: str, *, from_start: bool
) -> Iterator[str]:
    is_object, ends = field["role"] == "object", []
    for branch, path in reversed(list(enumerate(field[source]))):
        places, colour = frame.places(path), COLOURS[branch % len(COLOURS)]
        yield polyline(places, f'stroke="{colour}" stroke-width="{2.6 if is_object else 1.2}"')
        ends += [_end(*place, colour, is_object=is_object) for place in places[-1:]]
    yield from ends
    if from_start:
        yield from (_start(*place) for place in frame.places(field[source][0][:1]))


def _over_time(example: Mapping[str, Any]) -> dict[str, Any]:
    """The first field's first column against the step, for a state with no plane to draw."""
    field = example["fields"][0]
    return field | {
        source: [
            [(step, point[0]) for step, point in zip(steps, path, strict=True)]
            for steps, path in zip(example["steps"], field[source], strict=True)
        ]
        for source in ("truth", "predicted")
    }


def _legend(keys: Sequence[Sequence[tuple[Any, str]]], top: float) -> tuple[list[str], float]:
    """Rows of (a function that draws at a place, its text), wrapped. Also gives the bottom."""
    parts, y = [], top
    for row in keys:
        x = 14.0
        for draw, text in row:
            width = 24 + 6.2 * len(text)
            if x + width > _WIDTH and x > 14:
                x, y = 14, y + 16
            parts += [draw(x, y), label(x + 10, y + 4, text, f'{_START} fill="{INK}"')]
            x += width
        y += 17
    return parts, y - 6


def _square(x: Axis, y: Axis) -> tuple[Axis, Axis]:
    """One scale on both axes, so that directions are drawn truly."""
    half = max(x.high - x.low, y.high - y.low) / 2
    first, second = (Axis(sum(axis) / 2 - half, sum(axis) / 2 + half) for axis in (x, y))
    return first, second


def branch_picture(example: Mapping[str, Any], model: str) -> Markup | None:
    """An entry of examples.json, seen along its first two coordinates. None if it has no states."""
    if not example.get("fields") or not example["branches"]:
        return None
    fields = [
        f for f in example["fields"] if f["kind"] == "position" and len(f["truth"][0][0]) == 2
    ]
    fields = [field for field in fields if field["unit"] == fields[0]["unit"]]
    is_plane, goal = bool(fields), (example["settings"].get("goal") or [])[:2]
    goals = [goal] if is_plane and len(goal) == 2 else []
    fields = fields or [_over_time(example)]
    points = goals + [p for f in fields for path in f["truth"] + f["predicted"] for p in path]
    x, y = (Axis.around((point[column] for point in points), 0.07) for column in (0, 1))
    unit = f" ({fields[0]['unit']})" if fields[0]["unit"] else ""
    titles = (f"x{unit}", f"y{unit}") if is_plane else ("step", fields[0]["name"] + unit)
    if is_plane:
        spans = [{point[column] for point in points} for column in (0, 1)]
        # An axis along which nothing moves takes its scale from the other.
        x, y = (
            a if len(s) > 1 else Axis(a.low, a.low + 1e-3)
            for a, s in zip((x, y), spans, strict=True)
        )
        x, y = _square(x, y)

    parts = []
    for place, (source, title) in enumerate((("truth", "True"), ("predicted", "Predicted"))):
        frame = Frame(_LEFT + place * (_SIDE + _GAP), _TOP, _SIDE, _SIDE, x, y)
        parts.append(frame.axes(titles[0], None if place else titles[1], whole=not is_plane))
        title += f" by {model}" if place and len(model) <= 15 else ""
        parts.append(label(frame.left, 14, title, f'{_START} fill="{INK}" font-weight="600"'))
        parts += [_goal(*at) for at in frame.places(goals)]
        for field in fields:
            parts += _paths(frame, field, source, from_start=example["steps"][0][0] == 0)

    def line(colour: str) -> Any:
        return lambda x, y: polyline(
            [(x - 6, y), (x + 6, y)], f'stroke="{colour}" stroke-width="3"'
        )

    def end(*, is_object: bool) -> Any:
        return lambda x, y: _end(x, y, INK, is_object=is_object)

    actions = [
        (line(COLOURS[i % len(COLOURS)]), name) for i, name in enumerate(example["branches"])
    ]
    marks = [(_start, "start")] * (example["steps"][0][0] == 0)
    marks += [(end(is_object=f["role"] == "object"), f"{f['name']} ends") for f in fields]
    legend, bottom = _legend([actions, marks + [(_goal, "goal")] * len(goals)], _TOP + _SIDE + 45)
    title = f"True futures of {example['context_id']}, and those that {model} predicts"
    return picture(_WIDTH, bottom, title, parts + legend)


def episode_pictures(
    fields: Sequence[Mapping[str, Any]], scorers: Mapping[str, Mapping[str, Any]]
) -> list[Markup]:
    """One closed-loop episode under each scorer, on shared axes."""
    paths = {name: own["paths"] for name, own in scorers.items()}
    is_plane = all(len(path[0]) == 2 for own in paths.values() for path in own)
    unit = f" ({fields[0]['unit']})" if fields[0]["unit"] else ""
    titles = (f"x{unit}", f"y{unit}") if is_plane else ("step", fields[0]["name"] + unit)
    if not is_plane:
        paths = {name: [list(enumerate(p[0] for p in own[0]))] for name, own in paths.items()}
    points = [point for own in paths.values() for path in own for point in path]
    x, y = (Axis.around((point[column] for point in points), 0.07) for column in (0, 1))
    frame = Frame(_LEFT, 34, 140, 140, *(_square(x, y) if is_plane else (x, y)))

    def drawn(name: str) -> Iterator[str]:
        own = scorers[name]
        outcome = {None: "", 0: "failed, ", 1: "succeeded, "}[own["success"]]
        said = "unstable" if own["return"] is None else f"{outcome}return {own['return']:.3g}"
        yield frame.axes(*titles, most=3)
        yield label(4, 13, name[:28], f'{_START} fill="{INK}" font-weight="600"')
        yield label(4, 27, said, f'{_START} fill="{INK}"')
        for place, (field, path) in enumerate(zip(fields, paths[name], strict=False)):
            places, is_object = frame.places(path), field["role"] == "object"
            colour = COLOURS[place % len(COLOURS)]
            if field["role"] == "setting":
                yield from (_goal(*at) for at in places[:1])
            elif places:
                yield polyline(
                    places, f'stroke="{colour}" stroke-width="{2.6 if is_object else 1.2}"'
                )
                yield _start(*places[0]) + _end(*places[-1], colour, is_object=is_object)

    return [picture(194, 210, f"An episode under {name}", drawn(name)) for name in scorers]
