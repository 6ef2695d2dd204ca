"""A document's tables as LaTeX, each with a caption that lets it stand alone."""

import re
from collections.abc import Iterable, Iterator, Sequence

from wamprobe_jax.reporting.document import Block, Document, Section, Table, without_pictures
from wamprobe_jax.reporting.text import printable, without_backticks

_SPECIAL = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    # After `\\`, a bracket or a star would be read as its option.
    **{character: f"{{{character}}}" for character in "[]*`"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "±": r"$\pm$",
    "↑": r"$\uparrow$",
    "↓": r"$\downarrow$",
}


def _escaped(text: object) -> str:
    r"""Text that LaTeX sets as it is written, with true minus signs.

    >>> print(_escaped("50%_\\x -0.5"))
    50\%\_\textbackslash{}x $-$0.5
    """
    escaped = printable(text).translate(str.maketrans(_SPECIAL))
    return re.sub(r"-(?=-)", "-{}", re.sub(r"(?<![\w-])-(?=\d+\.\d)", "$-$", escaped))


def _numbers(cell: object) -> str:
    r"""An escaped cell, with its exponents as powers of ten.

    >>> print(_numbers("-4.0e-5 [0.1, 3.0e9]"))
    $-$4.0${}\times10^{-5}$ {[}0.1, 3.0${}\times10^{9}${]}
    """
    return re.sub(r"(?<=\d)e\+?(-?)0*(\d+)\b", r"${}\\times10^{\1\2}$", _escaped(cell))


def _table(table: Table, notes: Sequence[str]) -> str:
    labels = table.labels
    cells = ([*map(_escaped, row[:labels]), *map(_numbers, row[labels:])] for row in table.rows)
    header, *rows = (" & ".join(row) + r" \\" for row in (map(_escaped, table.header), *cells))
    title = table.title if table.title.endswith((".", "?")) else f"{table.title}."
    caption = " ".join(map(without_backticks, filter(None, [title, table.note, *notes])))
    lines = [
        r"\begin{table}[htbp]",
        r"\centering\small",
        rf"\caption{{{_escaped(caption)}}}",
        r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
        rf"\begin{{tabular}}{{{('l' * labels).ljust(len(table.header), 'r')}}}",
        *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule"),
        r"\end{tabular}}",
        r"\end{table}",
    ]
    return "\n".join(lines)


def _tables(blocks: Iterable[Block], notes: Sequence[str]) -> Iterator[str]:
    for block in without_pictures(blocks):
        if isinstance(block, Table):
            yield _table(block, notes)
        elif isinstance(block, Section):
            yield from _tables(block.blocks, [*block.notes, *notes])


def render(document: Document) -> str:
    comment = r"% Written by wamprobe-jax. It needs \usepackage{booktabs,graphicx}."
    text = "\n\n".join([comment, *_tables(document.blocks, [document.method])]) + "\n"
    return text.replace(r"Cohen's d\_z", "Cohen's $d_z$").replace("& b - a &", "& b $-$ a &")
