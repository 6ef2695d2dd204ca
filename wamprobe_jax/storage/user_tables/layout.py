"""Finds the header and the total in rows that people laid out, in a text file or on a sheet."""

import re
from collections.abc import Collection, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wamprobe_jax.storage.user_tables.table import UserTable, fold

MAX_TITLE_ROWS = 50
_SUMMARY_WORDS = ("total", "totals", "grand total", "sum", "mean", "average", "overall")
_NUMBER = re.compile(r"[-+]?[\d.,]+(e[-+]?\d+)?")


def header_fit(cells: Sequence[str], hints: Collection[str]) -> tuple[int, int, int]:
    """How much a row looks like the header: its wanted names, its words, and its cells."""
    names = [fold(cell) for cell in cells if cell.strip()]
    words = sum(not _NUMBER.fullmatch(cell.strip()) for cell in cells if cell.strip())
    return len(set(map(fold, hints)).intersection(names)), words, len(names)


def is_filler(cells: Sequence[str], header: Sequence[str]) -> bool:
    """Whether a row is empty, or is the header again, as in files that were joined."""
    return cells == header or not "".join(cells).strip()


def drop_total(table: UserTable, first_cells: pa.ChunkedArray) -> None:
    """Leave out a spreadsheet's last row of totals. Several such rows are a group, and stay."""

    def is_summary(cells: pa.ChunkedArray) -> np.ndarray:
        words = pc.utf8_lower(pc.utf8_trim(cells, " :"))
        return pc.is_in(words, pa.array(_SUMMARY_WORDS)).to_numpy()

    if len(first_cells) and is_summary(first_cells[-1:])[0] and is_summary(first_cells).sum() == 1:
        table.notes.append(
            f"Left out {table.place(-1)}, which is labelled as a total or an average."
        )
        table.columns = {name: cells[:-1] for name, cells in table.columns.items()}
        table.positions = table.positions[:-1]
