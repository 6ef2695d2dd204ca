"""Scores one checkpoint at a time on suites that are simulated once, and stores each score."""

import dataclasses
import functools
import itertools
import logging
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypedDict, cast

import numpy as np

from wamprobe_jax import __version__
from wamprobe_jax.control.config import load_planner
from wamprobe_jax.control.run import load_environment
from wamprobe_jax.core import recheck
from wamprobe_jax.core.errors import InputError, MissingExtraError, WamprobeError
from wamprobe_jax.core.fingerprints import named_object
from wamprobe_jax.core.hashing import digest, file_digest, plain
from wamprobe_jax.core.paths import expanded
from wamprobe_jax.core.suite import Benchmark, concatenate, repeats
from wamprobe_jax.evaluation.benchmarks import load_benchmark
from wamprobe_jax.evaluation.kept import KeptSuite, Origin
from wamprobe_jax.evaluation.run import benchmarks_for
from wamprobe_jax.runtime.config import BenchmarkConfig, Selection, resolve, split_objects
from wamprobe_jax.simulation.generated import GeneratedBenchmark
from wamprobe_jax.storage.sealed import read_sealed, write_sealed
from wamprobe_jax.studies.base import Estimate, Progress, ranked
from wamprobe_jax.studies.checkpoints.matching import LEAST_CHECKPOINTS, Checkpoint
from wamprobe_jax.studies.checkpoints.settings import ScoringSettings
from wamprobe_jax.studies.predictors import Measured, Predictor, few_episodes, on_suite
from wamprobe_jax.studies.subjects import Subject, derived_seed

log = logging.getLogger(__name__)
_VERSION = 1


class _StoredPredictor(TypedDict):
    """The fields of a `Predictor`, with one checkpoint's `score` beside its empty `scores`."""

    name: str
    better: str | None
    unit: str
    model_steps: int
    scores: dict[str, Estimate | None]
    score: Estimate | None


class Record(TypedDict):
    """What one stage measured of one checkpoint."""

    predictors: list[_StoredPredictor]
    notes: list[str]
    trouble: dict[str, int]
    elsewhere: str | None


class Scored(NamedTuple):
    """The checkpoints' scores, and the failures."""

    measured: Measured
    failures: dict[str, str]
    """Why each checkpoint that has no scores has none."""


class _Stage(NamedTuple):
    """A suite, or the closed loop."""

    name: str
    identity: str | None
    """Of all that decides a score, besides the model. None if the simulator does not repeat."""
    measure: Callable[[Sequence[Subject], Progress], Measured]


def _subject(settings: ScoringSettings, checkpoint: Checkpoint) -> Subject:
    """A checkpoint as a model to study.

    With no `model`, a checkpoint is a folder that `train` wrote.
    """
    path, name = str(checkpoint.path), checkpoint.name
    if not settings.model:
        if not checkpoint.path.is_dir():
            raise InputError("Give --model, which loads a checkpoint from its path.")
        return Subject.of({"source": path, "name": name})
    entries, objects = split_objects(settings.model)
    entry = resolve(model=entries).model[0].model_dump()
    changes = {"name": name, "options": entry["options"] | {settings.option: path}}
    return Subject.of(entry | changes | ({"source": objects[0]} if objects else {}))


def first_that_loads(settings: ScoringSettings, checkpoints: Sequence[Checkpoint]) -> Subject:
    """The first checkpoint that loads. It decides for all how long a history suites need."""
    errors = []
    for checkpoint in checkpoints:
        try:
            return _subject(settings, checkpoint)
        except InputError as error:
            errors.append(f"{checkpoint.name}: {error.message}")
    raise InputError(f"None of the {len(checkpoints):,} checkpoints loads. {errors[0]}")


def _kept(benchmark: Benchmark) -> Benchmark:
    """A benchmark simulated into memory, in chunks of an even size. Stored data stays on disk."""
    if not isinstance(benchmark, GeneratedBenchmark):
        return benchmark
    by_task = itertools.groupby(benchmark.chunks(), lambda chunk: chunk.task.name)
    parts = (
        KeptSuite.of(concatenate(list(chunks)), Selection.model_construct(), None)
        for _, chunks in by_task
    )
    pieces = tuple(piece for part in parts for piece in part.pieces)
    return KeptSuite(benchmark.info, pieces, Origin(benchmark))


