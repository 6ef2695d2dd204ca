"""Checks a stopped or a finished build against its live source, before it is reused.

The first and the last of its chunks are simulated again.
"""

import inspect
import itertools
import logging
import shutil
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from wamprobe_jax.core import recheck
from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.suite import Benchmark, Suite, repeats
from wamprobe_jax.datasets.branch_files import BranchFiles
from wamprobe_jax.datasets.manifest import Manifest
from wamprobe_jax.datasets.parts import Plan, stored_parts

log = logging.getLogger(__name__)


def chunks_after(benchmark: Benchmark, done: int, *, snapshots: bool) -> Iterator[Suite]:
    """The benchmark's chunks after the first `done`, which it need not make if it can skip."""
    chunks: Any = benchmark.chunks
    if "skip" in inspect.signature(chunks).parameters:
        return chunks(snapshots=snapshots, skip=done)
    return itertools.islice(chunks(snapshots=snapshots), done, None)


def _has_changed(
    benchmark: Benchmark, plan: Plan, stored: Mapping[int, list[list[float]] | None]
) -> bool:
    """Whether any of these chunks, by number, now has another `suite_sketch`."""
    for number, sketch in stored.items():
        live = next(chunks_after(benchmark, number, snapshots=False), None)
        if live is None or sketch is None:
            return True
        if recheck.sketches_differ(sketch, recheck.suite_sketch(live, plan.cameras)):
            return True
    return False


def recheck_stage(benchmark: Benchmark, plan: Plan, stage: Path) -> None:
    """Remove the parts of a stopped build if the source now gives other branches."""
    sketches = [part.sketch for part in stored_parts(stage)]
    if not sketches:
        return
    name, ends = plan.info.name, {n: sketches[n] for n in (0, len(sketches) - 1)}
    if _has_changed(benchmark, plan, ends):
        log.warning("The stopped build is stale, and is dropped: %s gives other branches.", name)
        shutil.rmtree(stage)
    else:
        recheck.announce(
            f"Resumed the stopped build of {name}. Some of it was simulated again, and came out "
            "the same."
        )


def recheck_dataset(benchmark: Benchmark, plan: Plan, folder: Path, manifest: Manifest) -> None:
    """Refuse to pass a finished dataset off as what its source gives now. It is never removed."""
    name = plan.info.name
    if not repeats(plan.info.recipe):
        message = "%s was built with these settings, but %s may give other branches now. %s"
        log.warning(message, folder, name, "--overwrite builds it again.")
        return
    files, ends = BranchFiles(folder, manifest), {}
    for number in {int(files.chunks[0]), int(files.chunks[-1])}:
        rows = np.flatnonzero(files.chunks == number)
        slots = np.tile(np.arange(manifest.branches), (len(rows), 1))
        ends[number] = recheck.suite_sketch(files.read(rows, slots, snapshots=False), plan.cameras)
    if _has_changed(benchmark, plan, ends):
        raise InputError(
            f"{folder} was built with these settings, but {name} gives other branches now. "
            "Choose another --output, or add --overwrite."
        )
    recheck.announce(
        f"{folder} is already built. Some of it was simulated again, and came out the same."
    )
