"""A document as Markdown, without its pictures."""

import re
from collections.abc import Iterable, Iterator

from wamprobe_jax.reporting.document import Block, Document, Paragraph, Table, without_pictures
from wamprobe_jax.reporting.text import Prose, printable

_ENTITIES = {"&": "&amp;", "<": "&lt;", ">": "&gt;"}
# Brackets, colons, dots and underscores are escaped only where they would mean something.
_SPECIAL = re.compile(
    r"[&<>\\`*|~$#@{]|(?<![^\W_])_|_(?![^\W_])|\](?=[(:])|\[(?=\^)|:(?=//)|(?<=www)\."
)
# Markdown closes code at the next lone backtick, and reads nothing inside it as markup.
_CODE = re.compile(r"((?<!`)`[^`]+`(?!`))")


def escaped(text: object) -> str:
    r"""Text that Markdown shows as it is written.

    >>> print(escaped("a|b <i> [x](y) cda_objects [0.1, 0.2]"))
    a\|b &lt;i&gt; [x\](y) cda_objects [0.1, 0.2]
    """
    return _SPECIAL.sub(lambda match: _ENTITIES.get(match[0], f"\\{match[0]}"), printable(text))


def _prose(text: str) -> str:
    """Escaped text, whose start makes no list. What stands in backticks in `Prose` is code."""
    pieces = _CODE.split(text) if isinstance(text, Prose) else [text]
    # A site's templates would read braces even in code.
    line = "".join(
        printable(piece) if place % 2 and "{" not in piece else escaped(piece)
        for place, piece in enumerate(pieces)
    )
    return re.sub(r"^(\d+(?=[.)])|(?=[-+]))", r"\1\\", line.lstrip())


def _heading(level: int, title: str) -> str:
    return title and f"{'#' * level} {escaped(title)}"


def _table(table: Table) -> str:
    rule = ["---" if place < table.labels else "---:" for place in range(len(table.header))]
    header, *rows = (map(escaped, row) for row in (table.header, *table.rows))
    return "\n".join(f"| {' | '.join(cells)} |" for cells in (header, rule, *rows))


def _blocks(blocks: Iterable[Block], level: int) -> Iterator[str]:
    for block in without_pictures(blocks):
        if isinstance(block, Paragraph):
            yield (block.lead and f"**{_prose(block.lead)}** ") + _prose(block.text)
            yield "\n".join(f"- {_prose(line)}" for line in block.details)
        elif isinstance(block, Table):
            yield from (_heading(level, block.title), _prose(block.note), _table(block))
        else:
            yield from (_heading(level, block.title), *map(_prose, block.notes))
            yield from _blocks(block.blocks, level + 1)


def render(document: Document) -> str:
    parts = _heading(1, document.title), *_blocks(document.blocks, 2 if document.title else 1)
    return "\n\n".join(filter(None, parts)) + "\n"
