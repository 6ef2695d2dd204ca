"""Runs and records a task's tries and its final scoring: `research try` and `research final`."""

import contextlib
import datetime
import hashlib
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from wamprobe_jax.core import exit_codes
from wamprobe_jax.core.errors import InputError, WamprobeError
from wamprobe_jax.core.limits import MAX_TEXT_FILE_BYTES, check_range
from wamprobe_jax.core.printable import printable
from wamprobe_jax.research.integrity import model_digest, refuse_edits
from wamprobe_jax.research.records import (
    BASELINE,
    CODE,
    FINAL,
    MODEL,
    SCORE_LOG,
    TRAIN_LOG,
    EditedError,
    Final,
    Record,
    Scores,
    Try,
    read_record,
    try_folder,
    write_record,
)
from wamprobe_jax.research.stages import OverrunError, StageError, run_stage, tidy_log
from wamprobe_jax.runtime.claims import claim
from wamprobe_jax.storage.atomic import replacing
from wamprobe_jax.storage.documents import checked

MAX_NOTE = 2000
Announce = Callable[[str], None]


class UnscoredError(WamprobeError):
    """The chosen model gave no final scores."""

    exit_code = exit_codes.FAILED_CONTEXTS


@contextlib.contextmanager
def _holding(folder: Path) -> Iterator[Record]:
    """Hold an unfinished task against other commands, and close a try that a kill left open."""
    read_record(folder)  # Before the claim, which would make the folder.
    with claim(folder, "research command", lambda: None, overwrite=False):
        record = read_record(folder)
        if record.is_finished:
            raise InputError(
                "The task is finished: its held-out data is scored once, and no try may follow. "
                "`wamprobe-jax research status` shows the scores."
            )
        if record.tries and (last := record.tries[-1]).status == "running":
            message = "The command was killed, so the try is charged its whole training limit."
            record = record.with_try(replace(last, status="interrupted", message=message))
            write_record(folder, record)
            for name in (TRAIN_LOG, SCORE_LOG):
                tidy_log(folder / try_folder(last.number) / name, folder)
        yield record


def _read_code(folder: Path) -> bytes:
    if not (path := folder / CODE).is_file():
        raise InputError(f"There is no {path} to try.")
    check_range(f"The bytes of {path}", path.stat().st_size, 0, MAX_TEXT_FILE_BYTES)
    return path.read_bytes()


def _flaw(scores: Scores, record: Record) -> str | None:
    """Why a try's scores cannot count, or None if they can.

    A mean over fewer contexts would reward a model for failing on the hard ones.
    """
    metric = record.settings.metric
    if scores.failed:
        return (
            f"The model failed on {scores.failed:,} of {scores.contexts:,} contexts. "
            f"The first: {scores.first_failure}"
        )
    defined, expected = scores.metrics[metric].n, record.baseline.metrics[metric].n
    if defined < expected:
        return f"{metric} is defined on {defined:,} contexts, and for {BASELINE} on {expected:,}."
    return f"Its {metric} is not a finite number." if scores.score is None else None


def _trained_and_scored(folder: Path, record: Record, begun: Try) -> Try:
    """Run a try's two stages. `begun.seconds` is its training limit."""
    cwd, number = folder / try_folder(begun.number), begun.number
    is_trained = False
    try:
        run_stage("train", folder, number, cwd=cwd, log=cwd / TRAIN_LOG, seconds=begun.seconds)
        is_trained = True
        refuse_edits(folder, record)
        limit = record.settings.scoring_seconds
        result = run_stage("validate", folder, number, cwd=cwd, log=cwd / SCORE_LOG, seconds=limit)
        refuse_edits(folder, record)
    except OverrunError as error:
        return replace(begun, status="overran", message=str(error))
    except StageError as error:
        return replace(
            begun, status="model_failed" if is_trained else "crashed", message=str(error)
        )
    except EditedError as error:
        return replace(begun, status="edited", message=error.message)
    scores = checked(Scores, result, "The validation scores")
    if flaw := _flaw(scores, record):
        return replace(begun, status="model_failed", message=flaw)
    model = model_digest(cwd)
    return replace(begun, status="scored", score=scores.score, validation=scores, model=model)


