"""Axes, intervals and line charts as inline SVG."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from markupsafe import Markup, escape

from wamprobe_jax.reporting.text import printable

# Okabe and Ito's palette, with a darker yellow that shows on white.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#222222", "#8c7a00")
_DASHES = ("none", "7 3", "2 3", "9 3 2 3", "4 4")
INK, FAINT, GRID = "#1c2430", "#566070", "#e3e7ec"
FONT = 'font-family="system-ui, sans-serif" font-size="11"'
Point = Sequence[float | None]


def is_number(value: Any) -> bool:
    return value is not None and math.isfinite(value)


class Axis(NamedTuple):
    low: float
    high: float

    @classmethod
    def around(cls, values: Iterable[float | None], padding: float = 0.0) -> "Axis":
        """
        >>> Axis.around([1, None, 3], 0.5), Axis.around([0, 0])
        (Axis(low=0.0, high=4.0), Axis(low=0.0, high=1.0))
        """
        known = [value for value in values if value is not None and is_number(value)] or [0.0]
        low, high = float(min(known)), float(max(known))
        if high - low <= 1e-9 * max(1.0, abs(low)):
            return cls(low, low + max(1.0, abs(low)))
        return cls(low - padding * (high - low), high + padding * (high - low))

    def share(self, value: float) -> float:
        return (value - self.low) / (self.high - self.low)

    def percent(self, value: float) -> str:
        return f"{100 * min(1, max(0, self.share(value))):.4g}%"

    def ticks(self, most: int = 5, *, whole: bool = False) -> list[float]:
        """Round values, at most `most` steps apart from end to end.

        >>> Axis(-1, 1).ticks(4), Axis(0, 2).ticks(whole=True)
        ([-1.0, -0.5, 0.0, 0.5, 1.0], [0, 1, 2])
        """
        least = (self.high - self.low) / most
        power = 10 ** math.floor(math.log10(least))
        step = next(size * power for size in (1, 2, 5, 10) if size * power >= least * (1 - 1e-9))
        step = max(1, step) if whole else step
        first, last = math.ceil(self.low / step - 1e-6), math.floor(self.high / step + 1e-6)
        return [count * step for count in range(first, last + 1)]


def label(x: float, y: float, text: object, extra: str = 'text-anchor="middle"') -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" {extra}>{escape(printable(text))}</text>'


def _rule(x: str, top: int, bottom: int, kind: str) -> str:
    return f'<line class="{kind}" x1="{x}" x2="{x}" y1="{top}" y2="{bottom}"/>'


def _span(axis: Axis, low: float, high: float, kind: str) -> str:
    return (
        f'<line class="{kind}" x1="{axis.percent(low)}" x2="{axis.percent(high)}" y1="10" y2="10"/>'
    )


def interval_mark(axis: Axis, centre: float | None, entry: Mapping[str, Any]) -> Markup:
    """An estimate and its `ci`, over the middle half of the contexts. The page's CSS styles it."""
    parts = [_span(axis, *axis, "track")]
    if axis.low <= 0 <= axis.high:
        parts.append(_rule(axis.percent(0), 0, 20, "zero"))
    quartiles: list[Any] = [entry.get("quantiles", {}).get(level) for level in ("25", "75")]
    if all(map(is_number, quartiles)):
        parts.append(_span(axis, quartiles[0], quartiles[1], "band"))
    if all(map(is_number, entry["ci"])):
        parts.append(_span(axis, entry["ci"][0], entry["ci"][1], "ci"))
        parts += [_rule(axis.percent(end), 4, 16, "ci") for end in entry["ci"]]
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
    ticks = (f'<text x="{axis.percent(tick)}" y="12">{tick:zg}</text>' for tick in axis.ticks(3))
    return Markup(f'<svg class="mark" aria-hidden="true">{"".join(ticks)}</svg>')


class Frame(NamedTuple):
    """A plot's rectangle in the picture, and the axes that it spans."""

    left: float
    top: float
    width: float
    height: float
    x: Axis
    y: Axis

    def at(self, x: float, y: float) -> tuple[float, float]:
        return (
            round(self.left + self.width * self.x.share(x), 1),
            round(self.top + self.height * (1 - self.y.share(y)), 1),
        )

    def places(self, points: Iterable[Any]) -> list[tuple[float, float]]:
        return [self.at(x, y) for x, y in points if is_number(x) and is_number(y)]

    def axes(self, x_title: str, y_title: str | None, *, whole: bool = False, most: int = 5) -> str:
        """The grid, ticks and titles. With no `y_title`, it shares its neighbour's y axis."""
        left, top, width, height = self[:4]
        grid, texts = [], [label(left + width / 2, top + height + 29, x_title)]
        for tick in self.x.ticks(most, whole=whole):
            x, _ = self.at(tick, self.y.low)
            grid.append(f"M{x} {top}v{height}")
            texts.append(label(x, top + height + 14, f"{tick:zg}"))
        for tick in self.y.ticks(most):
            _, y = self.at(self.x.low, tick)
            grid.append(f"M{left} {y}h{width}")
            if y_title is not None:
                texts.append(label(left - 4, y + 4, f"{tick:zg}", 'text-anchor="end"'))
        if y_title is not None:
            turned = 'text-anchor="middle" transform="rotate(-90)"'
            texts.append(label(-top - height / 2, 12, y_title, turned))
        return (
            f'<path d="{"".join(grid)}" stroke="{GRID}"/><rect x="{left}" y="{top}" '
            f'width="{width}" height="{height}" fill="none" stroke="#b9c1cc"/>'
            f'<g fill="{FAINT}">{"".join(texts)}</g>'
        )


def polyline(places: Iterable[tuple[float, float]], style: str) -> str:
    points = " ".join(f"{x:g},{y:g}" for x, y in places)
    return f'<polyline points="{points}" fill="none" stroke-linejoin="round" {style}/>'


def picture(width: float, height: float, title: str, parts: Iterable[str]) -> Markup:
    """It needs no style sheet, so it can also be saved as a file."""
    return Markup(
        f'<svg xmlns="http://www.w3.org/2000/svg" class="picture" viewBox="0 0 {width} {height}" '
        f'role="img" {FONT}><title>{escape(printable(title))}</title>'
        f'<rect width="{width}" height="{height}" fill="#fff"/>{"".join(parts)}</svg>'
    )


def _stroke(place: int) -> str:
    colour, dashes = COLOURS[place % len(COLOURS)], _DASHES[place % len(_DASHES)]
    return f'stroke="{colour}" stroke-dasharray="{dashes}" stroke-width="2"'


def swatch(place: int) -> Markup:
    line = polyline([(0, 5), (28, 5)], _stroke(place))
    return Markup(f'<svg width="28" height="10" aria-hidden="true">{line}</svg>')


def line_chart(
    lines: Mapping[int, Sequence[Point]], x_title: str, y_title: str, *, whole: bool
) -> Markup:
    """`lines` are keyed by the model's place, which gives it one colour and dash in every chart."""
    points = [point for line in lines.values() for point in line]
    x = Axis.around([0, *(point[0] for point in points)])
    y = Axis.around([0, *(point[1] for point in points)], 0.04)
    frame = Frame(54, 8, 334, 200, x, y)
    parts = [frame.axes(x_title, y_title, whole=whole)]
    for place, line in lines.items():
        places = frame.places(line)
        parts.append(polyline(places, _stroke(place)))
        colour = COLOURS[place % len(COLOURS)]
        parts += [f'<circle cx="{x}" cy="{y}" r="3" fill="{colour}"/>' for x, y in places[-1:]]
    return picture(400, 244, f"{y_title} against {x_title}", parts)
