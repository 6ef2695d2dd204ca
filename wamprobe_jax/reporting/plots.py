"""A general chart of named series, as inline SVG that carries its own legend."""

import math
import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from markupsafe import Markup, escape

from wamprobe_jax.reporting.drawing import (
    COLOURS,
    FAINT,
    GRID,
    INK,
    Axis,
    Frame,
    is_number,
    label,
    picture,
    polyline,
)
from wamprobe_jax.reporting.text import printable

_WIDTH, _LEFT, _TOP, _PLOT_WIDTH, _PLOT_HEIGHT = 420, 56, 16, 350, 220
_LETTER, _LINE = 6.2, 15
_MOST_MARKERS = 16
# Seven shapes and eight colours repeat together only after 56 series.
_MARKERS = (
    "m-3.5 0a3.5 3.5 0 1 0 7 0a3.5 3.5 0 1 0-7 0",
    "m-3.2-3.2h6.4v6.4h-6.4z",
    "m0-4.5l4.2 7.5h-8.4z",
    "m0-4.5l4.5 4.5l-4.5 4.5l-4.5-4.5z",
    "m0 4.5l4.2-7.5h-8.4z",
    "m-1.4-4.4h2.8v3h3v2.8h-3v3h-2.8v-3h-3v-2.8h3z",
    "m4.5 0l-7.5 4.2v-8.4z",
)
Numbers = Sequence[float | None] | Any


@dataclass(frozen=True)
class Series:
    """Points that share a name. One with a None or NaN coordinate is left out."""

    name: str
    x: Numbers
    y: Numbers
    low: Numbers | None = None
    high: Numbers | None = None
    """The ends of each point's interval in y."""
    labels: Sequence[str] | None = None
    """A text beside each point."""
    line: bool = True
    points: bool = True
    style: int | None = None
    """Chooses the colour and marker, to keep them across charts. Default: its place."""


def _marker(style: int, x: float, y: float) -> str:
    shape, colour = _MARKERS[style % len(_MARKERS)], COLOURS[style % len(COLOURS)]
    return f'<path d="M{x} {y}{shape}" fill="{colour}"/>'


def _stroke(style: int, width: float) -> str:
    return f'stroke="{COLOURS[style % len(COLOURS)]}" stroke-width="{width}"'


def _position(x: float | None, log: bool) -> float | None:
    if x is None or not is_number(x) or (log and x <= 0):
        return None
    return math.log10(x) if log else float(x)


def _rows(series: Series, log_x: bool) -> list[tuple[Any, ...]]:
    """(x, y, low, high, label) of each point that can be drawn."""
    extras = (series.low, series.high, series.labels)
    columns = ([None] * len(series.x) if own is None else own for own in extras)
    rows = zip((_position(x, log_x) for x in series.x), series.y, *columns, strict=True)
    return [(x, float(y), *rest) for x, y, *rest in rows if x is not None and is_number(y)]


def _log_ticks(axis: Axis) -> dict[float, float]:
    """Round values, by their places on an axis of logarithms.

    >>> list(_log_ticks(Axis(-0.1, 1.1)).values()), list(_log_ticks(Axis(0, 3)).values())
    ([1.0, 2.0, 5.0, 10.0], [1.0, 10.0, 100.0, 1000.0])
    """
    decades = axis.high - axis.low
    if decades < 0.7:
        values = Axis(10**axis.low, 10**axis.high).ticks()
    elif decades < 2.5:
        powers = range(math.floor(axis.low), math.ceil(axis.high) + 1)
        values = [size * 10.0**power for power in powers for size in (1, 2, 5)]
    else:
        values = [10.0**power for power in axis.ticks(7, whole=True)]
    return {math.log10(v): v for v in values if axis.low <= math.log10(v) <= axis.high}


def _axes(frame: Frame, x_title: str, y_title: str, log_x: bool) -> str:
    if not log_x:
        return frame.axes(x_title, y_title)
    ticks = {frame.at(place, 0)[0]: value for place, value in _log_ticks(frame.x).items()}
    grid = "".join(f"M{x} {frame.top}v{frame.height}" for x in ticks)
    texts = (label(x, frame.top + frame.height + 14, f"{value:g}") for x, value in ticks.items())
    bare = frame._replace(x=_Unticked(*frame.x)).axes(f"{x_title}, log scale", y_title)
    return f'<path d="{grid}" stroke="{GRID}"/>{bare}<g fill="{FAINT}">{"".join(texts)}</g>'


class _Unticked(Axis):
    """Leaves the ticks to the caller."""

    def ticks(self, most: int = 5, *, whole: bool = False) -> list[float]:
        return []


def _drawn(frame: Frame, series: Series, rows: list[tuple[Any, ...]], style: int) -> Iterator[str]:
    spans = [
        (frame.at(x, float(low)), frame.at(x, float(high)))
        for x, _, low, high, _ in rows
        if is_number(low) and is_number(high)
    ]
    is_dense = series.line and len(rows) > _MOST_MARKERS
    if spans and is_dense:
        outline = [low for low, _ in spans] + [high for _, high in reversed(spans)]
        corners = " ".join(f"{x},{y}" for x, y in outline)
        yield f'<polygon points="{corners}" fill="{COLOURS[style % len(COLOURS)]}" opacity=".14"/>'
    elif spans:
        bars = "".join(f"M{x - 3:g} {a}h6m-3 0V{b}m-3 0h6" for (x, a), (_, b) in spans)
        yield f'<path d="{bars}" fill="none" opacity=".7" {_stroke(style, 1)}/>'
    places = [frame.at(x, y) for x, y, *_ in rows]
    if series.line:
        yield polyline(places, _stroke(style, 1.8))
    if series.points:
        # Staggered, so that curves that coincide still show each one's marker.
        stride = len(places) // 6 if is_dense else 1
        yield from (_marker(style, *place) for place in places[style % stride :: stride])


