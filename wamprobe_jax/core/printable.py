"""Keeps the control characters in users' text away from terminals and logs."""

import logging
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


class _Escaping(logging.Handler):
    """Rewrites each record for the handlers after it.

    A logger's filter would not do, as it misses the records of the loggers below.
    """

    def emit(self, record: logging.LogRecord) -> None:
        record.msg, record.args = printable_lines(record.getMessage()), ()
        if record.exc_info:
            record.exc_text = printable_lines(logging.Formatter().formatException(record.exc_info))
        # Any handler, even this one, turns off Python's own printing of warnings.
        logger, default = logging.getLogger("wamprobe_jax"), logging.lastResort
        is_alone = logger.handlers == [self] and not (logger.propagate and logging.root.handlers)
        if is_alone and default and record.levelno >= default.level:
            default.handle(record)


def escape_logs() -> None:
    """Spell out control characters in all that the package logs, wherever it goes."""
    logging.getLogger("wamprobe_jax").addHandler(_Escaping())
