"""The models that a study compares, and the two ways in which it measures them."""

import dataclasses
import functools
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Annotated, Any, cast, overload

import numpy as np
from pydantic import BeforeValidator, Field, model_validator

from wamprobe_jax.control.config import MAX_EPISODE_STEPS, MAX_EPISODES, load_planner, resolve_mpc
from wamprobe_jax.control.run import run_mpc
from wamprobe_jax.core import limits
from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.hashing import digest
from wamprobe_jax.core.model import Capabilities, Model
from wamprobe_jax.evaluation.benchmarks import load_benchmark
from wamprobe_jax.evaluation.jobs import refuse_repeats
from wamprobe_jax.evaluation.kept import Origin
from wamprobe_jax.evaluation.loading import load_entry
from wamprobe_jax.evaluation.run import run
from wamprobe_jax.models.altered import Borrowed
from wamprobe_jax.runtime.config import BenchmarkConfig, Section, Whole, resolve, split_objects
from wamprobe_jax.runtime.result import Result
from wamprobe_jax.storage.mpc_types import MpcSummary, ScorerResult
from wamprobe_jax.storage.summary_types import ModelResult, Summary
from wamprobe_jax.studies.base import Progress, Settings

if TYPE_CHECKING:
    from wamprobe_jax.models.learned.model import LearnedModel

MAX_COPIES = 100
Entries = Annotated[
    tuple[Any, ...], BeforeValidator(lambda x: x if isinstance(x, list | tuple) else [x])
]


class Training(Section):
    """A training on the study's benchmark, which gives a model `at` each of these steps.

    Its last model also gives `faulty` copies, with two random faults each. Several `runs` differ
    in their seeds, and each is a family of its own.
    """

    architecture: str
    at: tuple[Whole, ...] = Field(min_length=1)
    name: str | None = Field(None, min_length=1)
    hide_action: bool = False
    contexts: Whole | None = None
    max_contexts: Whole | None = None
    options: Mapping[str, Any] = {}
    sampling: Mapping[str, Any] = {}
    runs: Whole = Field(1, ge=1, le=MAX_COPIES)
    faulty: Whole = Field(0, ge=0, le=MAX_COPIES)

    @model_validator(mode="after")
    def _faults_need_states(self) -> "Training":
        if self.faulty and self.architecture == "video":
            raise ValueError("only a model of states can have faulty copies, and video is not one")
        return self


class BenchmarkSettings(Settings):
    benchmark: Any

    def benchmark_config(self) -> BenchmarkConfig:
        return resolve(benchmark=[self.benchmark]).benchmark[0]

    def check(self) -> None:
        load_benchmark(self.benchmark_config())


class SuiteSettings(BenchmarkSettings):
    contexts: Whole = Field(ge=2, le=limits.MAX_CONTEXTS)


class EpisodeSettings(BenchmarkSettings):
    episodes: Whole = Field(ge=2, le=MAX_EPISODES)
    steps: Whole | None = Field(None, ge=1, le=MAX_EPISODE_STEPS)
    planner: Any

    def check(self) -> None:
        super().check()
        load_planner(self.planner)


class ModelSettings(BenchmarkSettings):
    """`model` holds the user's own, which take the place of `trained`."""

    model: Entries = ()
    trained: tuple[Training, ...] = ()
    baselines: Entries = ()

    def check(self) -> None:
        super().check()
        for entry in (*self.model, *self.baselines):
            Subject.of(entry)


class OfflineSettings(SuiteSettings, ModelSettings):
    """For a study that scores its models on a suite."""


class ClosedLoopSettings(EpisodeSettings, ModelSettings):
    """For a study that plans with its models."""


def _close(model: Any) -> None:
    getattr(model, "close", lambda: None)()


