"""Writes reports and comparisons to files, and replaces nothing of the user's unless asked."""

import json
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from wamprobe_jax.comparing.checkpoints import Checkpoints
from wamprobe_jax.core.errors import InputError, unknown_name
from wamprobe_jax.reporting.content import (
    checkpoints,
    closed_loop,
    comparison,
    run,
    run_extracts,
    study,
    tasks,
)
from wamprobe_jax.reporting.document import Document, Records
from wamprobe_jax.reporting.formats import csv, html, latex, markdown
from wamprobe_jax.reporting.glossary import Json
from wamprobe_jax.runtime.result import Result
from wamprobe_jax.storage.atomic import safe_name, write_text
from wamprobe_jax.storage.stats_types import TasksDocument
from wamprobe_jax.storage.tables import write_table

if TYPE_CHECKING:
    from wamprobe_jax.comparing.run_comparison import RunComparison
    from wamprobe_jax.rescoring.run import Rescored
    from wamprobe_jax.studies.run import StudyResult

FILES = {
    "html": "report.html",
    "markdown": "report.md",
    "csv": "metrics.csv",
    "latex": "tables.tex",
    "card": "model_card.md",
}
_EPISODES = "rescored_episodes"
_RUN: dict[str, Callable[[Result], str]] = {
    "html": lambda result: html.render_abridged(lambda cut: run.report(result, cut.result(result))),
    "markdown": lambda result: markdown.render(run.report(result)),
    "csv": lambda result: csv.render(run_extracts.records(result)),
    "latex": lambda result: latex.render(run_extracts.paper_tables(result)),
    "card": lambda result: markdown.render(run_extracts.model_cards(result)),
}
_CLOSED_LOOP: dict[str, Callable[[Result], str]] = {
    "html": lambda result: html.render(closed_loop.report(result)),
    "markdown": lambda result: markdown.render(closed_loop.report(result)),
    "latex": lambda result: latex.render(closed_loop.report(result)),
    "csv": _RUN["csv"],
}
_CHECKPOINTS: dict[str, Callable[[Checkpoints], str]] = {
    "html": lambda loaded: html.render(checkpoints.report(loaded)),
    "markdown": lambda loaded: markdown.render(checkpoints.report(loaded)),
    "csv": lambda loaded: csv.render(checkpoints.records(loaded)),
    "latex": lambda loaded: latex.render(checkpoints.paper_tables(loaded)),
}


def _writers(result: Result) -> dict[str, Callable[[Result], str]]:
    return _CLOSED_LOOP if closed_loop.is_closed_loop(result) else _RUN


def render(result: Result, format_: str) -> str:
    """The text of one of a run's `FILES`."""
    return _writers(result)[format_](result)


def json_text(stored: Json) -> str:
    return json.dumps(stored, indent=1, allow_nan=False) + "\n"


def _write_all(texts: Mapping[Path, str], *, replaceable: Callable[[Path], bool]) -> list[Path]:
    """Write all the files, or none if one would replace something that is not `replaceable`."""
    for path, text in texts.items():
        is_other = path.exists() and (path.is_dir() or path.read_bytes() != text.encode())
        if is_other and not replaceable(path):
            raise InputError(
                f"{path} holds something else. Choose another --output, or add --overwrite."
            )
    for path, text in texts.items():
        write_text(path, text)
    return list(texts)


def _places(
    subject: str, known: Collection[str], output: Path, formats: Sequence[str]
) -> dict[str, Path]:
    """The file of each of the `formats`, or of all that are `known`."""
    for name in formats:
        if name in FILES and name not in known:
            raise InputError(f"{subject} has no {name}. It has {', '.join(known)}.")
        if name not in known:
            raise unknown_name("format", name, known)
    paths = {name: output / FILES[name] for name in formats or known}
    fitting = [name for name in known if Path(FILES[name]).suffix == output.suffix.lower()]
    if fitting and not output.is_dir():
        if len(set(formats)) > 1 or not set(formats) <= set(fitting):
            raise InputError(
                f"{output} can hold only --format {' or '.join(fitting)}. Give a folder."
            )
        paths = {(formats or fitting)[0]: output}
    return paths