def _stages(settings: ScoringSettings, first: Any, cache: Path | None) -> Iterator[_Stage]:
    """The suites and the closed loop on which every checkpoint is scored.

    Each is built in its turn. Their seed is not that of an outcome from a run of `mpc`.
    """
    seed = derived_seed(settings.seed, "predictors")

    def identity(benchmark: Benchmark, *more: object) -> str | None:
        shared = [__version__, seed, settings.bootstrap, settings.confidence]
        key = digest([benchmark.info.identity, shared, more])
        return key if repeats(benchmark.info.recipe) else None

    def suite(name: str, config: BenchmarkConfig, metrics: list[str]) -> _Stage:
        sizes = {"contexts": settings.contexts, "max_contexts": None, "seed": seed}
        opened = load_benchmark(config.model_copy(update=sizes), cache=cache)
        benchmark = _kept(benchmarks_for([opened], [first])[0])
        options: dict[str, Any] = {"benchmark": [benchmark], "contexts": None, "seed": seed}
        measure = functools.partial(on_suite, settings, metrics=metrics, **options)
        return _Stage(name, identity(benchmark, metrics), measure)

    if settings.decision_metrics:
        yield suite("the decision suite", settings.decision_suite(), settings.decision_metrics)
    if settings.usual_metrics:
        yield suite("the ordinary suite", settings.benchmark_config(), settings.usual_metrics)
    if settings.episodes:
        environment = load_environment(settings.benchmark_config())
        opened = settings.model_copy(update={"benchmark": environment})
        sizes = [settings.episodes, settings.steps, load_planner(settings.planner).model_dump()]
        measure = functools.partial(few_episodes, opened, episodes=settings.episodes, seed=seed)
        yield _Stage("the closed loop", identity(environment, sizes), measure)


def _content(path: Path) -> list[tuple[str, str]]:
    """The name and hash of each of a checkpoint's files."""
    files = sorted(filter(Path.is_file, path.rglob("*"))) if path.is_dir() else [path]
    return [(file.relative_to(path).as_posix(), file_digest(file)) for file in files]


def _means(record: Record) -> dict[str, np.ndarray]:
    return {row["name"]: np.array([[ranked(row["score"])]], float) for row in record["predictors"]}


