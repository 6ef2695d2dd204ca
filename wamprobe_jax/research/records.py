"""A task's folder, and `task.json`, which seals its settings, its tries and its final scores."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self, TypedDict

from wamprobe_jax.core import exit_codes
from wamprobe_jax.core.errors import InputError, WamprobeError
from wamprobe_jax.reporting.document import Records
from wamprobe_jax.reporting.formats import csv
from wamprobe_jax.storage.atomic import write_text
from wamprobe_jax.storage.documents import checked
from wamprobe_jax.storage.sealed import read_sealed, write_sealed

VERSION = 1
RECORD, SUMMARY, INSTRUCTIONS, CODE = "task.json", "summary.tsv", "instructions.md", "train.py"
DATA, HELD_OUT, EXPERIMENTS, FINAL = "data", "held_out", "experiments", "final"
MODEL, TRAIN_LOG, SCORE_LOG = "model", "train.log", "score.log"
BASELINE, ARCADE_SCORE = "copy-last", "long_horizon_score"

Status = Literal["scored", "crashed", "overran", "model_failed", "edited", "interrupted", "running"]
SummaryRow = TypedDict(
    "SummaryRow",
    {
        "try": int,
        "status": Status,
        "score": float | None,
        "best_try": int | None,
        "seconds": float,
        "seconds_left": float,
        "note": str,
        "message": str,
        "started": str,
        "code": str,
    },
)
"""The columns of `summary.tsv`, in order."""


class EditedError(WamprobeError):
    """Something that a task's scores rest on has changed."""

    exit_code = exit_codes.FAULT


@dataclass(frozen=True)
class Settings:
    """What `research new` fixes."""

    benchmark: str
    starter: str
    metric: str
    metric_version: int
    better: Literal["higher", "lower"]
    seed: int
    contexts: int | None
    """The most that one evaluation scores. None leaves the benchmark's own number."""
    training_seconds: float
    scoring_seconds: float
    budget_seconds: float
    is_arcade: bool
    """Whether the data is in AutoWorldModel-Bench's layout, and so has no branches."""
    game: str | None
    """The built-in game that the data came from, which can branch."""
    test_identity: str
    """Equal in two tasks that hold out the same data."""


@dataclass(frozen=True)
class Measured:
    """A metric's mean, its 95% interval, and the number of contexts on which it is defined."""

    mean: float | None
    ci: tuple[float | None, float | None]
    n: int


@dataclass(frozen=True)
class Scores:
    """One model's scores on one split."""

    score: float | None
    """The task's metric, with failed contexts at its worst value. None where it has no worst."""
    contexts: int
    failed: int
    first_failure: str
    verdict: str
    metrics: dict[str, Measured]


@dataclass(frozen=True)
class Try:
    """One run of train.py, and how it ended."""

    number: int
    note: str
    started: str
    code: str
    """The SHA-256 of its train.py."""
    status: Status
    seconds: float
    """What it took from the budget."""
    message: str = ""
    score: float | None = None
    """Only a try that is `scored` has one."""
    validation: Scores | None = None
    model: str | None = None
    """A hash of all that it left in its folder, but the logs."""


@dataclass(frozen=True)
class Final:
    """The chosen try's scores on the held-out data."""

    chosen: int
    """The number of the try."""
    test: Scores | None = None
    """None until the scoring has finished."""
    scenario: Scores | None = None
    counterfactual: Scores | None = None
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class Record:
    """All that `task.json` holds."""

    settings: Settings
    release: str
    scorer: str
    """A hash of the source of the wamprobe-jax that made the task."""
    files: dict[str, str]
    """The SHA-256 of each file that must not change."""
    baseline: Scores
    """The scores of `copy-last` on the validation data."""
    tries: tuple[Try, ...] = ()
    final: Final | None = None

    def seconds_left(self, after: int | None = None) -> float:
        """What is left of the budget, now or after that many tries."""
        spent = sum(attempt.seconds for attempt in self.tries[:after])
        return round(max(0.0, self.settings.budget_seconds - spent), 1)

    def best(self, after: int | None = None) -> Try | None:
        """The try with the best validation score. Of equal ones, the earliest."""
        sign = 1 if self.settings.better == "higher" else -1
        scored = [attempt for attempt in self.tries[:after] if attempt.score is not None]
        return max(scored, key=lambda attempt: sign * (attempt.score or 0.0), default=None)

    @property
    def is_finished(self) -> bool:
        return self.final is not None and self.final.test is not None

    def with_try(self, new: Try) -> Self:
        """A copy with this try added, or in place of the last if that has its number."""
        return dataclasses.replace(self, tries=(*self.tries[: new.number - 1], new))


def try_folder(number: int) -> Path:
    """The folder of a try, relative to its task's."""
    return Path(EXPERIMENTS, f"{number:03d}")


def read_record(folder: Path) -> Record:
    """Read a task's `task.json`, and refuse it if its checksum is wrong."""
    if not (path := folder / RECORD).is_file():
        raise InputError(
            f"{folder.absolute()} is not a research task: it has no {RECORD}. "
            "`wamprobe-jax research new` makes one."
        )
    data, faults = read_sealed(path, version=VERSION)
    if faults:
        raise EditedError(f"{faults[0]} Put it back as it was, or make a new task.")
    return checked(Record, data, path, extra="ignore")


def write_record(folder: Path, record: Record) -> None:
    """Write `task.json`, and then `summary.tsv`, which is only a view of it."""
    write_sealed(folder / RECORD, record, version=VERSION)
    header = list(SummaryRow.__annotations__)
    rows = [summary_row(record, attempt) for attempt in record.tries]
    write_text(folder / SUMMARY, csv.render(Records(header, rows), delimiter="\t"))


def summary_row(record: Record, attempt: Try) -> SummaryRow:
    """A try, with the best try and the budget as they stood after it."""
    best = record.best(attempt.number)
    return {
        "try": attempt.number,
        "status": attempt.status,
        "score": attempt.score,
        "best_try": best.number if best else None,
        "seconds": attempt.seconds,
        "seconds_left": record.seconds_left(attempt.number),
        "note": attempt.note,
        "message": attempt.message,
        "started": attempt.started,
        "code": attempt.code,
    }
