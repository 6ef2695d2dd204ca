"""Finds what two sets of runs have in common, and refuses those that do not pair."""

import glob
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from wamprobe_jax.catalog.models import MODELS, PIXEL_BASELINES
from wamprobe_jax.comparing.suite_pairing import differences, is_same_suite, suite_difference
from wamprobe_jax.core.errors import InputError, unknown_name
from wamprobe_jax.core.paths import expanded
from wamprobe_jax.core.suite import repeats
from wamprobe_jax.runtime.result import Result, elsewhere_notes
from wamprobe_jax.storage.prediction_files import SUFFIXES, holds_arrays
from wamprobe_jax.storage.run_folder import METADATA
from wamprobe_jax.storage.saved_predictions import MANIFEST

Runs = Result | str | os.PathLike[str] | Sequence[Result | str | os.PathLike[str]]


class Run(NamedTuple):
    """A run's result, with the name that messages give it."""

    label: str
    result: Result


@dataclass(frozen=True)
class Scored:
    """One model on one benchmark of one run."""

    run: Run
    benchmark: str
    model: str

    @property
    def summary(self) -> dict[str, Any]:
        return self.run.result.summary["results"][self.benchmark][self.model]


class Pair(NamedTuple):
    """Two models to compare on one benchmark. Each side has one entry for each training seed."""

    a: list[Scored]
    b: list[Scored]


def is_baseline(name: str, model: Mapping[str, Any]) -> bool:
    """Whether a model of a summary is one of ours, which a user's is set beside."""
    is_default = name in ("action-only", *PIXEL_BASELINES) or (
        name in MODELS and MODELS[name].default
    )
    return is_default or bool(model.get("privileged"))


def _holds_predictions(path: Path) -> bool:
    return path.is_file() or (path / MANIFEST).is_file() or holds_arrays(path)


def run_paths(text: str) -> list[Path]:
    """The run folders or saved predictions that a path, pattern or comma-separated list names.

    A path that exists is never split at its commas, or read as a pattern.
    """
    path = expanded(text)
    if os.path.exists(path):  # noqa: PTH110 (a long list of folders is too long a name for Path)
        if path.name == "summary.json":
            return [path.parent]
        if (path / METADATA).exists():
            return [path]
        inner = [metadata.parent for metadata in sorted(path.glob(f"*/{METADATA}"))]
        if not inner and not _holds_predictions(path):
            folders = sorted(filter(Path.is_dir, path.glob("[!.]*")))
            inner = [folder for folder in folders if _holds_predictions(folder)]
        return inner or [path]
    if "," in text:
        parts = filter(None, map(str.strip, text.split(",")))
        return [run for part in parts for run in run_paths(part)]
    matches = sorted(map(Path, glob.glob(str(path))))  # noqa: PTH207
    matches = [match for match in matches if match.is_dir() or match.suffix.lower() in SUFFIXES]
    if not matches:
        raise InputError(f"{text} does not exist, and matches no run folder or predictions.")
    return [run for match in matches for run in run_paths(str(match))]


def _opened(path: Path, metrics: str | Sequence[str] | None) -> Result:
    """A stored run, or saved predictions scored in memory."""
    if (path / METADATA).exists():
        return Result.load(path)
    if not _holds_predictions(path):
        raise InputError(
            f"{path} is not a run folder, and holds no saved predictions: it has no {METADATA}, "
            f"no {MANIFEST} and no .npz, HDF5, safetensors or predicted.npy file."
        )
    # Comparing stored runs, and reporting them, need none of the evaluator.
    from wamprobe_jax.evaluation.saved import score_predictions

    try:
        result = score_predictions(path, metrics=metrics or None, save_branches=False)
    except InputError as error:
        raise InputError(
            f"In {path}: {error} To give scoring options, run `score` first and compare its runs."
        ) from error
    # The same files then give the same comparison, byte for byte.
    result.metadata.pop("started", None)
    return result


def is_closed_loop(run: Run) -> bool:
    return run.result.summary.get("kind") == "mpc"


def load_side(given: Runs, side: str, metrics: str | Sequence[str] | None = None) -> list[Run]:
    """Load one side's runs from results, paths, lists of paths, patterns or folders of folders.

    Saved predictions are scored on `metrics`, or else as `score` would.
    """
    runs: dict[Path | int, Run] = {}
    for item in [given] if isinstance(given, Result | str | os.PathLike) else given:
        if not isinstance(item, Result | str | os.PathLike):
            raise InputError(f"Side {side} takes results or folders, not {type(item).__name__}.")
        for source in [item] if isinstance(item, Result) else run_paths(os.fspath(item)):
            result = source if isinstance(source, Result) else _opened(source, metrics)
            path = source.folder if isinstance(source, Result) else source
            label = str(path or f"result {len(runs) + 1} of {side}")
            if result.summary["partial"]:
                raise InputError(f"{label} is a partial run. Run its command again to finish it.")
            if (place := path.resolve() if path else id(result)) in runs:
                raise InputError(
                    f"Side {side} names {label} twice, which would count as two seeds."
                )
            runs[place] = Run(label, result)
    if not runs:
        raise InputError(f"Side {side} names no run.")
    return list(runs.values())


def refusal(first: Run, other: Run, difference: str) -> InputError:
    """The error for two runs that do not pair."""
    return InputError(f"{first.label} and {other.label} do not pair: {difference}.")


