"""The models that a study compares, and the two ways in which it measures them."""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Annotated, Any

from pydantic import BeforeValidator, Field

from wamprobe_jax.control.config import MAX_EPISODE_STEPS, MAX_EPISODES, load_planner, resolve_mpc
from wamprobe_jax.control.run import run_mpc
from wamprobe_jax.core import limits
from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.model import Capabilities, Model
from wamprobe_jax.evaluation.benchmarks import load_benchmark
from wamprobe_jax.evaluation.jobs import refuse_repeats
from wamprobe_jax.evaluation.loading import load_model
from wamprobe_jax.evaluation.run import run
from wamprobe_jax.models.altered import Borrowed
from wamprobe_jax.runtime.config import Section, Whole, resolve, split_objects
from wamprobe_jax.runtime.result import Result
from wamprobe_jax.studies.base import Progress, Settings

Entries = Annotated[
    tuple[Any, ...], BeforeValidator(lambda x: x if isinstance(x, list | tuple) else [x])
]


class Training(Section):
    """One training on the study's benchmark, which gives a model `at` each of these steps."""

    architecture: str
    at: tuple[Whole, ...] = Field(min_length=1)
    name: str | None = Field(None, min_length=1)
    hide_action: bool = False
    contexts: Whole | None = None
    max_contexts: Whole | None = None
    options: Mapping[str, Any] = {}
    sampling: Mapping[str, Any] = {}


class ModelSettings(Settings):
    """`model` holds the user's own, which take the place of `trained`."""

    benchmark: Any
    model: Entries = ()
    trained: tuple[Training, ...] = ()
    baselines: Entries = ()

    def check(self) -> None:
        load_benchmark(resolve(benchmark=[self.benchmark]).benchmark[0])
        for entry in (*self.model, *self.baselines):
            Subject.of(entry)


class OfflineSettings(ModelSettings):
    contexts: Whole = Field(ge=2, le=limits.MAX_CONTEXTS)


class ClosedLoopSettings(ModelSettings):
    episodes: Whole = Field(ge=2, le=MAX_EPISODES)
    steps: Whole | None = Field(None, ge=1, le=MAX_EPISODE_STEPS)
    planner: Any

    def check(self) -> None:
        super().check()
        load_planner(self.planner)


def _close(model: Any) -> None:
    getattr(model, "close", lambda: None)()


@dataclasses.dataclass(frozen=True)
class Subject:
    """`entry` is as in a run's config, and its source may be an object."""

    entry: dict[str, Any]
    capabilities: Capabilities
    family: str

    @property
    def name(self) -> str:
        return self.capabilities.name

    @classmethod
    def of(cls, entry: Any) -> "Subject":
        """A named model is loaded for each run. An object is kept open between them."""
        entry = dict(entry) if isinstance(entry, dict) else {"source": entry}
        family = entry.pop("family", None)
        entries, objects = split_objects(entry)
        loaded = load_model(resolve(model=entries).model[0], objects.get(0))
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
        entries, objects = split_objects(self.entry)
        return load_model(resolve(model=entries).model[0], objects.get(0)).model

    def changed(self, **keys: Any) -> "Subject":
        """With other keys in its entry. An object as the `source` needs no options."""
        built: dict[str, Any] = {"options": {}} if "source" in keys else {}
        named = dataclasses.replace(self.capabilities, name=keys.get("name", self.name))
        return Subject({**self.entry, "name": self.name, **built, **keys}, named, self.family)


def _trained(settings: ModelSettings, progress: Progress) -> Iterator[Subject]:
    from wamprobe_jax.training import train_series

    for training in settings.trained:
        series = train_series(
            settings.benchmark,
            seed=settings.seed,
            progress=lambda _, *counts, own=training: progress(own.architecture, *counts),
            **training.model_dump(exclude={"sampling"}),
        )
        for model in series.values():
            yield Subject.of({"source": model, "sampling": training.sampling})


def subjects(settings: ModelSettings, progress: Progress, *, least: int = 1) -> list[Subject]:
    found = [Subject.of(entry) for entry in settings.model]
    for entry in settings.model:
        progress.at_end.callback(_close, entry.get("source") if isinstance(entry, dict) else entry)
    baselines = [Subject.of(entry) for entry in settings.baselines]
    if not found and settings.trained:
        found = list(_trained(settings, progress))
    found += [own for own in baselines if own.entry not in [given.entry for given in found]]
    refuse_repeats("model", [subject.name for subject in found])
    if len(found) < least:
        raise InputError(f"This study needs at least {least} models, and has {len(found)}.")
    return found


def _shared(settings: Settings) -> dict[str, Any]:
    return settings.model_dump(include={"seed", "bootstrap", "confidence"})


def _noted(result: Result, progress: Progress, units: str) -> Result:
    for name, own in by_model(result).items():
        progress.trouble[name, f"failed {units}"] += own["failure_count"]
        progress.trouble[name, "scores of NaN or infinity"] += own.get("nan_scores", 0)
        # After the count, which a study that goes on without this result must still report.
        if own["failures"] and not any(entry["n"] for entry in own["metrics"].values()):
            raise InputError(f"{name} failed everywhere. {own['failures'][0]['message']}")
    return result


def offline(
    settings: OfflineSettings, chosen: Sequence[Subject], progress: Progress, **options: Any
) -> Result:
    entries, objects = split_objects([subject.entry for subject in chosen])
    options = {"benchmark": settings.benchmark, "contexts": settings.contexts, **options}
    config = resolve(model=entries, **_shared(settings), **options)
    return _noted(run(config, models=objects, progress=progress), progress, "contexts")


def closed_loop(
    settings: ClosedLoopSettings, chosen: Sequence[Subject], progress: Progress, **options: Any
) -> Result:
    entries, objects = split_objects([subject.entry for subject in chosen])
    options |= {"episodes": settings.episodes, "steps": settings.steps, "references": "random"}
    config = resolve_mpc(
        entries, settings.benchmark, settings.planner, **_shared(settings), **options
    )
    result = run_mpc(config, models=objects, progress=progress, with_exploitability=False)
    return _noted(result, progress, "episodes")


def by_model(result: Result) -> Mapping[str, Mapping[str, Any]]:
    """The results on a study's one benchmark."""
    if len(result.summary["results"]) > 1:
        raise InputError("A study runs on one benchmark.")
    return next(iter(result.summary["results"].values()))


def success_column(models: Mapping[str, Mapping[str, Any]]) -> str:
    """The heading of a success rate, which names its criterion."""
    criterion = next(iter(models.values()))["metrics"].get("success", {}).get("criterion")
    return f"success ({criterion or 'no criterion'})"
