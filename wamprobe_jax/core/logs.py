"""The package's log: its control characters spelt out, and a copy in a run's folder."""

import logging
from pathlib import Path

from wamprobe_jax.core.printable import printable_lines


class LogFile(logging.FileHandler):
    """A log that a run can do without."""

    def __init__(self, path: Path) -> None:
        super().__init__(path, encoding="utf-8")
        self.setFormatter(logging.Formatter("%(asctime)s %(levelname)s %(message)s"))

    def handleError(self, record: logging.LogRecord) -> None:
        """On a full disk, Python would print a traceback for each line."""


class _Escaping(logging.Handler):
    """Rewrites each record for the handlers after it.

    A logger's filter would not do, as it misses the records of the loggers below.
    """

    def emit(self, record: logging.LogRecord) -> None:
        record.msg, record.args = printable_lines(record.getMessage()), ()
        if record.exc_info:
            record.exc_text = printable_lines(logging.Formatter().formatException(record.exc_info))
        # Python prints warnings only while a logger has no handler, and ours must not hide them.
        logger, default = logging.getLogger("wamprobe_jax"), logging.lastResort
        handlers = [*logger.handlers, *(logging.root.handlers if logger.propagate else ())]
        is_unheard = all(isinstance(handler, _Escaping | LogFile) for handler in handlers)
        if is_unheard and default and record.levelno >= default.level:
            default.handle(record)


def escape_logs() -> None:
    """Spell out control characters in all that the package logs, wherever it goes."""
    logging.getLogger("wamprobe_jax").addHandler(_Escaping())
