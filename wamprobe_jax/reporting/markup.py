"""Builds HTML in which all text is escaped."""

import functools
import re

from markupsafe import Markup, escape

from wamprobe_jax.reporting.text import Prose, printable

_LONGEST_TEXT = 4000


@functools.lru_cache(4096, typed=True)
def _escaped(content: object) -> str:
    """Escape and cut text. It is cached, as a page repeats names and numbers very often."""
    text = str(content)
    return escape(printable(text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}…"))


def element(tag: str, *children: object, **attributes: object) -> Markup:
    """An HTML element.

    Children that are not Markup are escaped, and cut if long. `class_` sets `class`.

    >>> print(element("p", "a < b", element("b", 1), class_="faint", title=None))
    <p class="faint">a &lt; b<b>1</b></p>
    """
    named = ""
    for name, value in attributes.items():
        if value is not None:
            named += f' {name.rstrip("_")}="{_escaped(value)}"'
    inside = "".join(
        [child if isinstance(child, Markup) else _escaped(child) for child in children]
    )
    return Markup(f"<{tag}{named}>{inside}</{tag}>")


def prose(text: str) -> Markup:
    """Escaped text. What stands in backticks in `Prose` is code."""
    safe = str(_escaped(text))
    return Markup(
        re.sub("`([^`]*)`", r"<code>\1</code>", safe) if isinstance(text, Prose) else safe
    )
