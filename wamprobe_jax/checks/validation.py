"""Finds every fault of a benchmark in one pass."""

import contextlib
import dataclasses
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from wamprobe_jax.catalog.benchmarks import BENCHMARKS
from wamprobe_jax.checks.findings import Findings
from wamprobe_jax.checks.recordings import check_recording
from wamprobe_jax.checks.survey import Survey
from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.suite import Benchmark
from wamprobe_jax.datasets import faults, refuse_columns, stored_kind
from wamprobe_jax.datasets.arcade.files import held_splits
from wamprobe_jax.datasets.arcade.windows import ArcadeEpisodes
from wamprobe_jax.datasets.branch_files import BranchFiles
from wamprobe_jax.datasets.branched import BranchedBenchmark, select_branches
from wamprobe_jax.datasets.exports import ExportBenchmark, read_export
from wamprobe_jax.datasets.manifest import read_manifest
from wamprobe_jax.datasets.windows import WindowedBenchmark
from wamprobe_jax.evaluation.benchmarks import load_benchmark
from wamprobe_jax.evaluation.run import run
from wamprobe_jax.evaluation.variety import Variety
from wamprobe_jax.evaluation.variety import log as variety_log
from wamprobe_jax.placement import fetched
from wamprobe_jax.runtime.config import BenchmarkConfig, resolve
from wamprobe_jax.simulation.generated import GeneratedBenchmark

SEPARATION_CONTEXTS = 1000
# Each is simulated twice, and a scene's physics can be slow.
GENERATED_CONTEXTS = 100


def validate_benchmark(
    source: str | Path, *, contexts: int | None = None, backend: str | None = None, **drawing: Any
) -> Findings:
    """Check all of a stored benchmark, or `contexts` of a generated one.

    The default is its configured size, up to `GENERATED_CONTEXTS`. `drawing` holds keys of a
    config that decide what is generated, such as `horizon` or `policy`, and `columns`.
    """
    given = {
        key: value for key, value in {"contexts": contexts, **drawing}.items() if value is not None
    }
    config = resolve(None, benchmark=source, backend=backend, **given).benchmark[0]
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
    elif flags := ", ".join(f"--{key}" for key in given if key != "columns"):
        raise InputError(f"{source} is stored data, which is checked whole. Leave out {flags}.")
    is_streamed = benchmark is not None
    if not is_streamed:
        refuse_columns(path, config)
    try:
        benchmark = benchmark or _opened(path, config, findings)
    except InputError as error:
        findings.stop("the contents", error)
    if isinstance(benchmark, WindowedBenchmark):
        _check_windows(benchmark, findings)
    elif isinstance(benchmark, ArcadeEpisodes):
        findings.notes += benchmark.info.notes
        findings.check("every episode's tensors", benchmark.faults())
    elif benchmark is not None:
        _check_branches(benchmark, findings, is_streamed=is_streamed)

    what = "separation of the oracle from an action-agnostic model"
    if findings.faults or benchmark is None:
        findings.skip(what, "the faults come first")
    elif benchmark.info.branches < 2:
        findings.skip(what, "it has no branches")
    else:
        findings.check(what, _separation_faults(config, benchmark))
    return findings


def _opened(path: Path, config: BenchmarkConfig, findings: Findings) -> Benchmark | None:
    """Every context of stored data, as far as it can be read, after the checks of its files."""
    everything = BenchmarkConfig.model_validate({"source": str(path), "columns": config.columns})
    kind = stored_kind(path)
    if kind == "wamprobe":
        export, problems = read_export(path)
        findings.check("records and their checksums", problems)
        return ExportBenchmark(export, everything, None) if export else None
    if kind == "lerobot":
        return WindowedBenchmark(path, everything, None, every_split=True)
    if kind == "arcade":
        every_split = everything.model_copy(update={"split": tuple(held_splits(path))})
        return ArcadeEpisodes(path, every_split, None)

    manifest, problems = read_manifest(path)
    findings.check("files and their hashes", [*problems, *faults.unhashed_faults(path, manifest)])
    findings.check("distinct context ids", faults.stored_id_faults(path))
    findings.check("splits", faults.stored_split_faults(path))
    files = BranchFiles(path, manifest)
    findings.check("the order of branches", faults.index_faults(files))
    if "snapshots" in manifest.holds:
        findings.check("snapshots", faults.snapshot_faults(files))
        findings.check("one start snapshot for each context", faults.cited_start_faults(files))
    else:
        findings.skip("snapshots", "it stores none")
    findings.check("one start state for each context", faults.recorded_start_faults(files))
    everything = everything.model_copy(update={"split": tuple(files.split_names)})
    return select_branches(files, everything, manifest.name)


def _check_windows(benchmark: WindowedBenchmark, findings: Findings) -> None:
    check_recording(benchmark, findings)
    if not findings.faults:
        _surveyed(benchmark, findings)


def _check_branches(benchmark: Benchmark, findings: Findings, *, is_streamed: bool) -> None:
    """The checks of the arrays and frames. Stored labels were checked with their files."""
    info = benchmark.info
    findings.notes += info.notes
    if (survey := _surveyed(benchmark, findings)) is None:
        return
    for fault in survey.lacks(info):
        findings.add(fault)
    findings.check("finite values", survey.value_faults())
    if isinstance(benchmark, ExportBenchmark):
        findings.skip("action bounds", "an export states none")
    else:
        findings.check("action bounds", survey.bound_faults())
    if is_streamed and survey.labels:
        ids, episodes, splits = map(np.concatenate, zip(*survey.labels, strict=True))
        findings.check("distinct context ids", faults.id_faults(ids, splits))
        findings.check("splits", faults.split_faults(episodes, splits))
    if not info.cameras:
        findings.skip("frames", "it has no camera")
    elif isinstance(benchmark, GeneratedBenchmark):
        findings.skip("frames", "they are drawn only when a model asks for them")
    else:
        findings.check("frames", _frame_faults(benchmark))


def _surveyed(benchmark: Benchmark, findings: Findings) -> Survey | None:
    """One pass over the arrays, whose notes and warnings it records. None if a fault stops it."""
    survey, variety, first = Survey(), Variety(benchmark.info), 0
    try:
        for suite in benchmark.chunks():
            survey.add(suite)
            variety.begin(suite.task, first)
            variety.add(suite, first, slice(None), fetched(variety.arrays(suite, first)))
            first += len(suite)
    except InputError as error:
        findings.stop("its arrays and frames", error)
        return None
    findings.notes += survey.notes()
    findings.warnings += variety.warnings()
    return survey


def _frame_faults(benchmark: Benchmark) -> Iterator[str]:
    """Decodes every history, and the last frame of every branch, which a cut video lacks."""
    messages: dict[str, None] = {}
    is_shown = False
    for suite in (suite for suite in benchmark.chunks() if suite.frames is not None):
        is_shown = True
        for camera in benchmark.info.cameras:
            try:
                suite.history_frames(camera, (1, 1))
                suite.future_frames(camera, (1, 1), [benchmark.info.horizon])
            except InputError as error:
                messages[str(error)] = None
    if not is_shown:
        yield "It declares cameras, but no context has frames."
    yield from messages


@contextlib.contextmanager
def _without_warnings() -> Iterator[None]:
    """Silence the warnings of `variety` inside the block.

    A run would log the warnings that are already among the findings.
    """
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
        elif not agnostic - oracle > task.tolerance:
            yield (
                f"The task {task.name!r} cannot tell the oracle from an action-agnostic model: "
                f"their {metric} is {oracle:.3g} and {agnostic:.3g}. Its futures are alike."
            )
