"""Axes, legends and intervals as inline SVG."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from markupsafe import Markup, escape

from wamprobe_jax.reporting.charts import lettering
from wamprobe_jax.reporting.charts.lettering import LINE
from wamprobe_jax.reporting.charts.palette import FAINT, GRID, INK
from wamprobe_jax.reporting.text import printable, round_numbers

WIDTH = 356
"""A picture's width. A phone has that much room, and so does not shrink its text."""
START = 'text-anchor="start"'
_FONT = f'font-family="system-ui, sans-serif" font-size="{lettering.SIZE}"'
_NARROWEST_MARK, _OVERHANG = 96, 4
Key = tuple[str, str]
"""A legend's entry: its sample, drawn around the origin from x = -14 to 14, and its text."""


def is_number(value: Any) -> bool:
    return value is not None and math.isfinite(value)


class Axis(NamedTuple):
    """The range of one axis of a plot."""

    low: float
    high: float
    whole: bool = False
    """It counts something, so its ticks are whole numbers."""
    log: bool = False
    """Places on it, and its ends, are logarithms to base 10."""

    @classmethod
    def around(cls, values: Iterable[float | None], padding: float = 0.0, **kind: bool) -> "Axis":
        """The axis that spans the finite values, with a share of that as `padding` at each end.

        >>> Axis.around([1, None, 3], 0.5)[:2], Axis.around([0, 0])[:2]
        ((0.0, 4.0), (0.0, 1.0))
        """
        known = [value for value in values if value is not None and is_number(value)] or [0.0]
        low, high = float(min(known)), float(max(known))
        if high - low <= 1e-9 * max(1.0, abs(low)):
            high = low + max(1.0, abs(low))
        return cls(low - padding * (high - low), high + padding * (high - low), **kind)

    def share(self, value: float) -> float:
        """How far along the axis a value lies, from 0 to 1."""
        return (value - self.low) / (self.high - self.low)

    def percent(self, value: float) -> str:
        share = self.share(value)
        return "0%" if share <= 0 else "100%" if share >= 1 else f"{100 * share:.4g}%"

    def ticks(self, most: int = 5) -> dict[float, str]:
        """The places and names of round values, about `most` steps apart from end to end.

        >>> list(Axis(-1, 1).ticks(4).values()), list(Axis(0, 2, whole=True).ticks().values())
        (['-1', '-0.5', '0', '0.5', '1'], ['0', '1', '2'])
        >>> list(Axis(-0.1, 1.1, log=True).ticks().values())
        ['1', '2', '5', '10']
        """
        values = self._powers() if self.log else self._multiples(most)
        places = map(math.log10, values) if self.log else values
        return dict(zip(places, round_numbers(values), strict=True))

    def _multiples(self, most: int) -> list[float]:
        least = (self.high - self.low) / most
        power = 10 ** math.floor(math.log10(least))
        step = next(size * power for size in (1, 2, 5, 10) if size * power >= least * (1 - 1e-9))
        step = max(1, step) if self.whole else step
        first, last = math.ceil(self.low / step - 1e-6), math.floor(self.high / step + 1e-6)
        return [count * step for count in range(first, last + 1)]

    def _powers(self) -> list[float]:
        if (decades := self.high - self.low) < 0.8:
            return Axis(10**self.low, 10**self.high, self.whole)._multiples(5)
        if decades >= 2.5:
            return [10.0**power for power in self._replace(whole=True)._multiples(7)]
        powers = range(math.floor(self.low), math.ceil(self.high) + 1)
        values = (size * 10.0**power for power in powers for size in (1, 2, 5))
        return [value for value in values if self.low <= math.log10(value) <= self.high]

    def names_along(self, length: float, most: int = 5) -> list[tuple[float, str]]:
        """Where to centre each tick's name. Some are left out if they would touch."""
        ticks = list(self.ticks(most).items())
        zero = next((place for place, (_, name) in enumerate(ticks) if name == "0"), 0)
        spans: list[tuple[float, float, str]] = []
        for stride in range(1, len(ticks) + 1):
            spans = []
            for value, name in ticks[zero % stride :: stride]:
                half = lettering.width(name) / 2
                inside = max(length * self.share(value), half - _OVERHANG)
                spans.append((min(inside, length - half + _OVERHANG), half, name))
            if all(a[0] + a[1] + 3 <= b[0] - b[1] for a, b in itertools.pairwise(spans)):
                break
        return [(centre, name) for centre, _, name in spans]


