"""Taking an output folder for `run`, `mpc` or `study`, and noting in it what is being run."""

import contextlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import yaml

from wamprobe_jax.core.hashing import plain
from wamprobe_jax.runtime import provenance
from wamprobe_jax.storage import run_folder
from wamprobe_jax.storage.atomic import write_json, write_text

if TYPE_CHECKING:
    from wamprobe_jax.evaluation.jobs import Job


def is_repeatable(jobs: Sequence["Job"]) -> bool:
    """Whether there are fingerprints to vouch that another attempt gives the same results."""
    return bool(jobs) and all(entrant.key for job in jobs for entrant in job.entrants)


@contextlib.contextmanager
def claimed(
    folder: Path,
    metadata: dict[str, Any],
    settings: dict[str, Any],
    jobs: Sequence["Job"] = (),
    *,
    overwrite: bool,
) -> Iterator[None]:
    """Hold the folder. Without `jobs`, finished results are replaced only with `overwrite`."""
    with run_folder.claim(folder, metadata, repeatable=is_repeatable(jobs), overwrite=overwrite):
        resolved = yaml.safe_dump(plain(settings), sort_keys=False)
        write_text(folder / "resolved_config.yaml", resolved)
        write_text(folder / "environment.txt", provenance.environment())
        if jobs:
            entrants = (entrant for job in jobs for entrant in job.entrants)
            models = {entrant.name: entrant.plan.situation.capabilities for entrant in entrants}
            write_json(folder / "capabilities.json", {"schema_version": 1, "models": models})
        yield
