"""The life of a run, a closed-loop run or a study: claim its folder, work, and record the end."""

import contextlib
import itertools
import logging
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Unpack, cast

import yaml

from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.hashing import plain
from wamprobe_jax.core.logs import LogFile
from wamprobe_jax.runtime import provenance
from wamprobe_jax.runtime.claims import LOCK, Conflict, claim
from wamprobe_jax.runtime.config import Precision
from wamprobe_jax.runtime.hosts import ALONE, Hosts
from wamprobe_jax.runtime.precision import precision_in_force
from wamprobe_jax.runtime.result import Result
from wamprobe_jax.storage import run_folder
from wamprobe_jax.storage.atomic import UNFINISHED, safe_name, write_text
from wamprobe_jax.storage.documents import read_json
from wamprobe_jax.storage.metadata_types import RunMetadata, WorkDone

log = logging.getLogger(__name__)
# An earlier release passed its hosts' messages through `.hosts`, which a kill left behind.
_OURS = (LOCK, ".hosts")


@dataclass(frozen=True)
class RunSpec:
    """What is to be run. Attempts with the same `identity` resume one another."""

    identity: str
    config: dict[str, Any]
    """Goes to `resolved_config.yaml`."""
    metadata: Mapping[str, object]
    """The keys of `RunMetadata` that only this kind of run has."""
    repeatable: bool = False
    """Whether fingerprints vouch that another attempt gives the same results."""
    matmul_precision: Precision | None = None
    doubt: str = "a model cannot be fingerprinted or the simulator does not repeat"
    """Why another attempt may give other results, if it is not `repeatable`."""

    def conflict_in(self, folder: Path) -> Conflict | None:
        """What this run would replace there."""
        if not (folder / run_folder.METADATA).exists():
            others = (p for p in folder.glob("*") if p.name not in _OURS and p.suffix != UNFINISHED)
            return Conflict("holds other files") if any(others) else None
        try:
            earlier = read_json(folder / run_folder.METADATA, version=run_folder.RUN_VERSION)
        except InputError as error:
            return Conflict(f"holds a run that cannot be read ({error})")
        if earlier.get("identity") != self.identity:
            return Conflict("holds the results of a run with other settings, models or data")
        if not self.repeatable and earlier.get("status") == "complete":
            return Conflict(
                f"holds finished results that may not come out the same again, since {self.doubt}"
            )
        return None

    def default_folder(self, name: str, within: Path) -> Path:
        """Named by what is run, so the same command resumes and another never collides."""
        stem = f"{safe_name(name)}-{self.identity[:8]}"
        folders = (within / (f"{stem}-{n}" if n > 1 else stem) for n in itertools.count(1))
        return next(path for path in folders if not (path.is_file() or self.conflict_in(path)))


class Attempt:
    """A run in progress. With no `folder`, it writes nothing."""

    def __init__(self, spec: RunSpec, folder: Path | None, hosts: Hosts) -> None:
        self.spec, self.folder, self._started = spec, folder, time.monotonic()
        self.metadata: RunMetadata = {
            "identity": spec.identity,
            **provenance.at_start(),
            **cast(RunMetadata, spec.metadata),
            "hosts": hosts.count,
        }

    def final_metadata(self, **more: Unpack[WorkDone]) -> RunMetadata:
        """The metadata, with what is known only at the end."""
        # A model may load PyTorch, or set its precision, in its first call.
        precision = precision_in_force(self.spec.matmul_precision)
        seconds = round(time.monotonic() - self._started, 3)
        metadata: RunMetadata = {
            **self.metadata,
            "matmul_precision": precision,
            **more,
            "seconds": seconds,
        }
        return plain(metadata)

    def finish(self, result: Result, **more: Unpack[WorkDone]) -> None:
        """Give the result its metadata and its folder, and save it there."""
        result.metadata, result.folder = self.final_metadata(**more), self.folder
        if self.folder is not None:
            result.save(self.folder)
            log.info("Finished in %.1f s.", result.metadata["seconds"])


@contextlib.contextmanager
def attempting(
    spec: RunSpec, folder: Path | None, *, overwrite: bool, hosts: Hosts = ALONE
) -> Iterator[Attempt]:
    """Hold the run's folder and log to it. Of several hosts, the leader chooses and claims it."""
    attempt = Attempt(spec, folder, hosts)
    with contextlib.ExitStack() as stack:
        if folder is not None and hosts.leads:
            stack.enter_context(_prepared(folder, attempt, overwrite))
        attempt.folder = folder = hosts.share_folder(folder)
        if folder is not None:
            name = "run" if hosts.leads else f"host-{hosts.index}"
            stack.enter_context(_logging_to(folder / "logs" / f"{name}.log"))
        yield attempt


@contextlib.contextmanager
def _prepared(folder: Path, attempt: Attempt, overwrite: bool) -> Iterator[None]:
    """Claim the folder, clear what a replaced run or a kill left, and note what is being run."""
    spec = attempt.spec
    with claim(folder, "run", lambda: spec.conflict_in(folder), overwrite=overwrite) as replaced:
        held_a_run = (folder / run_folder.METADATA).exists()
        if replaced and held_a_run:
            run_folder.remove_results(folder)
        for leftover in folder.rglob(f".{'[0-9a-f]' * 32}{UNFINISHED}"):
            leftover.unlink()
        if replaced or not held_a_run:
            run_folder.write_metadata(folder, attempt.metadata, "running")
        resolved = yaml.safe_dump(plain(spec.config), sort_keys=False)
        write_text(folder / "resolved_config.yaml", resolved)
        write_text(folder / "environment.txt", provenance.environment())
        yield


@contextlib.contextmanager
def _logging_to(path: Path) -> Iterator[None]:
    logger = logging.getLogger("wamprobe_jax")
    path.parent.mkdir(exist_ok=True)
    handler, level = LogFile(path), logger.level
    logger.addHandler(handler)
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.setLevel(level)
        logger.removeHandler(handler)
        with contextlib.suppress(OSError):
            handler.close()
