"""How much room a picture's text takes. SVG cannot wrap text, and the reader's font is unknown."""

import functools
import unicodedata
from collections.abc import Iterator

from wamprobe_jax.reporting.text import printable

SIZE, LINE = 11, 14
BOLD = 1.16
"""How much wider bold letters are."""
# Upper bounds at SIZE in DejaVu Sans, which is wider than the usual system fonts.
_WIDTHS = {
    **dict.fromkeys("abcdeghknopqsuvxyz0123456789_*?", 7.0),
    **dict.fromkeys("frt-/()[]", 4.6),
    **dict.fromkeys("ijlI .,:;'", 3.7),
    **dict.fromkeys("mwMW%@", 11.0),
}


def _letter(letter: str) -> float:
    return _WIDTHS.get(letter) or (14 if unicodedata.east_asian_width(letter) in "WF" else 9.3)


@functools.lru_cache(1024)
def width(text: str) -> float:
    """An upper bound on the width of a line of text, in pixels.

    >>> width("0.5")
    17.7
    """
    return sum(map(_letter, printable(text)))


def _fitting(text: str, room: float) -> int:
    """How many letters fit, and at least one."""
    if len(text) < room and width(text) <= room:
        return len(text)
    for count, letter in enumerate(text):
        room -= _letter(letter)
        if room < 0:
            return max(1, count)
    return len(text)


def shortened(text: str, room: float) -> str:
    """The text, with its middle cut out to fit. Checkpoints' names differ at either end.

    >>> shortened("checkpoint-of-step-1000", 80)
    'chec…-1000'
    """
    text = printable(text)
    if _fitting(text, room) == len(text):
        return text
    half = (room - 11) / 2
    return f"{text[: _fitting(text, half)]}…{text[-_fitting(text[::-1], half) :]}"


def wrapped(text: str, room: float, most: int = 3) -> list[str]:
    """At most `most` lines, broken at spaces where there are any.

    >>> wrapped("error (pooled features)", 100)
    ['error (pooled', 'features)']
    """

    def lines(rest: str) -> Iterator[str]:
        for _ in range(most - 1):
            end = _fitting(rest, room)
            if end == len(rest):
                break
            if (space := rest.rfind(" ", 1, end + 1)) > 0:
                end = space
            yield rest[:end]
            rest = rest[end:].lstrip()
        yield shortened(rest, room)

    return list(lines(printable(text)))