def _point_labels(frame: Frame, rows: Sequence[tuple[Any, ...]]) -> Iterator[str]:
    """Each goes to the first free place around its point. If none is free, it is a tooltip."""
    taken: list[tuple[float, float, float]] = []
    for point_x, point_y, _, _, text in rows:
        if not text:
            continue
        (x, y), width = frame.at(point_x, point_y), _LETTER * len(printable(text))
        free = (
            (left, y + drop)
            for drop in (-5, 12, -16, 23)
            for left in (x + 6, x - 6 - width)
            if frame.left <= left <= _WIDTH - width
            and frame.top + 8 <= y + drop <= frame.top + frame.height
            and not any(abs(y + drop - v) < 11 and a - width < left < b for a, b, v in taken)
        )
        if place := next(free, None):
            taken.append((place[0], place[0] + width, place[1]))
            side = "start" if place[0] > x else "end"
            anchor = place[0] + width * (side == "end")
            yield label(anchor, place[1], text, f'fill="{INK}" text-anchor="{side}"')
        else:
            tip = f"<title>{escape(printable(text))}</title>"
            yield f'<circle cx="{x}" cy="{y}" r="6" opacity="0">{tip}</circle>'


def _rules(frame: Frame, marks: Mapping[str, float | None]) -> Iterator[str]:
    """Names go above the plot, clear of its lines. One that would touch the last is left out."""
    free = 0.0
    for at, name in sorted((frame.at(x, 0)[0], name) for name, x in marks.items() if x is not None):
        yield f'<path d="M{at} {_TOP}v{_PLOT_HEIGHT}" stroke="{FAINT}" stroke-dasharray="4 3"/>'
        half = _LETTER * len(printable(name)) / 2
        if (centre := min(max(at, half), _WIDTH - half)) - half >= free:
            yield label(centre, _TOP - 4, name, f'fill="{FAINT}" text-anchor="middle"')
            free = centre + half + 4


def _legend(entries: Sequence[tuple[Series, int]], top: float) -> tuple[list[str], float]:
    """Its parts, and where it ends. Entries flow like words, and a long name wraps."""
    parts, x, y = [], 10.0, top
    for series, style in entries:
        lines = textwrap.wrap(printable(series.name), int((_WIDTH - 46) / _LETTER)) or [""]
        width = 40 + _LETTER * max(map(len, lines))
        if x > 10 and x + width > _WIDTH:
            x, y = 10, y + _LINE
        if series.line:
            parts.append(polyline([(x, y - 4), (x + 20, y - 4)], _stroke(style, 1.8)))
        if series.points:
            parts.append(_marker(style, x + 10, y - 4))
        parts += [label(x + 25, y + _LINE * n, t, f'fill="{INK}"') for n, t in enumerate(lines)]
        x, y = (x + width if len(lines) == 1 else _WIDTH), y + _LINE * (len(lines) - 1)
    return parts, y


def chart(
    series: Sequence[Series],
    *,
    x_title: str,
    y_title: str,
    log_x: bool = False,
    y_range: tuple[float, float] | None = None,
    x_marks: Mapping[str, float] | None = None,
) -> Markup:
    """One chart. Put units in the titles, as in "tolerance (m)".

    The y axis covers at least `y_range`. `x_marks` are named vertical rules. With `log_x`, points
    at or below zero are left out. Series with no name stay out of the legend. A line of many
    points has its intervals as a band, and only a few markers.

    >>> picture = chart([Series("<b>", [1, 10], [0.2, 0.9])], x_title="K", y_title="success")
    >>> picture.count("<polyline"), "&lt;b&gt;" in picture
    (2, True)
    """
    rows = [_rows(own, log_x) for own in series]
    every = [row for own in rows for row in own]
    marks = {name: _position(x, log_x) for name, x in (x_marks or {}).items()}
    x = Axis.around([*(row[0] for row in every), *marks.values()], 0.04)
    y = Axis.around([*(y_range or ()), *(value for row in every for value in row[1:4])], 0.04)
    frame = Frame(_LEFT, _TOP, _PLOT_WIDTH, _PLOT_HEIGHT, x, y)
    parts = [_axes(frame, x_title, y_title, log_x)]
    parts += _rules(frame, marks)
    styles = [place if own.style is None else own.style for place, own in enumerate(series)]
    for own, points, style in zip(series, rows, styles, strict=True):
        parts += _drawn(frame, own, points, style)
    parts += _point_labels(frame, every)
    named = [(own, style) for own, style in zip(series, styles, strict=True) if own.name]
    legend, bottom = _legend(named, _TOP + _PLOT_HEIGHT + (50 if named else 30))
    return picture(_WIDTH, bottom + 8, f"{y_title} against {x_title}", parts + legend)
