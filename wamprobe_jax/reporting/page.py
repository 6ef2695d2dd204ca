"""The HTML report of a run."""

from pathlib import Path

import jinja2

from wamprobe_jax.evaluation.result import Result
from wamprobe_jax.reporting import text
from wamprobe_jax.storage.atomic import write_text


def write_report(result: Result, path: Path) -> None:
    """One file that needs no other, and no network."""
    pages = jinja2.Environment(loader=jinja2.PackageLoader(__package__), autoescape=True)
    write_text(path, pages.get_template("report.html").render(summary=result.summary, text=text))
