"""Benchmarks on disk: our datasets of branches, other LeRobot datasets, and WAMProbe exports."""

from pathlib import Path

from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.suite import Benchmark
from wamprobe_jax.evaluation.config import Selection
from wamprobe_jax.evaluation.datasets.branch_files import BranchFiles
from wamprobe_jax.evaluation.datasets.branched import select_branches
from wamprobe_jax.evaluation.datasets.build import write_dataset
from wamprobe_jax.evaluation.datasets.manifest import read_manifest

__all__ = ["open_dataset", "write_dataset"]


def open_dataset(
    path: str | Path, config: Selection | None = None, *, name: str | None = None
) -> Benchmark:
    """The contexts, branches and steps of stored data that `config` selects."""
    path, config = Path(path), config or Selection()
    manifest, faults = read_manifest(path)
    if faults:
        raise InputError(f"{faults[0]} `wamprobe-jax benchmark validate` lists every fault.")
    return select_branches(BranchFiles(path, manifest), config, name or manifest.name)
