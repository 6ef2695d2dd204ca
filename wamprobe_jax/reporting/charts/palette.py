"""What tells one series from another: a colour, and with it always a marker and a dash."""

# After Okabe and Ito, with a darker purple, and a brown for their yellow, which is faint on white.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#bb7799", "#e69f00", "#56b4e9", "#222222", "#882200")
INK, FAINT, GRID = "#1c2430", "#566070", "#e3e7ec"
DASHES = ("none", "7 3", "2 3", "9 3 2 3", "4 4")
SHAPES = (
    "m-3.5 0a3.5 3.5 0 1 0 7 0a3.5 3.5 0 1 0-7 0",
    "m-3.2-3.2h6.4v6.4h-6.4z",
    "m0-4.5l4.2 7.5h-8.4z",
    "m0-4.5l4.5 4.5l-4.5 4.5l-4.5-4.5z",
    "m0 4.5l4.2-7.5h-8.4z",
    "m-1.4-4.4h2.8v3h3v2.8h-3v3h-2.8v-3h-3v-2.8h3z",
    "m4.5 0l-7.5 4.2v-8.4z",
    "m-4.5 0l7.5 4.2v-8.4z",
)
STAR = "m0-6l1.7 3.7l4 .4l-3 2.8l.8 4l-3.5-2l-3.5 2l.8-4l-3-2.8l4-.4z"
STYLES = 2 * len(SHAPES)
"""Each shape is drawn filled, and then hollow."""


def shape(outline: str, colour: str, x: float, y: float, *, hollow: bool) -> str:
    paint = f'fill="#fff" stroke="{colour}" stroke-width="1.5"' if hollow else f'fill="{colour}"'
    return f'<path class="marker" d="M{x:g} {y:g}{outline}" {paint}/>'


def colour(style: int) -> str:
    return COLOURS[style % len(COLOURS)]


def look(style: int) -> tuple[str, str]:
    """A marker's outline and its colour."""
    return SHAPES[style % len(SHAPES)], colour(style)


def marker(style: int, x: float, y: float) -> str:
    return shape(*look(style), x, y, hollow=style >= len(SHAPES))


def stroke(colour: str, width: float, dash: int = 0) -> str:
    """The SVG attributes of a line."""
    dashes = DASHES[dash % len(DASHES)]
    return f'stroke="{colour}" stroke-width="{width}" stroke-dasharray="{dashes}"'