def write_reports(
    result: Result, output: Path, formats: Sequence[str] = (), *, overwrite: bool = False
) -> list[Path]:
    """Write a run's `formats`, or all of them, into a folder. One format may go to a named file."""
    known = _writers(result)
    paths = _places("A closed-loop run", known, output, formats)
    in_run_folder = {(result.folder / FILES[name]).resolve() for name in known if result.folder}
    texts = {path: render(result, name) for name, path in paths.items()}
    return _write_all(texts, replaceable=lambda path: overwrite or path.resolve() in in_run_folder)


def write_checkpoints(
    loaded: Checkpoints, output: Path, formats: Sequence[str] = (), *, overwrite: bool = False
) -> list[Path]:
    """As `write_reports`. An earlier such report beside the runs is replaced unasked."""
    paths = _places("A report of several runs", _CHECKPOINTS, output, formats)
    texts = {path: _CHECKPOINTS[name](loaded) for name, path in paths.items()}

    def is_earlier_report(path: Path) -> bool:
        if path.is_dir() or path.parent.resolve() != loaded.folder.resolve():
            return False
        mark = texts[path].splitlines()[0] if path.suffix == ".csv" else checkpoints.TITLE
        return path.name in FILES.values() and mark.encode() in path.read_bytes()

    return _write_all(texts, replaceable=lambda path: overwrite or is_earlier_report(path))


def _texts(
    stem: Path, stored: Json, report: Document, paper: Document, records: Records
) -> dict[Path, str]:
    """A result in every format, with its page first."""
    return {
        stem.with_suffix(".html"): html.render(report),
        stem.with_suffix(".json"): json_text(stored),
        stem.with_suffix(".md"): markdown.render(report),
        stem.with_suffix(".csv"): csv.render(records),
        stem.with_suffix(".tex"): latex.render(paper),
    }


def write_comparison(result: "RunComparison", folder: Path, *, overwrite: bool = False) -> Path:
    """Write comparison.html, .json, .md, .csv and .tex, and give the path of the page."""
    stored = result.document
    report, paper = comparison.report(stored), comparison.paper_tables(stored)
    texts = _texts(folder / "comparison", stored, report, paper, comparison.records(stored))
    return _write_all(texts, replaceable=lambda _: overwrite)[0]


def write_task_statistics(stored: TasksDocument, folder: Path, *, overwrite: bool = False) -> Path:
    """Write stats.html, .json, .md, .csv and .tex, and `figures/*.svg`. Gives the page."""
    report = tasks.report(stored)
    texts = _texts(folder / "stats", stored, report, report, tasks.records(stored))
    texts |= {folder / f"figures/{name}.svg": svg for name, svg in tasks.pictures(stored).items()}
    return _write_all(texts, replaceable=lambda _: overwrite)[0]


def write_rescoring(result: "Rescored", folder: Path, *, overwrite: bool = False) -> Path:
    """Write rescore.html, .json, .md, .csv and .tex, and the table of episodes. Gives the page."""
    # Imported on use, so that the report of a run does not load the rescoring's modules.
    from wamprobe_jax.reporting.content import rescoring

    stored, report = result.document, rescoring.report(result.document)
    texts = _texts(folder / "rescore", stored, report, report, rescoring.records(stored))
    tables = [folder / f"{_EPISODES}.{end}" for end in ("parquet", "jsonl")]
    for path in tables:
        if path.exists() and not overwrite and not (folder / "rescore.json").exists():
            raise InputError(f"{path} exists. Choose another --output, or add --overwrite.")
    page = _write_all(texts, replaceable=lambda _: overwrite)[0]
    # A large table has no JSON Lines, and must not be left beside an earlier one's.
    tables[1].unlink(missing_ok=True)
    write_table(folder / _EPISODES, result.episodes())
    return page


def write_study(result: "StudyResult") -> None:
    """Write the reports, `tables/*.csv` and `figures/*.svg` into the study's folder."""
    folder, report = result.folder, study.report(result)
    assert folder is not None
    write_text(folder / FILES["html"], html.render(report))
    write_text(folder / FILES["markdown"], markdown.render(report))
    write_text(folder / FILES["latex"], latex.render(report))
    for table in result.outcome.tables:
        write_text(folder / f"tables/{safe_name(table.name)}.csv", csv.render(study.records(table)))
    for figure in result.outcome.figures:
        write_text(folder / f"figures/{safe_name(figure.name)}.svg", study.picture(result, figure))
