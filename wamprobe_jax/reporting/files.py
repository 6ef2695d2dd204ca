"""Writes reports and comparisons to files, and replaces nothing of the user's unless asked."""

import json
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from wamprobe_jax.comparing.run_comparison import RunComparison
from wamprobe_jax.core.errors import InputError, unknown_name
from wamprobe_jax.reporting import exports
from wamprobe_jax.reporting.document import Sheet
from wamprobe_jax.reporting.formats import html as page
from wamprobe_jax.runtime.result import Result
from wamprobe_jax.storage.atomic import write_text

FORMATS: dict[str, tuple[str, Callable[[Result], str]]] = {
    "html": ("report.html", page.report_page),
    "markdown": ("report.md", exports.run_markdown),
    "csv": ("metrics.csv", exports.run_csv),
    "latex": ("tables.tex", exports.run_latex),
    "card": ("model_card.md", exports.model_card),
}
SHEET_WRITERS: dict[str, Callable[[Sheet], str]] = {
    "html": page.sheet_page,
    "markdown": exports.sheet_markdown,
    "latex": exports.sheet_latex,
}


def _formats(result: Result) -> dict[str, tuple[str, Callable[[Result], str]]]:
    """A closed-loop run has its own pages, and no model card."""
    if result.summary.get("kind") != "mpc":
        return FORMATS
    from wamprobe_jax.reporting.content.closed_loop import closed_loop_sheet

    def of_sheet(write: Callable[[Sheet], str]) -> Callable[[Result], str]:
        return lambda result: write(closed_loop_sheet(result))

    own = {name: (FORMATS[name][0], of_sheet(write)) for name, write in SHEET_WRITERS.items()}
    return {**own, "csv": FORMATS["csv"]}


def write_all(texts: Mapping[Path, str], *, replaceable: Callable[[Path], bool]) -> list[Path]:
    """Nothing is written unless everything may be."""
    for path, text in texts.items():
        is_other = path.exists() and (path.is_dir() or path.read_bytes() != text.encode())
        if is_other and not replaceable(path):
            raise InputError(
                f"{path} holds something else. Choose another --output, or add --overwrite."
            )
    for path, text in texts.items():
        write_text(path, text)
    return list(texts)


def write_reports(
    result: Result, output: Path, formats: Sequence[str] = (), *, overwrite: bool = False
) -> list[Path]:
    """Write `formats`, or all of them, into a folder. One format may go to a named file."""
    known = _formats(result)
    for name in formats:
        if name in FORMATS and name not in known:
            raise InputError(f"A closed-loop run has no {name}. It has {', '.join(known)}.")
        if name not in known:
            raise unknown_name("format", name, known)
    suffixes = {name: Path(file).suffix for name, (file, _) in known.items()}
    paths = {name: output / known[name][0] for name in formats or known}
    if output.suffix.lower() in suffixes.values() and not output.is_dir():
        fitting = [name for name in known if suffixes[name] == output.suffix.lower()]
        if len(set(formats)) > 1 or not set(formats) <= set(fitting):
            raise InputError(
                f"{output} can hold only --format {' or '.join(fitting)}. Give a folder."
            )
        paths = {(formats or fitting)[0]: output}
    own = {(result.folder / file).resolve() for file, _ in known.values() if result.folder}
    texts = {path: known[name][1](result) for name, path in paths.items()}
    return write_all(texts, replaceable=lambda path: overwrite or path.resolve() in own)


def comparison_json(comparison: RunComparison) -> str:
    return json.dumps(comparison.document, indent=1, allow_nan=False) + "\n"


def write_comparison(comparison: RunComparison, folder: Path, *, overwrite: bool = False) -> Path:
    """Write comparison.json, .html, .md, .csv and .tex, and give the path of the page."""
    writers = {
        "html": page.comparison_page,
        "json": comparison_json,
        "md": exports.comparison_markdown,
        "csv": exports.comparison_csv,
        "tex": exports.comparison_latex,
    }
    texts = {
        folder / f"comparison.{suffix}": write(comparison) for suffix, write in writers.items()
    }
    return write_all(texts, replaceable=lambda _: overwrite)[0]
