"""A training's settings. Flags, config keys and Python arguments share these names."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, model_validator

from wamprobe_jax.core import limits
from wamprobe_jax.core.errors import InputError
from wamprobe_jax.runtime.config import (
    BenchmarkConfig,
    Columns,
    Section,
    Whole,
    anchored,
    overridden,
    refuse_two_counts,
    resolve,
)
from wamprobe_jax.storage.documents import checked, read_yaml
from wamprobe_jax.training.loop import MAX_BATCH, MAX_STEPS


class TrainConfig(Section):
    """docs/reference/reference-models.md has each key. None takes the architecture's default."""

    schema_version: Literal[1] = 1
    benchmark: Any = None
    policy: Any = None
    spread: float | None = Field(None, gt=0, le=2)
    columns: Columns | None = None
    architecture: str = "mlp"
    options: Mapping[str, Any] = {}
    hide_action: bool = False
    steps: Whole | None = Field(None, ge=1, le=MAX_STEPS)
    max_seconds: float | None = Field(None, gt=0)
    contexts: Whole | None = Field(None, ge=1, le=limits.MAX_CONTEXTS)
    max_contexts: Whole | None = Field(None, ge=1, le=limits.MAX_CONTEXTS)
    batch_size: Whole | None = Field(None, ge=1, le=MAX_BATCH)
    learning_rate: float | None = Field(None, gt=0)
    seed: Whole = Field(0, ge=0, le=limits.MAX_SEED)
    name: str | None = Field(None, min_length=1)
    output: Path | None = None
    overwrite: bool = False

    @model_validator(mode="after")
    def _one_count(self) -> "TrainConfig":
        refuse_two_counts(self.contexts, self.max_contexts)
        return self


def resolve_training(file: Path | None, **overrides: Any) -> tuple[TrainConfig, BenchmarkConfig]:
    """The settings of a config file under `overrides`, of which None means not given."""
    flags = {key: value for key, value in overrides.items() if value is not None}
    saved = {} if file is None else read_yaml(file)
    checked(TrainConfig, saved, file)
    if isinstance(flags.get("options"), dict):
        flags["options"] = {**saved.get("options", {}), **flags["options"]}
    config = checked(TrainConfig, overridden(saved, flags), "Options")
    benchmark = config.benchmark
    if benchmark is None or isinstance(benchmark, list | tuple):
        raise InputError("Name one benchmark to train on, as in --benchmark blockpush.")
    if file is not None and "benchmark" not in flags:
        entry = benchmark if isinstance(benchmark, dict) else {"source": benchmark}
        benchmark = anchored(entry, file.resolve().parent)
    acting = {"policy": config.policy, "spread": config.spread}
    if file is not None and "policy" not in flags:
        acting = anchored(acting, file.resolve().parent)
    return config, resolve(benchmark=[benchmark], columns=config.columns, **acting).benchmark[0]
