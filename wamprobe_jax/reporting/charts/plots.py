"""A chart of named series, as inline SVG that carries its own legend."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from markupsafe import Markup

from wamprobe_jax.reporting.charts import lettering, palette
from wamprobe_jax.reporting.charts.drawing import (
    WIDTH,
    Axis,
    Frame,
    Key,
    is_number,
    label,
    left_margin,
    legend,
    picture,
    polyline,
    sample_line,
)
from wamprobe_jax.reporting.charts.palette import FAINT, STYLES

_TOP, _HEIGHT, _RIGHT = 18, 200, 8
_MOST_MARKERS, _STRETCHES = 16, 100
_GUIDE = palette.stroke(FAINT, 1)
Numbers = Sequence[float | None] | Any
Rows = list[tuple[Any, ...]]


@dataclass(frozen=True)
class Series:
    """Points that share a name. One with a None or NaN coordinate is left out."""

    name: str
    x: Numbers
    y: Numbers
    low: Numbers | None = None
    high: Numbers | None = None
    """The ends of each point's interval in y."""
    line: bool = True
    style: int | None = None
    """Chooses the colour, marker and dash, to keep them across charts. Default: its place."""


def _position(x: float | None, log: bool) -> float | None:
    if x is None or not is_number(x) or (log and x <= 0):
        return None
    return math.log10(x) if log else float(x)


def _thinned(rows: Rows) -> Rows:
    """A long line keeps its ends and each stretch's extremes, so that no spike is lost."""
    if len(rows) <= 2 * _STRETCHES:
        return rows
    size, kept = math.ceil(len(rows) / _STRETCHES), {0, len(rows) - 1}
    for start in range(0, len(rows), size):
        stretch = range(start, min(start + size, len(rows)))
        kept |= {extreme(stretch, key=lambda at: rows[at][1]) for extreme in (min, max)}
    return [rows[at] for at in sorted(kept)]


def _rows(series: Series, log_x: bool) -> Rows:
    """(x, y, low, high) of each point to draw."""
    ends = ([None] * len(series.x) if side is None else side for side in (series.low, series.high))
    every = zip((_position(x, log_x) for x in series.x), series.y, *ends, strict=True)
    rows = [(x, float(y), *rest) for x, y, *rest in every if x is not None and is_number(y)]
    return _thinned(rows) if series.line else rows


def _stroke(style: int) -> str:
    return palette.stroke(palette.colour(style), 1.8, style)


def _drawn(frame: Frame, series: Series, rows: Rows, style: int) -> Iterator[str]:
    """One series: its intervals, its line and its markers."""
    spans = [
        (frame.at(x, float(low)), frame.at(x, float(high)))
        for x, _, low, high in rows
        if is_number(low) and is_number(high)
    ]
    is_dense, colour = series.line and len(rows) > _MOST_MARKERS, palette.colour(style)
    if spans and is_dense:
        outline = [low for low, _ in spans] + [high for _, high in reversed(spans)]
        corners = " ".join(f"{x},{y}" for x, y in outline)
        yield f'<polygon points="{corners}" fill="{colour}" opacity=".14"/>'
    elif spans:
        bars = "".join(f"M{x - 3:g} {a}h6m-3 0V{b}m-3 0h6" for (x, a), (_, b) in spans)
        yield f'<path d="{bars}" fill="none" opacity=".7" stroke="{colour}"/>'
    places = [frame.at(x, y) for x, y, *_ in rows]
    if series.line:
        yield polyline(places, _stroke(style))
    # Staggered, so that curves that coincide still show each one's marker.
    is_staggered = is_dense or (series.line and not spans and len(rows) > 8)
    stride = len(places) // 4 if is_staggered else 1
    yield from (palette.marker(style, *place) for place in places[style % stride :: stride])


def _rules(frame: Frame, marks: Mapping[str, float | None]) -> Iterator[str]:
    """Named vertical rules. Names go above the plot, unless they would touch the last one."""
    free = frame.left
    for at, name in sorted((frame.at(x, 0)[0], name) for name, x in marks.items() if x is not None):
        yield f'<path d="M{at} {frame.top}v{_HEIGHT}" stroke="{FAINT}" stroke-dasharray="4 3"/>'
        half = lettering.width(name) / 2
        centre = min(max(at, frame.left + half), WIDTH - half)
        if centre - half >= free - 1e-6:
            yield label(centre, frame.top - 5, name, f'fill="{FAINT}" text-anchor="middle"')
            free = centre + half + 4


def _key(series: Series, style: int) -> Key:
    if series.line:
        return sample_line(_stroke(style)) + palette.marker(style, 0, 0), series.name
    return palette.marker(style, 8, 0), series.name


def _styles(series: Sequence[Series]) -> list[int]:
    """Each series' style: as it asks, or by its place if there are too few styles for that."""
    wanted = [place if line.style is None else line.style for place, line in enumerate(series)]
    return wanted if max(wanted, default=0) < STYLES else [n % STYLES for n in range(len(series))]


def chart(
    series: Sequence[Series],
    *,
    x_title: str,
    y_title: str,
    log_x: bool = False,
    y_range: tuple[float, float] | None = None,
    x_marks: Mapping[str, float] | None = None,
    guide: Series | None = None,
) -> Markup:
    """One chart. Put units in the titles, as in "tolerance (m)".

    The y axis covers at least `y_range` and `guide`, a thin grey line. `x_marks` are named
    vertical rules. With `log_x`, points at or below zero are left out. A line of many points has
    its intervals as a band, and only a few markers. No two series in a plot share a marker: where
    markers run out, another plot with the same axes follows below.

    >>> picture = chart([Series("<b>", [1, 10], [0.2, 0.9])], x_title="K", y_title="success")
    >>> picture.count("<polyline"), "&lt;b&gt;" in picture
    (2, True)
    """
    rows = [_rows(line, log_x) for line in series]
    every = [row for series_rows in rows for row in series_rows]
    marks = {name: _position(x, log_x) for name, x in (x_marks or {}).items()}
    counts = all(isinstance(x, int) for line in series for x in line.x)
    x = Axis.around([*(row[0] for row in every), *marks.values()], 0.04, whole=counts, log=log_x)
    guide_rows = _rows(guide, log_x) if guide else []
    heights = (value for row in (*every, *guide_rows) for value in row[1:])
    y = Axis.around([*(y_range or ()), *heights], 0.04)
    if log_x:
        x_title += ", log scale"
    left = left_margin(y, y_title, _HEIGHT)
    entries = list(zip(series, rows, _styles(series), strict=True))
    parts, bottom = [], 0.0
    for first in range(0, max(1, len(entries)), STYLES):
        frame = Frame(left, bottom + _TOP, WIDTH - left - _RIGHT, _HEIGHT, x, y)
        parts += [frame.axes(x_title, y_title), *_rules(frame, marks)]
        keys: list[Key] = []
        if guide and len(places := frame.places(row[:2] for row in guide_rows)) > 1:
            parts.append(polyline(places, _GUIDE))
            keys.append((sample_line(_GUIDE), guide.name))
        for drawn, points, style in entries[first : first + STYLES]:
            parts += _drawn(frame, drawn, points, style)
            keys.append(_key(drawn, style))
        drawn_keys, bottom = legend([keys], frame.bottom(x_title) + 4)
        parts += drawn_keys
    return picture(WIDTH, bottom, f"{y_title} against {x_title}", parts)
