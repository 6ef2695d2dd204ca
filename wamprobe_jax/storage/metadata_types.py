"""The types of `run_metadata.json`, which are also those of `Result.metadata`.

No key is required: they differ with the kind of run, and some are known only at its end.
"""

from typing import Any, Literal, TypedDict

RunStatus = Literal["running", "partial", "complete"]


class Software(TypedDict, total=False):
    version: str
    commit: str | None
    python: str
    platform: str
    libraries: dict[str, str]
    backend: str
    devices: list[str]
    driver: str


class WorkDone(TypedDict, total=False):
    """What a run reports of itself when it finishes."""

    resumed_contexts: int
    resumed_episodes: int
    models: dict[str, dict[str, Any]]
    """By benchmark and then by model. In closed loop, by model alone."""


class RunMetadata(Software, WorkDone, total=False):
    identity: str
    started: str
    seed: int
    benchmarks: dict[str, str]
    """Each suite's identity."""
    step: int
    """The training step of the checkpoint that was scored."""
    run: dict[str, Any]
    """In closed loop, the keys of the config that it shares with an open-loop run."""
    hosts: int
    matmul_precision: dict[str, str]
    seconds: float
    schema_version: int
    status: RunStatus
    files: dict[str, str]
    """The hash of each result file. Like the two keys above, only a stored run has it."""
