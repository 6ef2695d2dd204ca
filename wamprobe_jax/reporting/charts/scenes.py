"""A game's screen: each living entity at its own size, with a trail of where it has just been."""

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from markupsafe import Markup

from wamprobe_jax.reporting.charts import lettering, palette
from wamprobe_jax.reporting.charts.drawing import (
    START,
    WIDTH,
    Key,
    heading,
    label,
    legend,
    picture,
    polyline,
    sample_line,
)
from wamprobe_jax.reporting.charts.palette import FAINT, INK
from wamprobe_jax.reporting.glossary import Json

_SIDE, _GAP, _EDGE = 168, 12, 4
_SCENERY = ("#dfe3e9", "#c3cad4", "#aab3c0", "#8f9aaa")
# In screens: the size of an entity that states none, and a move that is a respawn or a wrap.
_USUAL_EXTENT, _JUMP = (0.03, 0.03), 0.2


def _paints(entities: Sequence[Json]) -> dict[str, str]:
    """The colour of each type. Those that never change are grey."""
    colours, greys = map(palette.colour, itertools.count()), itertools.cycle(_SCENERY)
    roles = {entity["type"]: entity["role"] for entity in entities}
    return {name: next(greys if role == "setting" else colours) for name, role in roles.items()}


def _trails(path: Sequence[Any]) -> Iterator[list[Any]]:
    """The stretches of a path along which an entity is alive and does not jump."""
    stretch: list[Any] = []
    for point in [*path, None]:
        if stretch and (point is None or math.dist(point, stretch[-1]) > _JUMP):
            if len(stretch) > 1:
                yield stretch
            stretch = []
        if point is not None:
            stretch.append(point)


def _screen(entities: Sequence[Json], scene: Sequence[Any], left: float, top: float) -> str:
    """One scene on the unit square. A nested picture cuts off whatever lies outside it."""
    paints = _paints(entities)
    scenery: list[str] = []
    trails: list[str] = []
    boxes: list[str] = []

    def place(point: Sequence[float]) -> tuple[float, float]:
        return round(_SIDE * point[0], 1), round(_SIDE * (1 - point[1]), 1)

    # The player comes first in a table, and is drawn last.
    for entity, path in reversed(list(zip(entities, scene, strict=True))):
        colour, is_fixed = paints[entity["type"]], entity["role"] == "setting"
        trails += [
            polyline(map(place, trail), palette.stroke(colour, 0.8)) for trail in _trails(path)
        ]
        if path[-1] is not None:
            x, y = place(path[-1])
            width, height = (_SIDE * length for length in entity["extent"] or _USUAL_EXTENT)
            outline = f' stroke="{INK}"' if entity["role"] == "player" else ""
            (scenery if is_fixed else boxes).append(
                f'<rect x="{x - width / 2:.1f}" y="{y - height / 2:.1f}" width="{width:.1f}" '
                f'height="{height:.1f}" fill="{colour}"{outline}/>'
            )
    square = f'x="{left}" y="{top}" width="{_SIDE}" height="{_SIDE}"'
    return (
        f'<svg class="screen" {square}>{"".join([*scenery, *trails, *boxes])}</svg>'
        f'<rect {square} fill="none" stroke="#b9c1cc"/>'
    )


def _keys(entities: Sequence[Json]) -> list[Key]:
    players = {entity["type"] for entity in entities if entity["role"] == "player"}
    keys = [
        (
            f'<rect x="4" y="-5" width="10" height="10" fill="{colour}"/>',
            f"{name} (the player)" if name in players else name,
        )
        for name, colour in _paints(entities).items()
    ]
    return [*keys, (sample_line(palette.stroke(INK, 0.8)), "trail")]


def _caption(x: float, y: float, text: str, room: float) -> str:
    return label(x, y, lettering.shortened(text, room), f'{START} fill="{FAINT}"')


def scene_picture(example: Json, model: str) -> Markup | None:
    """A game's entry of examples.json, with each branch's truth beside its prediction."""
    if not example.get("scenes"):
        return None
    entities, top, lefts = example["entities"], 18, (_EDGE, _EDGE + _SIDE + _GAP)
    titles = ("True", "Predicted")
    parts = [heading(left, 13, title, _SIDE) for left, title in zip(lefts, titles, strict=True)]
    ends = example.get("ends") or itertools.repeat(None)
    for name, end, scene in zip(example["branches"], ends, example["scenes"], strict=False):
        when = f"Step {scene['step']}{', the end,' if end else ''} of {name}"
        parts.append(_caption(_EDGE, top + 12, when, WIDTH - 2 * _EDGE))
        for left, source in zip(lefts, ("truth", "predicted"), strict=True):
            parts.append(_screen(entities, scene[source], left, top + 17))
        top += _SIDE + 21
    keys, bottom = legend([_keys(entities)], top)
    title = f"True futures of {example['context_id']}, and those that {model} predicts"
    return picture(WIDTH, bottom, title, parts + keys)


def scene_key(entities: Sequence[Json]) -> Markup:
    """The legend of `last_scenes`."""
    parts, bottom = legend([_keys(entities)], 0)
    return picture(WIDTH, bottom, "Legend", parts)


def last_scenes(entities: Sequence[Json], scorers: Mapping[str, Json]) -> list[Markup]:
    """How one closed-loop episode ends under each scorer."""

    def drawn(name: str, episode: Json) -> Iterator[str]:
        outcome = "succeeded, " if episode["success"] else ""
        caption = (
            "unstable" if episode["return"] is None else f"{outcome}return {episode['return']:.3g}"
        )
        yield heading(2, 13, name, _SIDE)
        yield _caption(2, 27, caption, _SIDE)
        yield _screen(entities, episode["scene"], 2, 33)

    size = _SIDE + 6, _SIDE + 37
    return [
        picture(*size, f"An episode under {n}", drawn(n, episode)) for n, episode in scorers.items()
    ]
