"""Finds every fault of a benchmark in one pass."""

import contextlib
import dataclasses
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from wamprobe_jax.catalog.benchmarks import BENCHMARKS
from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.suite import Benchmark, Suite
from wamprobe_jax.datasets import faults, stored_kind
from wamprobe_jax.datasets.branch_files import BranchFiles
from wamprobe_jax.datasets.branched import BranchedBenchmark, select_branches
from wamprobe_jax.datasets.exports import ExportBenchmark, read_export
from wamprobe_jax.datasets.manifest import read_manifest
from wamprobe_jax.datasets.windows import WindowedBenchmark
from wamprobe_jax.evaluation.benchmarks import load_benchmark
from wamprobe_jax.evaluation.run import run
from wamprobe_jax.evaluation.variety import Variety, are_alike
from wamprobe_jax.evaluation.variety import log as variety_log
from wamprobe_jax.placement import fetched
from wamprobe_jax.runtime.config import BenchmarkConfig, resolve
from wamprobe_jax.simulation.generated import GeneratedBenchmark

SEPARATION_CONTEXTS = 1000
# Each is simulated twice, and a scene's physics can be slow.
GENERATED_CONTEXTS = 100
# Rounding a bound to float32 moves it by at most 6e-8 of its size.
_BOUND_SLACK = 1e-6


@dataclass
class Findings:
    """Sentences: the checks that passed, remarks, what weakens it, and what is wrong."""

    passed: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    _subjects: set[str] = field(default_factory=set, repr=False)

    def check(self, what: str, found: Iterable[str]) -> None:
        """Record a check's faults. One that the data stops does not stop the others."""
        is_clean = True
        try:
            for fault in found:
                self._add(fault)
                is_clean = False
        except InputError as error:
            self.stop(what, error)
            is_clean = False
        if is_clean:
            self.passed.append(what)

    def stop(self, what: str, error: InputError) -> None:
        self.notes.append(f"A fault stopped the check of {what}.")
        self._add(str(error))

    def _add(self, fault: str) -> None:
        """A damaged file upsets many checks, and is one fault."""
        if _subject(fault) not in self._subjects:
            self._subjects.add(_subject(fault))
            self.faults.append(fault)


def _subject(fault: str) -> str:
    about_file = re.match(r"(.*?\.(?:parquet|mp4|json)) (?:is cut|is missing|has a wrong)", fault)
    return about_file[1] if about_file else fault


def validate_benchmark(
    source: str | Path, *, contexts: int | None = None, backend: str | None = None, **drawing: Any
) -> Findings:
    """Check all of a stored benchmark, or `contexts` of a generated one.

    The default is its configured size, up to `GENERATED_CONTEXTS`. `drawing` holds keys of a
    config that decide what is generated, such as `horizon` or `policy`.
    """
    asked = {
        key: value for key, value in {"contexts": contexts, **drawing}.items() if value is not None
    }
    config = resolve(None, benchmark=source, backend=backend, **asked).benchmark[0]
    path, benchmark, findings = Path(config.source), None, Findings()
    if config.source in BENCHMARKS or stored_kind(path) is None:
        # Stored data is checked whole, whatever the count.
        benchmark = load_benchmark(config.model_copy(update={"contexts": None}))
        if isinstance(benchmark, BranchedBenchmark):
            path, benchmark = benchmark.files.folder, None
    if isinstance(benchmark, GeneratedBenchmark):
        benchmark = dataclasses.replace(benchmark, contexts=config.contexts or benchmark.contexts)
        if contexts is None and benchmark.contexts > GENERATED_CONTEXTS:
            benchmark = dataclasses.replace(benchmark, contexts=GENERATED_CONTEXTS)
        findings.notes.append(
            f"This checked {benchmark.contexts:,} generated contexts of "
            f"{', '.join(benchmark.splits)}. A built dataset is checked whole."
        )
    elif asked:
        flags = ", ".join(f"--{key}" for key in asked)
        raise InputError(f"{source} is stored data, which is checked whole. Leave out {flags}.")
    is_streamed = benchmark is not None
    try:
        benchmark = benchmark or _opened(path, findings)
    except InputError as error:
        findings.stop("the contents", error)
    if benchmark is None:
        return findings
    survey, variety = _Survey(), Variety(benchmark.info)
    findings.check("action bounds and finite values", _array_faults(benchmark, survey, variety))
    if is_streamed and survey.labels:
        labels = map(np.concatenate, zip(*survey.labels, strict=True))
        findings.check("splits", faults.split_faults(*labels))
    findings.notes += [*benchmark.info.notes, *survey.notes()]
    findings.warnings += variety.warnings()
    if benchmark.info.cameras and isinstance(benchmark, BranchedBenchmark | WindowedBenchmark):
        findings.check("frames", _frame_faults(benchmark))

    what = "separation of the oracle from an action-agnostic model"
    if findings.faults:
        findings.notes.append(f"The {what} is checked once there is no other fault.")
    elif benchmark.info.branches < 2:
        findings.notes.append(f"With no branches, there is no {what} to check.")
    else:
        findings.check(what, _separation_faults(config, benchmark))
    return findings