@dataclasses.dataclass(frozen=True)
class Subject:
    """A model under study. `entry` is as in a run's config, and its source may be an object."""

    entry: dict[str, Any]
    capabilities: Capabilities
    family: str
    training: str | None = None
    """The name that its family shares with the other runs of its training."""
    faults: str = ""
    """The random ones that it was given, with their sizes."""

    @property
    def name(self) -> str:
        return self.capabilities.name

    @classmethod
    def of(cls, entry: Any) -> "Subject":
        """Load a model's entry once, to learn its capabilities.

        A named model is loaded for each run. An object is kept open between them.
        """
        entry = dict(entry) if isinstance(entry, dict) else {"source": entry}
        family = entry.pop("family", None)
        loaded, (_, objects) = load_entry(entry), split_objects(entry)
        if not objects:
            _close(loaded.model)
        # A checkpoint's family is its architecture.
        known = getattr(getattr(loaded.model, "description", None), "architecture", None)
        entry = {
            **loaded.config.model_dump(),
            **({"source": Borrowed(loaded.model), "options": {}} if objects else {}),
        }
        return cls(entry, loaded.capabilities, str(family or known or loaded.capabilities.name))

    def load(self) -> Model:
        return load_entry(self.entry).model

    def changed(self, **keys: Any) -> "Subject":
        """With other keys in its entry. An object as the `source` needs no options."""
        built: dict[str, Any] = {"options": {}} if "source" in keys else {}
        named = dataclasses.replace(self.capabilities, name=keys.get("name", self.name))
        entry = {**self.entry, "name": self.name, **built, **keys}
        return dataclasses.replace(self, entry=entry, capabilities=named)


def derived_seed(seed: int, *purpose: object) -> int:
    """A seed for one purpose, whose draws are unrelated to those of `seed`."""
    return int(digest([seed, *purpose])[:16], 16) % (limits.MAX_SEED + 1)


def _family(
    training: Training, series: Sequence["LearnedModel"], seed: int, **keys: Any
) -> Iterator[Subject]:
    """The models of one run of a training, and then the faulty copies of its last."""
    from wamprobe_jax.models.learned.random_faults import draw_faults

    entry, last = {"sampling": training.sampling, **keys}, series[-1]
    yield from (Subject.of({"source": model, **entry}) for model in series)
    for number in range(1, training.faulty + 1):
        name = f"{last.capabilities.name}-faulty{number}"
        random = np.random.default_rng(derived_seed(seed, last.description.benchmark, name))
        drawn = [draw_faults(random, domain.layout) for domain in last.description.domains]
        faults, texts = zip(*drawn, strict=True)
        subject = Subject.of({"source": last.with_faults(name, faults), **entry})
        yield dataclasses.replace(subject, faults="; ".join(texts))


def _trained(settings: ModelSettings, progress: Progress) -> Iterator[Subject]:
    """Train the models that the settings describe."""
    from wamprobe_jax.training import train_series

    @functools.cache
    def simulated_once() -> Origin:
        return Origin(load_benchmark(settings.benchmark_config()))

    def series(
        training: Training, benchmark: Any, seed: int, name: str | None
    ) -> list["LearnedModel"]:
        keys = training.model_dump(exclude={"sampling", "runs", "faulty", "name"})
        shown = name or training.architecture
        keys["progress"] = lambda _, *counts: progress(shown, *counts)
        keys["resume_from"] = progress.work and progress.work / "trained"
        return list(train_series(benchmark, seed=seed, name=name, **keys).values())

    for training in settings.trained:
        if training.runs == 1:
            models = series(training, settings.benchmark, settings.seed, training.name)
            yield from _family(training, models, settings.seed)
            continue
        suffix = "-blind" if training.hide_action else ""
        stem = training.name or training.architecture + suffix
        for name in (f"{stem}-run{number}" for number in range(1, training.runs + 1)):
            models = series(training, simulated_once(), derived_seed(settings.seed, name), name)
            family = _family(training, models, settings.seed, family=name)
            yield from (dataclasses.replace(subject, training=stem) for subject in family)


