"""Finds what two sets of runs have in common, and refuses those that do not pair."""

import glob
import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from wamprobe_jax.catalog.models import MODELS
from wamprobe_jax.core.errors import InputError, unknown_name
from wamprobe_jax.evaluation.result import Result
from wamprobe_jax.storage.run_folder import METADATA

Runs = Result | str | os.PathLike[str] | Sequence[Result | str | os.PathLike[str]]
_LONGEST_VALUE = 80


class Run(NamedTuple):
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
    """Each side has one entry for each training seed."""

    a: list[Scored]
    b: list[Scored]


def is_baseline(name: str, model: Mapping[str, Any]) -> bool:
    """Whether a model of a summary is one of ours, which a user's is set beside."""
    return bool(model.get("privileged")) or (name in MODELS and MODELS[name].default)


def _folders(text: str) -> list[Path]:
    """A path that exists is never split at its commas, or read as a pattern."""
    path = Path(text).expanduser()
    if os.path.exists(path):  # noqa: PTH110 (a long list of folders is too long a name for Path)
        inner = [] if (path / METADATA).exists() else sorted(path.glob(f"*/{METADATA}"))
        return [metadata.parent for metadata in inner] or [path]
    if "," in text:
        parts = filter(None, map(str.strip, text.split(",")))
        return [folder for part in parts for folder in _folders(part)]
    matches = sorted(filter(Path.is_dir, map(Path, glob.glob(str(path)))))  # noqa: PTH207
    if not matches:
        raise InputError(f"{text} does not exist, and matches no run folder.")
    return [folder for match in matches for folder in _folders(str(match))]


def load_side(given: Runs, side: str) -> list[Run]:
    """Results, folders, comma-separated folders, patterns, and folders of run folders."""
    runs: list[Run] = []
    for item in [given] if isinstance(given, Result | str | os.PathLike) else given:
        if not isinstance(item, Result | str | os.PathLike):
            raise InputError(f"Side {side} takes results or folders, not {type(item).__name__}.")
        found = [item] if isinstance(item, Result) else map(Result.load, _folders(os.fspath(item)))
        for result in found:
            runs.append(Run(str(result.folder or f"result {len(runs) + 1} of {side}"), result))
    if not runs:
        raise InputError(f"Side {side} names no run.")
    seen = set()
    for label, result in runs:
        if result.summary.get("kind") == "mpc":
            raise InputError(
                f"{label} is a closed-loop run. Give `mpc` several --world-model, or pair the "
                "episodes of its per_context.parquet with `stats`."
            )
        if result.summary["partial"]:
            raise InputError(f"{label} is a partial run. Run its command again to finish it.")
        place = result.folder.resolve() if result.folder else id(result)
        if place in seen:
            raise InputError(f"Side {side} names {label} twice, which would count as two seeds.")
        seen.add(place)
    return runs


def refusal(first: Run, other: Run, difference: str) -> InputError:
    return InputError(f"{first.label} and {other.label} do not pair: {difference}.")


def _differences(a: Any, b: Any, path: str = "") -> Iterator[str]:
    if isinstance(a, list) and isinstance(b, list) and len(a) == len(b) == 1:
        a, b = a[0], b[0]
    if isinstance(a, dict) and isinstance(b, dict):
        for key in {**a, **b}:
            if key != "hash":
                yield from _differences(a.get(key), b.get(key), f"{path}.{key}" if path else key)
    elif a != b:
        yield f"{path} is {str(a)[:_LONGEST_VALUE]} against {str(b)[:_LONGEST_VALUE]}"


