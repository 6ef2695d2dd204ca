"""A task's folder, and `task.json`, which seals its settings, its tries and its final scores."""

import dataclasses
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, Self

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
    mean: float | None
    ci: tuple[float | None, float | None]
    n: int


@dataclass(frozen=True)
class Scores:
    """One model on one split."""

    score: float | None
    """The task's metric, with failed contexts at its worst value. None where it has no worst."""
    contexts: int
    failed: int
    first_failure: str
    verdict: str
    metrics: dict[str, Measured]


@dataclass(frozen=True)
class Try:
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
    """Of `copy-last`, on the validation data."""
    tries: tuple[Try, ...] = ()
    final: Final | None = None

    def seconds_left(self, after: int | None = None) -> float:
        """Of the budget, now or after that many tries."""
        spent = sum(own.seconds for own in self.tries[:after])
        return round(max(0.0, self.settings.budget_seconds - spent), 1)

    def best(self, after: int | None = None) -> Try | None:
        """The try with the best validation score. Of equal ones, the earliest."""
        sign = 1 if self.settings.better == "higher" else -1
        scored = [own for own in self.tries[:after] if own.score is not None]
        return max(scored, key=lambda own: sign * (own.score or 0.0), default=None)

    @property
    def is_finished(self) -> bool:
        return self.final is not None and self.final.test is not None

    def with_try(self, new: Try) -> Self:
        """With this try added, or in place of the last if that has its number."""
        return dataclasses.replace(self, tries=(*self.tries[: new.number - 1], new))


def try_folder(number: int) -> Path:
    """Within the task's folder."""
    return Path(EXPERIMENTS, f"{number:03d}")


def read_record(folder: Path) -> Record:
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
    header = ["try", "status", "score", "best_try", "seconds", "seconds_left"]
    header += ["note", "message", "started", "code"]
    rows = [summary_row(record, own) for own in record.tries]
    write_text(folder / SUMMARY, csv.render(Records(header, rows), delimiter="\t"))


def summary_row(record: Record, own: Try) -> dict[str, Any]:
    """A try, with the best try and the budget as they stood after it."""
    best = record.best(own.number)
    kept = ("status", "score", "seconds", "note", "message", "started", "code")
    return {
        "try": own.number,
        **{name: getattr(own, name) for name in kept},
        "best_try": best and best.number,
        "seconds_left": record.seconds_left(own.number),
    }