def subjects(settings: ModelSettings, progress: Progress, *, least: int = 1) -> list[Subject]:
    """The models to compare: the user's, or else those trained here, and then the baselines."""
    chosen = [Subject.of(entry) for entry in settings.model]
    for entry in settings.model:
        progress.at_end.callback(_close, entry.get("source") if isinstance(entry, dict) else entry)
    baselines = [Subject.of(entry) for entry in settings.baselines]
    if not chosen and settings.trained:
        chosen = list(_trained(settings, progress))
    chosen += [
        baseline
        for baseline in baselines
        if baseline.entry not in [given.entry for given in chosen]
    ]
    refuse_repeats("model", [subject.name for subject in chosen])
    if len(chosen) < least:
        raise InputError(f"This study needs at least {least} models, and has {len(chosen)}.")
    return chosen


def _shared(settings: Settings) -> dict[str, Any]:
    return settings.model_dump(include={"seed", "bootstrap", "confidence"})


def _running(progress: Progress) -> dict[str, Any]:
    """Each run of a study has a folder that is named by what is run, and so resumes by itself."""
    return {"progress": progress, "needs_folder": progress.work or False}


def _note_failures(
    models: Mapping[str, ModelResult | ScorerResult], progress: Progress, units: str
) -> None:
    """Record a run's failures in `progress`, and refuse a model that failed everywhere."""
    for name, scores in models.items():
        if words := scores["verdict"].get("elsewhere"):
            progress.elsewhere[name] = words
        progress.trouble[name, f"failed {units}"] += scores["failure_count"]
        nan_scores = cast(int, scores.get("nan_scores", 0))  # Only a closed loop counts them.
        progress.trouble[name, "scores of NaN or infinity"] += nan_scores
        # After the count, which a study that goes on without this result must still report.
        if scores["failures"] and not any(entry["n"] for entry in scores["metrics"].values()):
            raise InputError(f"{name} failed everywhere. {scores['failures'][0]['message']}")


def offline(
    settings: SuiteSettings, chosen: Sequence[Subject], progress: Progress, **options: Any
) -> Result[Summary]:
    """Score the models on the study's suite."""
    entries, objects = split_objects([subject.entry for subject in chosen])
    options = {"benchmark": settings.benchmark, "contexts": settings.contexts, **options}
    config = resolve(model=entries, **_shared(settings) | options)
    result = run(config, models=objects, **_running(progress))
    _note_failures(by_model(result), progress, "contexts")
    return result


def closed_loop(
    settings: EpisodeSettings, chosen: Sequence[Subject], progress: Progress, **options: Any
) -> Result[MpcSummary]:
    """Plan with the models in the study's environment."""
    entries, objects = split_objects([subject.entry for subject in chosen])
    usual = {"episodes": settings.episodes, "steps": settings.steps, "references": "random"}
    options = _shared(settings) | usual | options
    config = resolve_mpc(entries, settings.benchmark, settings.planner, **options)
    result = run_mpc(config, models=objects, with_exploitability=False, **_running(progress))
    _note_failures(by_model(result), progress, "episodes")
    return result


@overload
def by_model(result: Result[Summary]) -> Mapping[str, ModelResult]: ...
@overload
def by_model(result: Result[MpcSummary]) -> Mapping[str, ScorerResult]: ...
def by_model(result: Result) -> Mapping[str, ModelResult | ScorerResult]:
    """The results on a study's one benchmark."""
    if len(result.summary["results"]) > 1:
        raise InputError("A study runs on one benchmark.")
    return next(iter(result.summary["results"].values()))


def success_column(models: Mapping[str, ScorerResult]) -> str:
    """The heading of a success rate, which names its criterion."""
    success = next(iter(models.values()))["metrics"].get("success")
    criterion = success and success.get("criterion")
    return f"success ({criterion or 'no criterion'})"