def _suite_difference(a: Mapping[str, Any], b: Mapping[str, Any]) -> str | None:
    if a["horizon"] != b["horizon"]:
        return f"the horizon is {a['horizon']} against {b['horizon']}"
    for task in (name for name in a["tasks"] if name in b["tasks"]):
        for key, called in (("success", "success criterion"), ("reward", "reward")):
            if found := list(_differences(a["tasks"][task][key], b["tasks"][task][key], key)):
                return f"the {called} of {task} differs ({'; '.join(found)})"
    if a["identity"] == b["identity"]:
        return None
    causes = "; ".join(_differences(a["recipe"], b["recipe"])) or "their data differ"
    return f"the suite identity is {a['identity'][:12]} against {b['identity'][:12]} ({causes})"


def _same_benchmark(first: Run, name: str, other: Run) -> str | None:
    """What `other` calls the benchmark. A renamed one is known by its identity."""
    wanted, known = first.result.summary["benchmarks"][name], other.result.summary["benchmarks"]
    if name not in known:
        return next((own for own in known if known[own]["identity"] == wanted["identity"]), None)
    if difference := _suite_difference(wanted, known[name]):
        raise refusal(first, other, f"on {name}, {difference}")
    return name


def _own_models(run: Run, benchmark: str) -> list[str]:
    """The user's models, or the baselines in a run that has nothing else."""
    models = run.result.summary["results"][benchmark]
    return [name for name, model in models.items() if not is_baseline(name, model)] or list(models)


def _chosen(run: Run, benchmark: str, name: str | None, other: str | None, flag: str) -> str:
    models, own = run.result.summary["results"][benchmark], _own_models(run, benchmark)
    if name is not None and name not in models:
        raise InputError(f"In {run.label}: {unknown_name('model', name, models)}")
    if name is None and len(own) > 1 and other not in models:
        raise InputError(f"{run.label} has the models {', '.join(own)}. Choose one with {flag}.")
    return name or (own[0] if len(own) == 1 else str(other))


def _model_names(
    places: Sequence[tuple[Run, str]], count_a: int, model_a: str | None, model_b: str | None
) -> list[list[str]]:
    """For each pair of models, its name in every run."""
    own = [_own_models(*place) for place in places]
    shared = [name for name in own[0] if all(name in names for names in own)]
    if shared and model_a is None and model_b is None:
        return [[name] * len(places) for name in shared]
    return [
        [_chosen(*place, model_a, model_b, "--model-a") for place in places[:count_a]]
        + [_chosen(*place, model_b, model_a, "--model-b") for place in places[count_a:]]
    ]


def _all_own(runs: Sequence[Run]) -> list[Scored]:
    return [
        Scored(run, benchmark, model)
        for run in runs
        for benchmark in run.result.summary["results"]
        for model in _own_models(run, benchmark)
    ]


def pair_up(
    a: Sequence[Run], b: Sequence[Run], model_a: str | None, model_b: str | None
) -> tuple[list[Pair], list[Scored], list[Scored]]:
    """The pairs, and what each side holds that found no partner."""
    pairs, runs = [], [*a, *b]
    for name in a[0].result.summary["benchmarks"]:
        places = [(run, own) for run in runs if (own := _same_benchmark(a[0], name, run))]
        if len(places) == len(runs):
            for models in _model_names(places, len(a), model_a, model_b):
                scored = [Scored(*at, model) for at, model in zip(places, models, strict=True)]
                pairs.append(Pair(scored[: len(a)], scored[len(a) :]))
    if not pairs:
        held = (f"{run.label} has {', '.join(run.result.summary['benchmarks'])}" for run in runs)
        raise InputError(f"The runs do not pair: they share no benchmark ({'; '.join(held)}).")

    def left_out(side: Sequence[Run], paired: Sequence[Scored]) -> list[Scored]:
        by_choice = model_a is not None or model_b is not None
        used = {(s.run.label, s.benchmark, by_choice or s.model) for s in paired}
        return [
            s
            for s in _all_own(side)
            if (s.run.label, s.benchmark, by_choice or s.model) not in used
        ]

    return (
        pairs,
        left_out(a, [scored for pair in pairs for scored in pair.a]),
        left_out(b, [scored for pair in pairs for scored in pair.b]),
    )
