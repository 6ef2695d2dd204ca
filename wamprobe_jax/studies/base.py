"""What a study takes, and what it gives: plain numbers, which `reporting` lays out."""

import contextlib
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, NamedTuple, NotRequired, TypedDict

from pydantic import Field

from wamprobe_jax.core import limits
from wamprobe_jax.runtime.config import Section, Whole


class Estimate(TypedDict):
    """A mean with its confidence interval."""

    mean: float
    ci: list[Any]
    """[low, high], which are both None where there is no interval."""
    worst_case_mean: NotRequired[float]
    """With failed contexts at the metric's worst value."""


Cell = str | float | Estimate | None
Row = Mapping[str, Cell]
"""A row of a study's table, by the columns' headings."""


@dataclass
class Progress:
    """A running study's progress bar, with its record of what went wrong.

    Call it with what is being done, how much of that is done, and how much there is.
    """

    show: Callable[[str, int, int], None] | None = None
    trouble: Counter[tuple[str, str]] = field(default_factory=Counter)
    """How often each thing went wrong for each model. The report says so."""
    elsewhere: dict[str, str] = field(default_factory=dict)
    """For each model that was trained on another environment, the words that say so."""
    at_end: contextlib.ExitStack = field(default_factory=contextlib.ExitStack)
    work: Path | None = None
    """A folder for what a stopped study resumes from. None if the study writes no files."""

    def __call__(self, what: str, done: int, total: int) -> None:
        if self.show:
            self.show(what, done, total)


class Settings(Section):
    """The keys of every study. The hypothesis is saved before anything is measured."""

    schema_version: Literal[1] = 1
    hypothesis: str = Field(min_length=1)
    seed: Whole = Field(0, ge=0, le=limits.MAX_SEED)
    bootstrap: Whole = Field(2000, ge=1, le=limits.MAX_RESAMPLES)
    confidence: float = Field(0.95, gt=0, lt=1)

    def check(self) -> None:
        """Refuse what can be refused before the output folder is touched."""


class Table(NamedTuple):
    """A table of a study's results.

    `name` names its file. Rows share their keys.
    """

    name: str
    title: str
    rows: Sequence[Row]
    is_headline: bool = False


class Curve(NamedTuple):
    """One series of a figure. Without `line`, its points are not joined."""

    name: str
    x: Sequence[float | None]
    y: Sequence[Estimate | None]
    line: bool = True


class Figure(NamedTuple):
    name: str
    caption: str
    x_title: str
    y_title: str
    curves: Sequence[Curve]
    log_x: bool = False
    diagonal: bool = False
    """Whether to draw the line on which x equals y."""


@dataclass
class Outcome:
    """What a study found."""

    findings: list[tuple[str, str]] = field(default_factory=list)
    """Each claim with its evidence."""
    tables: list[Table] = field(default_factory=list)
    figures: list[Figure] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """The method, and whatever was not run."""
    unmeasured: int = 0
    """Models that failed and were left out. The study then stays open to be resumed."""
    failures: int = 0
    """A model's failures that the figures include, and that `Progress.trouble` does not list."""


class Study(NamedTuple):
    """A study: its settings, and the function that conducts it."""

    settings: type[Settings]
    conduct: Callable[[Any, Progress], Outcome]
    variant: Callable[[Mapping[str, Any]], str | None] | None = None
    """From the user's keys, the name of a second shipped config to lay over the study's own."""


def estimate(entry: Mapping[str, Any] | None) -> Estimate | None:
    """The mean and interval of an entry in a summary."""
    if entry is None or entry["mean"] is None:
        return None
    value = Estimate(mean=entry["mean"], ci=list(entry["ci"]))
    if "worst_case_mean" in entry:
        value["worst_case_mean"] = entry["worst_case_mean"]
    return value


def ranked(value: Estimate | None) -> float | None:
    """The mean with failed contexts at their worst, so that failing cannot help a model."""
    return None if value is None else value.get("worst_case_mean", value["mean"])


def format_estimate(value: Mapping[str, Any] | None) -> str:
    """A mean and its interval, as a finding writes them.

    >>> format_estimate({"mean": 0.5, "ci": [0.25, 0.75]}), format_estimate(None)
    ('0.5 [0.25, 0.75]', 'undefined')
    """
    if value is None:
        return "undefined"
    ends = "" if None in value["ci"] else " [{:z.3g}, {:z.3g}]".format(*value["ci"])
    return f"{value['mean']:z.3g}{ends}"
