"""Named estimates and their intervals on one axis, as inline SVG."""

from collections.abc import Sequence
from typing import NamedTuple

from markupsafe import Markup

from wamprobe_jax.reporting.charts import lettering, palette
from wamprobe_jax.reporting.charts.drawing import WIDTH, Axis, is_number, label, picture
from wamprobe_jax.reporting.charts.palette import FAINT, GRID, INK

_ROW, _MARGIN = 32, 12
# The white outline keeps a name legible where it crosses a rule.
_NAME = f'text-anchor="middle" fill="{INK}" stroke="#fff" stroke-width="3" paint-order="stroke"'


class Row(NamedTuple):
    """One estimate in an `interval_chart`."""

    name: str
    estimate: float | None
    """With None, the row has only its name."""
    ci: Sequence[float | None]
    style: int = 0
    """Chooses the colour and marker."""


def interval_chart(rows: Sequence[Row], title: str, *, rule: float | None = None) -> Markup:
    """A marker and a bar for each row, under its name. `rule` is a value to compare them with.

    >>> "&lt;b&gt;" in interval_chart([Row("<b>", 0.6, [0.5, 0.7])], "chance", rule=0.5)
    True
    """
    axis = Axis.around([rule, *(value for row in rows for value in (row.estimate, *row.ci))], 0.06)
    width, height = WIDTH - 2 * _MARGIN, _ROW * len(rows) + 6

    def across(value: float) -> float:
        return round(_MARGIN + width * axis.share(value), 1)

    grid = "".join(f"M{across(tick)} 0v{height}" for tick in axis.ticks())
    parts = [f'<path d="{grid}M{_MARGIN} {height}h{width}" stroke="{GRID}"/>']
    if rule is not None:
        parts.append(
            f'<path d="M{across(rule)} 0v{height}" stroke="{FAINT}" stroke-dasharray="4 3"/>'
        )
    for place, row in enumerate(rows):
        y, style = _ROW * place + 24, row.style % palette.STYLES
        name = lettering.shortened(row.name, width)
        half = lettering.width(name) / 2
        x = 0.0 if row.estimate is None else across(row.estimate)
        parts.append(label(min(max(x, half), WIDTH - half), y - 9, name, _NAME))
        ends = [across(end) for end in row.ci if end is not None and is_number(end)]
        if len(ends) == 2:
            paint = f'stroke="{palette.colour(style)}" stroke-width="10" opacity=".35"'
            parts.append(f'<path d="M{ends[0]} {y}H{ends[1]}" {paint}/>')
        if row.estimate is not None:
            parts.append(palette.marker(style, x, y))
    texts = [label(_MARGIN + left, height + 14, name) for left, name in axis.names_along(width)]
    texts.append(label(WIDTH / 2, height + 30, lettering.shortened(title, width)))
    parts.append(f'<g fill="{FAINT}">{"".join(texts)}</g>')
    return picture(WIDTH, height + 38, title, parts)
