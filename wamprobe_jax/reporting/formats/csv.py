"""Records as CSV that a spreadsheet can open safely."""

import csv
import io

from wamprobe_jax.reporting.document import Records
from wamprobe_jax.reporting.text import printable

CSV_VERSION = 1


def _cell(value: object) -> object:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe.

    >>> _cell("=1+1"), _cell(-1.5)
    ("'=1+1", -1.5)
    """
    if not isinstance(value, str):
        return value
    text = printable(value)
    return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text


def render(records: Records, *, delimiter: str = ",") -> str:
    stream = io.StringIO()
    writer = csv.writer(stream, delimiter=delimiter, quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow([*map(_cell, records.header), "schema_version"])
    for row in records.rows:
        low, high = row.get("ci", (None, None))
        cells = {**row, "ci_low": low, "ci_high": high}
        writer.writerow([*(_cell(cells.get(key)) for key in records.header), CSV_VERSION])
    return stream.getvalue()