def _same_benchmark(first: Run, name: str, other: Run) -> str | None:
    """What `other` calls the benchmark. A renamed one is known by what it holds."""
    if is_closed_loop(first) != is_closed_loop(other):
        raise refusal(first, other, "only one of them is a closed-loop run")
    wanted, known = first.result.summary["benchmarks"][name], other.result.summary["benchmarks"]
    other_name = name
    if name not in known:
        other_name = next((key for key in known if is_same_suite(wanted, known[key])), "")
    if other_name and (difference := suite_difference(wanted, known[other_name])):
        raise refusal(first, other, f"on {name}, {difference}")
    return other_name or None


def users_models(models: Mapping[str, Any]) -> list[str]:
    """The user's models, or else the baselines, or else the reference scorers of `mpc`."""
    named = [name for name, model in models.items() if not model.get("reference")]
    return [name for name in named if not is_baseline(name, models[name])] or named or list(models)


def _users_models(run: Run, benchmark: str) -> list[str]:
    return users_models(run.result.summary["results"][benchmark])


def _chosen(run: Run, benchmark: str, name: str | None, other: str | None, flag: str) -> str:
    """The model of a run to compare: the one named, the only one, or the other side's."""
    models, candidates = run.result.summary["results"][benchmark], _users_models(run, benchmark)
    if name is not None and name not in models:
        raise InputError(f"In {run.label}: {unknown_name('model', name, models)}")
    if name is None and len(candidates) > 1 and other not in models:
        raise InputError(
            f"{run.label} has the models {', '.join(candidates)}. Choose one with {flag}."
        )
    return name or (candidates[0] if len(candidates) == 1 else str(other))


def _model_names(
    places: Sequence[tuple[Run, str]], count_a: int, model_a: str | None, model_b: str | None
) -> list[list[str]]:
    """For each pair of models, its name in every run."""
    by_run = [_users_models(*place) for place in places]
    shared = [name for name in by_run[0] if all(name in names for names in by_run)]
    if shared and model_a is None and model_b is None:
        return [[name] * len(places) for name in shared]
    return [
        [_chosen(*place, model_a, model_b, "--model-a") for place in places[:count_a]]
        + [_chosen(*place, model_b, model_a, "--model-b") for place in places[count_a:]]
    ]


def _all_scored(runs: Sequence[Run]) -> list[Scored]:
    return [
        Scored(run, benchmark, model)
        for run in runs
        for benchmark in run.result.summary["results"]
        for model in _users_models(run, benchmark)
    ]


def pair_up(
    a: Sequence[Run], b: Sequence[Run], model_a: str | None, model_b: str | None
) -> tuple[list[Pair], list[Scored], list[Scored]]:
    """Match both sides' benchmarks and models: the pairs, and what is left over on each side."""
    pairs, runs = [], [*a, *b]
    for name in a[0].result.summary["benchmarks"]:
        places = [
            (run, benchmark) for run in runs if (benchmark := _same_benchmark(a[0], name, run))
        ]
        if len(places) == len(runs):
            for models in _model_names(places, len(a), model_a, model_b):
                scored = [Scored(*at, model) for at, model in zip(places, models, strict=True)]
                pairs.append(Pair(scored[: len(a)], scored[len(a) :]))
    if not pairs:
        held = (f"{run.label} has {', '.join(run.result.summary['benchmarks'])}" for run in runs)
        raise InputError(f"The runs do not pair: they share no benchmark ({'; '.join(held)}).")

    def left_out(side: Sequence[Run], paired: Sequence[Scored]) -> list[Scored]:
        by_choice = model_a is not None or model_b is not None
        used = {
            (scored.run.label, scored.benchmark, by_choice or scored.model) for scored in paired
        }
        return [
            scored
            for scored in _all_scored(side)
            if (scored.run.label, scored.benchmark, by_choice or scored.model) not in used
        ]

    return (
        pairs,
        left_out(a, [scored for pair in pairs for scored in pair.a]),
        left_out(b, [scored for pair in pairs for scored in pair.b]),
    )


def cautions(pairs: Sequence[Pair]) -> Iterator[str]:
    """Notes on models trained elsewhere, early stops, and what else differs within a pair."""
    for pair in pairs:
        first, *others = *pair.a, *pair.b
        for scored in (first, *others):
            yield from elsewhere_notes({scored.benchmark: {scored.model: scored.summary}})
            if "stopping" in scored.run.result.summary["benchmarks"][scored.benchmark]:
                yield (
                    f"A run of {scored.benchmark} chose when to stop, and these intervals and "
                    "p-values do not allow for that. Those in its own report do."
                )
        for other in others:
            summaries = first.run.result.summary, other.run.result.summary
            keys = ["readouts", "ranking"]
            keys += ["planner", "samples", "seed"] if is_closed_loop(first.run) else []
            ours, theirs = (
                {key: summary["settings"][key] for key in keys} for summary in summaries
            )
            if changed := "; ".join(differences(ours, theirs)):
                yield f"The runs differ in their settings: {changed}."
            x, y = (
                side.run.result.summary["benchmarks"][side.benchmark] for side in (first, other)
            )
            if not (repeats(x["recipe"]) and repeats(y["recipe"])):
                yield (
                    f"The simulator of {first.benchmark} does not repeat exactly, so the runs' "
                    "true futures may differ too. To rule that out, score both on one dataset."
                )
            elif ("dataset" in x["recipe"]) != ("dataset" in y["recipe"]):
                yield (
                    f"One run read {first.benchmark} from a dataset, and one generated it. Their "
                    "branches are the same, but probes are fitted on each one's own training "
                    "split, and stored frames are resized where a world would render them."
                )
