"""From a config to its plans, or to its Result."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

from wamprobe_jax.catalog.models import MODELS
from wamprobe_jax.core.user_code import refuse_ambiguous_imports
from wamprobe_jax.evaluation.benchmarks import load_benchmark
from wamprobe_jax.evaluation.config import ModelConfig, RunConfig
from wamprobe_jax.evaluation.execution import Progress, run_jobs
from wamprobe_jax.evaluation.hosts import ALONE, Hosts
from wamprobe_jax.evaluation.jobs import plan_job, refuse_repeats
from wamprobe_jax.evaluation.loading import LoadedModel, load_model, load_readouts
from wamprobe_jax.evaluation.result import (
    Result,
)


@contextlib.contextmanager
def loaded_models(config: RunConfig, given: Mapping[int, Any]) -> Iterator[list[LoadedModel]]:
    """The config's models, or the six baselines. `given` holds objects, by their position."""
    configs = config.model or [ModelConfig(source=entry.name) for entry in MODELS if entry.default]
    refuse_ambiguous_imports(entry.source for entry in configs)
    with contextlib.ExitStack() as stack:
        models = []
        for position, entry in enumerate(configs):
            models.append(load_model(entry, given.get(position)))
            stack.callback(getattr(models[-1].model, "close", lambda: None))
        refuse_repeats("model", [model.capabilities.name for model in models])
        yield models


def run(
    config: RunConfig,
    *,
    models: Mapping[int, Any] | None = None,
    readouts: Mapping[str, Any] | None = None,
    needs_folder: bool = False,
    progress: Progress | None = None,
    hosts: Hosts = ALONE,
) -> Result:
    """Evaluate the config's models on its benchmarks."""
    benchmarks = [load_benchmark(entry) for entry in config.benchmark]
    refuse_repeats("benchmark", [benchmark.info.name for benchmark in benchmarks])
    with loaded_models(config, models or {}) as loaded:
        readers = load_readouts(config, readouts or {})
        jobs = [plan_job(config, benchmark, loaded, readers) for benchmark in benchmarks]
        return run_jobs(config, jobs, needs_folder=needs_folder, progress=progress, hosts=hosts)
