"""Builds HTML in which all text is escaped."""

import re

from markupsafe import Markup, escape

from wamprobe_jax.reporting.text import printable

_LONGEST_TEXT = 4000


def _escaped(content: object) -> str:
    if isinstance(content, Markup):
        return content
    text = str(content)
    return escape(printable(text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}…"))


def element(tag: str, *children: object, **attributes: object) -> Markup:
    """Children that are not Markup are escaped, and cut if long. `class_` sets `class`.

    >>> print(element("p", "a < b", element("b", 1), class_="faint", title=None))
    <p class="faint">a &lt; b<b>1</b></p>
    """
    named = "".join(
        f' {name.rstrip("_")}="{_escaped(value)}"'
        for name, value in attributes.items()
        if value is not None
    )
    return Markup(f"<{tag}{named}>{''.join(map(_escaped, children))}</{tag}>")


def prose(text: str) -> Markup:
    """Escaped text, with what stands in backticks as code."""
    return Markup(re.sub("`([^`]*)`", r"<code>\1</code>", str(_escaped(text))))