def _opened(path: Path, findings: Findings) -> Benchmark | None:
    """Every context of stored data, as far as it can be read, after the checks of its files."""
    everything = BenchmarkConfig.model_validate({"source": str(path)})
    kind = stored_kind(path)
    if kind == "wamprobe":
        export, found = read_export(path)
        findings.check("records and their checksums", found)
        return ExportBenchmark(export, everything, None) if export else None
    if kind == "lerobot":
        findings.notes.append("It has no manifest, so there are no hashes to check.")
        return WindowedBenchmark(path, everything, None, every_split=True)

    manifest, found = read_manifest(path)
    findings.check("files and their hashes", found)
    findings.check("splits", faults.stored_split_faults(path))
    files = BranchFiles(path, manifest)
    findings.check("the order of branches", faults.index_faults(files))
    if "snapshots" in manifest.holds:
        findings.check("snapshots", faults.snapshot_faults(files))
        findings.check("one start snapshot for each context", faults.cited_start_faults(files))
    if {"initial", "futures"} <= set(manifest.holds):
        findings.check("one start state for each context", faults.recorded_start_faults(files))
    everything = everything.model_copy(update={"split": tuple(files.split_names)})
    return select_branches(files, everything, manifest.name)


@dataclass
class _Survey:
    """What is no fault, but would make a weak benchmark. It shares the pass over the arrays."""

    labels: list[tuple[np.ndarray, ...]] = field(default_factory=list)
    marks: dict[str, list[np.ndarray]] = field(default_factory=lambda: defaultdict(list))
    unstable: int = 0
    ended: int = 0
    branches: int = 0

    def add(self, suite: Suite) -> None:
        contexts, task = suite.contexts, suite.task
        self.labels.append((contexts.ids, contexts.episodes, contexts.splits))
        self.unstable += 0 if suite.unstable is None else int(np.sum(suite.unstable))
        valid, objects = np.asarray(suite.valid), task.layout.column_mask("object")
        self.branches += int(valid[:, :, 0].sum())
        self.ended += 0 if suite.terminated is None else int(np.sum(suite.terminated))
        if valid.shape[1] < 2:
            return
        if suite.futures is not None and objects.any():
            paths = np.asarray(suite.futures)[..., objects]
            said = f"every branch of {task.name!r} moves the objects alike"
            self.marks[said].append(are_alike(paths, valid[..., None], task.tolerance))

    def notes(self) -> Iterator[str]:
        if self.unstable:
            yield f"The simulation went unstable in {self.unstable:,} of the branches."
        if self.ended:
            yield (
                f"The episode ends in {self.ended:,} of {self.branches:,} branches, whose later "
                "steps are not scored."
            )
        for said, marks in self.marks.items():
            if (share := np.concatenate(marks).mean()) > 0.5:
                yield f"In {share:.0%} of the contexts, {said}."


def _out_of_bounds(suite: Suite) -> np.ndarray:
    spec, actions = suite.task.layout.action, np.asarray(suite.actions)
    low, high = np.array([spec.low, spec.high])
    outside = actions < low - _BOUND_SLACK * np.abs(low)
    outside |= actions > high + _BOUND_SLACK * np.abs(high)
    if spec.choices:
        outside |= actions % 1 != 0
    return (outside.any(-1) & np.asarray(suite.valid)).any((1, 2))


def _array_faults(benchmark: Benchmark, survey: _Survey, variety: Variety) -> Iterator[str]:
    offenders: dict[str, list[str]] = defaultdict(list)
    first = 0
    for suite in benchmark.chunks():
        survey.add(suite)
        variety.begin(suite.task, first)
        variety.add(suite, first, slice(None), fetched(variety.arrays(suite, first)))
        first += len(suite)
        ids = suite.contexts.ids
        # Without a manifest the bounds are only a recorded range.
        if suite.actions is not None and not isinstance(benchmark, WindowedBenchmark):
            offenders["Actions are out of bounds"].extend(ids[_out_of_bounds(suite)])
        for name, array in suite.arrays().items():
            is_finite = np.isfinite(np.asarray(array)).reshape(len(ids), -1).all(1)
            offenders[f"A value of {name} is not finite"].extend(ids[~is_finite])
    for problem, found in offenders.items():
        yield from faults.listed(problem, found)


def _frame_faults(benchmark: Benchmark) -> Iterator[str]:
    """Decodes the last frame of every branch, which a cut video lacks."""
    found: dict[str, None] = {}
    for suite in benchmark.chunks():
        for camera in benchmark.info.cameras:
            try:
                suite.future_frames(camera, (1, 1), [benchmark.info.horizon])
            except InputError as error:
                found[str(error)] = None
    yield from found


@contextlib.contextmanager
def _without_warnings() -> Iterator[None]:
    """A run would log the warnings that are already among the findings."""
    was_disabled, variety_log.disabled = variety_log.disabled, True
    try:
        yield
    finally:
        variety_log.disabled = was_disabled


def _separation_faults(config: BenchmarkConfig, benchmark: Benchmark) -> Iterator[str]:
    """In each task, ignoring the action must cost more error than the task's tolerance."""
    info = benchmark.info
    prefix, metric = ("", "ade") if "futures" in info.holds else ("pixel-", "feature_ade")
    models = [f"{prefix}oracle", f"{prefix}action-agnostic"]
    count = max(len(info.tasks), min(info.contexts, SEPARATION_CONTEXTS))
    # The same simulators, since an environment takes a while to start and to survey.
    source = benchmark if isinstance(benchmark, GeneratedBenchmark) else config
    settings = resolve(
        benchmark=source, model=models, metrics=metric, split=info.splits, max_contexts=count
    )
    with _without_warnings():
        (results,) = run(settings).summary["results"].values()
    for task in info.tasks:
        oracle, agnostic = (
            results[model]["by_task"][task.name][metric]["mean"] for model in models
        )
        if oracle is None or agnostic is None:
            yield f"The task {task.name!r} has no usable branch."
        elif agnostic - oracle <= task.tolerance:
            yield (
                f"The task {task.name!r} cannot tell the oracle from an action-agnostic model: "
                f"their {metric} is {oracle:.3g} and {agnostic:.3g}. Its futures are alike."
            )
