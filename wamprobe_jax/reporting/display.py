"""Shows results in a terminal or a notebook.

The results' classes lie in lower layers, and name the `_html` functions by their import paths.
"""

from typing import TYPE_CHECKING

from rich.console import Console

from wamprobe_jax.reporting.content import closed_loop, comparison, run_extracts, study
from wamprobe_jax.reporting.content.closed_loop import is_closed_loop
from wamprobe_jax.reporting.formats import notebook, terminal
from wamprobe_jax.runtime.result import Result

if TYPE_CHECKING:
    from wamprobe_jax.comparing.run_comparison import RunComparison
    from wamprobe_jax.studies.run import StudyResult


def print_result(result: Result, console: Console | None = None) -> None:
    """Print the summary of an open-loop or closed-loop run, and where its page is."""
    build = closed_loop.summary if is_closed_loop(result) else run_extracts.terminal_summary
    page = result.folder and result.folder / "report.html"
    terminal.show(build(result), console, page=page if page and page.exists() else None)


def result_html(result: Result) -> str:
    build = closed_loop.summary if is_closed_loop(result) else run_extracts.notebook_summary
    return notebook.render(build(result))


def comparison_html(result: "RunComparison") -> str:
    return notebook.render(comparison.notebook_summary(result.document))


def study_html(result: "StudyResult") -> str:
    return notebook.render(study.notebook_summary(result))