@dataclasses.dataclass
class _Scorer:
    """Scores checkpoints, stores the scores in `folder`, and collects the failures."""

    settings: ScoringSettings
    folder: Path | None
    failures: dict[str, str] = dataclasses.field(default_factory=dict)

    def _file(self, stage: _Stage, checkpoint: Checkpoint) -> Path | None:
        """Where a score is stored. It is named by the checkpoint's bytes, so a new one misses."""
        if self.folder is None or stage.identity is None:
            return None
        entries = split_objects(self.settings.model)[0]
        models = resolve(model=entries).model
        code = [part for config in models for part in named_object(config.source)]
        try:
            content = _content(checkpoint.path)
        except OSError:  # Loading it will fail too, and say why.
            return None
        model = [config.model_dump() for config in models]
        key = digest([stage.identity, model, self.settings.option, content, *code])
        return self.folder / f"{key}.json"

    def _measure(self, stage: _Stage, checkpoint: Checkpoint) -> Record | None:
        """Score one checkpoint, or record why it fails and give None."""
        progress = Progress()
        try:
            predictors, notes = stage.measure([_subject(self.settings, checkpoint)], progress)
        except MissingExtraError:
            raise
        except WamprobeError as error:
            log.warning("%s is left out. %s", checkpoint.name, error.message)
            self.failures[checkpoint.name] = error.message
            return None
        record: Record = {
            "predictors": [
                {
                    "name": predictor.name,
                    "better": predictor.better,
                    "unit": predictor.unit,
                    "model_steps": predictor.model_steps,
                    "scores": {},
                    "score": predictor.scores[checkpoint.name],
                }
                for predictor in predictors
            ],
            "notes": notes,
            "trouble": {what: count for (_, what), count in progress.trouble.items() if count},
            "elsewhere": progress.elsewhere.get(checkpoint.name),
        }
        return plain(record)

    def _reusable(self, stage: _Stage, files: dict[Checkpoint, Path | None]) -> dict[str, Record]:
        """The stored records, if one of them comes out the same again: no hash sees all code."""
        stored = {
            checkpoint: record for checkpoint, file in files.items() if (record := _read(file))
        }
        # One that fails now says nothing of the others' scores, which must not be lost by it.
        for checkpoint in reversed(stored):
            if live := self._measure(stage, checkpoint):
                break
        else:
            return {}
        if recheck.gap(_means(stored[checkpoint]), _means(live)).differs:
            log.warning(
                "%s now scores otherwise on %s, so all are scored again.",
                checkpoint.name,
                stage.name,
            )
            for file in filter(None, files.values()):
                file.unlink(missing_ok=True)
            return {}
        recheck.announce(
            f"Reused the scores of {len(stored):,} checkpoints on {stage.name}. One was scored "
            "again, and came out the same."
        )
        return {
            checkpoint.name: record
            for checkpoint, record in stored.items()
            if checkpoint.name not in self.failures
        }

    def records(
        self, stage: _Stage, checkpoints: Sequence[Checkpoint], progress: Progress
    ) -> dict[str, Record]:
        """Each checkpoint's record for one stage, by name: stored, or else measured now."""
        files = {
            checkpoint: self._file(stage, checkpoint)
            for checkpoint in checkpoints
            if checkpoint.name not in self.failures
        }
        records = self._reusable(stage, files)
        for done, (checkpoint, file) in enumerate(files.items(), 1):
            is_due = checkpoint.name not in records and checkpoint.name not in self.failures
            if is_due and (record := self._measure(stage, checkpoint)):
                records[checkpoint.name] = record
                # A failed context may answer next time.
                if file and not any(what.startswith("failed") for what in record["trouble"]):
                    write_sealed(file, record, version=_VERSION)
            progress(stage.name, done, len(files))
        return records


def _read(file: Path | None) -> Record | None:
    """A stored record, or None if it is missing or damaged."""
    if file is None or not file.exists():
        return None
    try:
        record, faults = read_sealed(file, version=_VERSION)
    except InputError:
        return None
    return None if faults else cast(Record, record)


def score(
    settings: ScoringSettings, checkpoints: Sequence[Checkpoint], progress: Progress
) -> Scored:
    """Every checkpoint's scores. One that fails is recorded, and the others go on."""
    folder = expanded(settings.scores_path) if settings.scores_path else progress.work
    scorer, first = _Scorer(settings, folder), first_that_loads(settings, checkpoints)
    predictors: dict[str, Predictor] = {}
    notes: list[str] = []
    for stage in _stages(settings, first, folder and folder / "cache"):
        for name, record in scorer.records(stage, checkpoints, progress).items():
            notes += record["notes"]
            progress.trouble.update({(name, what): n for what, n in record["trouble"].items()})
            if record["elsewhere"]:
                progress.elsewhere[name] = record["elsewhere"]
            for row in record["predictors"]:
                predictor = Predictor(
                    row["name"], row["better"], row["unit"], row["model_steps"], {}
                )
                predictors.setdefault(predictor.name, predictor).scores[name] = row["score"]
        if len(checkpoints) - len(scorer.failures) < LEAST_CHECKPOINTS:
            name, message = next(iter(scorer.failures.items()))
            raise InputError(
                f"{len(scorer.failures):,} of {len(checkpoints):,} checkpoints failed, and this "
                f"study needs {LEAST_CHECKPOINTS} that do not. {name}: {message}"
            )
    ordered = [predictors.pop(name) for name in dict.fromkeys(settings.metrics)]
    measured = Measured([*ordered, *predictors.values()], list(dict.fromkeys(notes)))
    return Scored(measured, scorer.failures)