def label(x: float, y: float, text: object, extra: str = 'text-anchor="middle"') -> str:
    """An SVG text element, with the text escaped."""
    return f'<text x="{x:.1f}" y="{y:.1f}" {extra}>{escape(printable(text))}</text>'


def heading(x: float, y: float, text: str, room: float) -> str:
    """A bold label, shortened to fit its `room`."""
    shown = lettering.shortened(text, room / lettering.BOLD)
    return label(x, y, shown, f'{START} fill="{INK}" font-weight="600"')


def _rule(x: str, top: int, bottom: int, kind: str) -> str:
    return f'<line class="{kind}" x1="{x}" x2="{x}" y1="{top}" y2="{bottom}"/>'


def _span(low: str, high: str, kind: str) -> str:
    return f'<line class="{kind}" x1="{low}" x2="{high}" y1="10" y2="10"/>'


def quartiles(entry: Mapping[str, Any]) -> tuple[Any, Any]:
    """The ends of the middle half of the contexts, each None where it is not stored."""
    stored = entry.get("quantiles", {})
    return stored.get("25"), stored.get("75")


def interval_mark(axis: Axis, centre: float | None, entry: Mapping[str, Any]) -> Markup:
    """An estimate and its `ci`, over the middle half of the contexts. The page's CSS styles it."""
    parts = [_span("0%", "100%", "track")]
    if axis.low <= 0 <= axis.high:
        parts.append(_rule(axis.percent(0), 0, 20, "zero"))
    if all(map(is_number, band := quartiles(entry))):
        parts.append(_span(axis.percent(band[0]), axis.percent(band[1]), "band"))
    if all(map(is_number, entry["ci"])):
        low, high = map(axis.percent, entry["ci"])
        parts += [_span(low, high, "ci"), _rule(low, 4, 16, "ci"), _rule(high, 4, 16, "ci")]
    if centre is not None:
        parts.append(f'<circle cx="{axis.percent(centre)}" cy="10" r="3.2"/>')
    if (worst := entry.get("worst_case_mean")) is not None:
        parts.append(f'<circle class="worst" cx="{axis.percent(worst)}" cy="10" r="4"/>')
    return Markup(f'<svg class="mark" aria-hidden="true">{"".join(parts)}</svg>')


def difference_mark(row: Mapping[str, Any]) -> Markup:
    """A difference against zero, on a scale of its own."""
    ends = [abs(end) for end in (row["difference"], *row["ci"]) if is_number(end)]
    reach = max(ends, default=0) or 1
    return interval_mark(Axis(-reach, reach), row["difference"], row)


def tick_labels(axis: Axis) -> Markup:
    """The scale under a column of `interval_mark`s, whose width the page decides."""
    places = {name: axis.percent(value) for value, name in axis.ticks(4).items()}
    names = (name for _, name in axis.names_along(_NARROWEST_MARK, 4))
    ticks = (f'<text x="{places[name]}" y="12">{name}</text>' for name in names)
    return Markup(f'<svg class="mark" aria-hidden="true">{"".join(ticks)}</svg>')


def left_margin(y: Axis, title: str, height: float) -> int:
    """The room that a y axis needs for its title and ticks."""
    ticks = max(map(lettering.width, y.ticks().values()), default=0)
    return math.ceil(LINE * len(lettering.wrapped(title, height)) + ticks + 9)


