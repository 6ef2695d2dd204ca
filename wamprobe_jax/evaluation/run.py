"""From a config to its plans, or to its Result."""

import contextlib
import itertools
from collections.abc import Iterator, Mapping
from typing import Any

from wamprobe_jax.catalog.models import MODELS
from wamprobe_jax.core.errors import UnsupportedCapabilityError
from wamprobe_jax.core.user_code import refuse_ambiguous_imports
from wamprobe_jax.evaluation.benchmarks import load_benchmark
from wamprobe_jax.evaluation.config import ModelConfig, RunConfig
from wamprobe_jax.evaluation.execution import Progress, run_jobs
from wamprobe_jax.evaluation.jobs import plan_job, plan_model, refuse_repeats
from wamprobe_jax.evaluation.loading import LoadedModel, load_model, load_readouts
from wamprobe_jax.evaluation.plan import Plan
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
) -> Result:
    """Evaluate the config's models on its benchmarks."""
    benchmarks = [load_benchmark(entry) for entry in config.benchmark]
    refuse_repeats("benchmark", [benchmark.info.name for benchmark in benchmarks])
    with loaded_models(config, models or {}) as loaded:
        readers = load_readouts(config, readouts or {})
        jobs = [plan_job(config, benchmark, loaded, readers) for benchmark in benchmarks]
        return run_jobs(config, jobs, needs_folder=needs_folder, progress=progress)


def plans(config: RunConfig) -> Iterator[tuple[str, str, Plan | UnsupportedCapabilityError]]:
    """For each benchmark and model: their names, and what `run` would do. No model is called."""
    benchmarks = [load_benchmark(entry) for entry in config.benchmark]
    with loaded_models(config, {}) as loaded:
        readouts = load_readouts(config, {})
        for benchmark, model in itertools.product(benchmarks, loaded):
            names = benchmark.info.name, model.capabilities.name
            try:
                yield *names, plan_model(config, benchmark, model, readouts)
            except UnsupportedCapabilityError as error:
                yield *names, error