def run_try(folder: Path, note: str = "", announce: Announce = lambda _: None) -> Record:
    """Train and validate the task's train.py. However that ends, it is the record's last try."""
    check_range("The characters of a note", len(note), 0, MAX_NOTE)
    with _holding(folder) as record:
        if record.final:
            raise InputError(
                "The final scoring has begun, so no try may follow. "
                "`wamprobe-jax research final` finishes it."
            )
        refuse_edits(folder, record)
        if not record.seconds_left():
            raise InputError(
                "The task's budget is spent. `wamprobe-jax research final` scores its best try."
            )
        code, number = _read_code(folder), len(record.tries) + 1
        experiment = folder / try_folder(number)
        with replacing(experiment / CODE) as temporary:
            temporary.write_bytes(code)
        (experiment / MODEL).mkdir(exist_ok=True)
        limit = min(record.settings.training_seconds, record.seconds_left())
        now = datetime.datetime.now(datetime.UTC).isoformat(timespec="seconds")
        # Recorded and charged before it runs, so that not even `kill -9` gives a free try.
        begun = Try(
            number, printable(note), now, hashlib.sha256(code).hexdigest(), "running", limit
        )
        record = record.with_try(begun)
        write_record(folder, record)
        start = time.monotonic()
        try:
            log = experiment / TRAIN_LOG
            announce(f"Try {number} may train for {limit:g} s. Its output is in {log}.")
            ended = _trained_and_scored(folder, record, begun)
        except KeyboardInterrupt:
            ended = replace(begun, status="interrupted", message="The command was interrupted.")
        record = record.with_try(replace(ended, seconds=round(time.monotonic() - start, 1)))
        write_record(folder, record)
        return record


def _choice(record: Record, number: int | None) -> Try:
    """The try that `final` scores: the one it began with, or else `number`, or else the best."""
    if record.final:
        if number not in (None, record.final.chosen):
            raise InputError(
                f"The final scoring has begun with try {record.final.chosen}, and cannot change "
                "to another."
            )
        number = record.final.chosen
    if number is None:
        if (best := record.best()) is None:
            raise InputError("No try has a score yet. `wamprobe-jax research try` makes one.")
        return best
    if not 1 <= number <= len(record.tries):
        raise InputError(f"There is no try {number}: the task has {len(record.tries)}.")
    if (chosen := record.tries[number - 1]).score is None:
        raise InputError(f"Try {number} has no score, since its status is {chosen.status}.")
    return chosen


def run_final(
    folder: Path, number: int | None = None, announce: Announce = lambda _: None
) -> Record:
    """Score one try, by default the best, on the held-out data. That ends the task."""
    with _holding(folder) as record:
        chosen = _choice(record, number)
        refuse_edits(folder, record, chosen)
        # The choice stands from here on, even if the scoring is stopped.
        record = replace(record, final=Final(chosen.number))
        write_record(folder, record)
        announce(f"Scoring try {chosen.number} on the held-out data.")
        log = folder / FINAL / SCORE_LOG
        log.parent.mkdir(exist_ok=True)
        # On a copy, so that a `load` that writes files does not look like an edit afterwards.
        with tempfile.TemporaryDirectory(prefix=".", dir=log.parent) as scratch:
            copy = shutil.copytree(folder / try_folder(chosen.number), Path(scratch, "try"))
            try:
                result = run_stage("final", folder, chosen.number, cwd=copy, log=log)
            except StageError as error:
                raise UnscoredError(
                    f"Try {chosen.number} could not be scored. {error}\nSee {log}. The same "
                    "command scores it again."
                ) from None
        refuse_edits(folder, record, chosen)
        final = checked(Final, result, "The final scores")
        record = replace(record, final=final)
        write_record(folder, record)
        return record