class Frame(NamedTuple):
    """A plot's rectangle in the picture, and the axes that it spans."""

    left: float
    top: float
    width: float
    height: float
    x: Axis
    y: Axis

    def places(self, points: Iterable[Any]) -> list[tuple[float, float]]:
        """Where each point lies in the picture. One with no number is left out."""
        left, top, width, height, (x_low, x_high, *_), (y_low, y_high, *_) = self
        across, up = width / (x_high - x_low), height / (y_high - y_low)
        return [
            (round(left + across * (x - x_low), 1), round(top + up * (y_high - y), 1))
            for x, y in points
            if x is not None and y is not None and math.isfinite(x + y)
        ]

    def at(self, x: float, y: float) -> tuple[float, float]:
        return self.places([(x, y)])[0]

    def bottom(self, x_title: str) -> float:
        """Where the text under the plot ends."""
        return self.top + self.height + 19 + LINE * len(lettering.wrapped(x_title, self.width))

    def axes(self, x_title: str, y_title: str | None) -> str:
        """The grid, ticks and titles. With no `y_title`, it shares its neighbour's y axis."""
        left, top, width, height = self[:4]
        grid = [f"M{self.at(tick, 0)[0]} {top}v{height}" for tick in self.x.ticks()]
        texts = [label(left + x, top + height + 16, name) for x, name in self.x.names_along(width)]
        texts.append(_title(x_title, left + width / 2, top + height + 30, width))
        for tick, name in self.y.ticks().items():
            _, y = self.at(0, tick)
            grid.append(f"M{left} {y}h{width}")
            if y_title is not None:
                texts.append(label(left - 5, y + 3, name, 'text-anchor="end"'))
        if y_title is not None:
            turned = _title(y_title, -top - height / 2, 11, height)
            texts.append(f'<g transform="rotate(-90)">{turned}</g>')
        return (
            f'<path d="{"".join(grid)}" stroke="{GRID}"/><rect class="frame" x="{left}" y="{top}" '
            f'width="{width}" height="{height}" fill="none" stroke="#b9c1cc"/>'
            f'<g fill="{FAINT}">{"".join(texts)}</g>'
        )


def _title(text: str, x: float, y: float, room: float) -> str:
    lines = (label(x, y + LINE * n, line) for n, line in enumerate(lettering.wrapped(text, room)))
    return f'<g class="axis-title">{" ".join(lines)}</g>'


def polyline(places: Iterable[tuple[float, float]], style: str) -> str:
    points = " ".join(f"{x:g},{y:g}" for x, y in places)
    return f'<polyline points="{points}" fill="none" stroke-linejoin="round" {style}/>'


def sample_line(style: str, end: float = 14) -> str:
    """The line in a `Key`."""
    return polyline([(-14, 0), (end, 0)], style)


def legend(rows: Iterable[Sequence[Key]], top: float) -> tuple[list[str], float]:
    """A legend's parts, and where it ends. A row's entries flow like words, and long ones wrap."""
    parts, y, ink = [], top - 3, f'fill="{INK}"'
    for row in rows:
        x: float = WIDTH
        for sample, text in row:
            lines = lettering.wrapped(text, WIDTH - 44)
            width = 36 + max(map(lettering.width, lines))
            if x + width > WIDTH or len(lines) > 1:
                x, y = 4, y + LINE + 2
            parts.append(f'<g transform="translate({x + 14:.1f} {y - 4:g})">{sample}</g>')
            parts += (label(x + 33, y + LINE * n, line, ink) for n, line in enumerate(lines))
            x, y = (x + width + 8 if len(lines) == 1 else WIDTH), y + LINE * (len(lines) - 1)
    return parts, y + 7


def picture(width: float, height: float, title: str, parts: Iterable[str]) -> Markup:
    """A whole SVG picture. It needs no style sheet, so it can also be saved as a file."""
    return Markup(
        f'<svg xmlns="http://www.w3.org/2000/svg" class="picture" viewBox="0 0 {width} {height}" '
        f'role="img" {_FONT}><title>{escape(lettering.shortened(title, 2000))}</title>'
        f'<rect width="{width}" height="{height}" fill="#fff"/>{"".join(parts)}</svg>'
    )
