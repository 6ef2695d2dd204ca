"""Keeps the control characters in users' text away from terminals and logs."""

import re

# Control characters drive a terminal, and direction overrides reorder the text around them.
_UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: object) -> str:
    r"""One line, with control characters spelt out.

    >>> print(printable("a\x1b[31m\nb"))
    a\x1b[31m\nb
    """
    line = str(text)
    return line if line.isprintable() else _UNPRINTABLE.sub(lambda c: ascii(c[0])[1:-1], line)


def printable_lines(text: object) -> str:
    """As `printable`, but line breaks stay."""
    return "\n".join(map(printable, str(text).split("\n")))
