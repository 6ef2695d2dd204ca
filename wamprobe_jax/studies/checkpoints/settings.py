"""The keys of `study checkpoints`."""

import functools
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import Field, model_validator

from wamprobe_jax.control.config import MAX_EPISODES
from wamprobe_jax.evaluation.benchmarks import load_benchmark
from wamprobe_jax.runtime.config import BenchmarkConfig, Names, Whole, resolve
from wamprobe_jax.simulation.generated import GeneratedBenchmark
from wamprobe_jax.studies.predictors import MetricSettings
from wamprobe_jax.studies.subjects import Entries, EpisodeSettings


class ScoringSettings(MetricSettings, EpisodeSettings):
    """What decides a checkpoint's scores."""

    model: Entries = Field((), max_length=1)
    option: str = Field("checkpoint_path", min_length=1)
    policy: Entries = Field((), max_length=1)
    metrics: Names
    episodes: Whole = Field(ge=0, le=MAX_EPISODES)
    scores_path: Path | None = None

    @model_validator(mode="after")
    def _measures_something(self) -> Self:
        if not self.metrics and not self.episodes:
            raise ValueError("give metrics, or episodes above 0")
        return self

    @functools.cached_property
    def _opened(self) -> BenchmarkConfig:
        policy = next(iter(self.policy), None)
        config = resolve(benchmark=[self.benchmark], policy=policy).benchmark[0]
        # A decision suite needs its simulators without that option.
        if "branch_actions" in config.options:
            return config
        if not isinstance(benchmark := load_benchmark(config), GeneratedBenchmark):
            return config
        spent: dict[str, Any] = {"options": {}, "policy": None, "columns": None}
        return config.model_copy(
            update={"built": benchmark.simulators, "name": benchmark.name, **spent}
        )

    def benchmark_config(self) -> BenchmarkConfig:
        """The benchmark with its simulators made, since an environment takes seconds to start."""
        return self._opened


class TableSettings(ScoringSettings):
    """Where the checkpoints and their outcomes are. The columns are named as in `stats`."""

    checkpoints: Path | None = None
    outcomes: Path | None = None
    by: str = "checkpoint"
    value: str = "return"
    pair: str | None = None
    better: Literal["higher", "lower"] = "higher"
    decimal: Literal[".", ","] | None = None
    encoding: str | None = None
    unmatched: Literal["refuse", "skip"] = "refuse"
    blocks: Whole | None = Field(None, ge=3)
