"""Opens the benchmark that a config names."""

import inspect
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from wamprobe_jax.catalog.benchmarks import BENCHMARKS
from wamprobe_jax.core.errors import InputError, WamprobeError, unknown_name
from wamprobe_jax.core.registry import import_object
from wamprobe_jax.core.suite import Benchmark
from wamprobe_jax.core.user_code import load_user_object
from wamprobe_jax.runtime.config import BenchmarkConfig
from wamprobe_jax.simulation import generated
from wamprobe_jax.simulation.rollout import WorldSimulator
from wamprobe_jax.storage.documents import checked


def call_factory(name: str, factory: Callable[..., Any], options: Mapping[str, Any]) -> Any:
    """Build a world or a model, naming any option that it does not take or cannot use."""
    parameters = inspect.signature(factory).parameters
    options = dict(options)
    for key, value in options.items():
        if key in parameters:
            if (kind := parameters[key].annotation) in (int, float, float | None, str, bool):
                options[key] = checked(kind, value, f"The option {key} of {name}")
        elif not any(p.kind is p.VAR_KEYWORD for p in parameters.values()):
            raise unknown_name(f"option of {name}", key, parameters)
    try:
        return factory(**options)
    except WamprobeError:
        raise
    except Exception as error:
        raise InputError(f"Building {name} raised {type(error).__name__}: {error}") from error


def load_benchmark(config: BenchmarkConfig) -> Benchmark:
    """A built-in name wins over a folder of the same name, which `./name` reaches."""
    source, options = config.source, dict(config.options)
    # Unlike Path.exists, this takes a name that is too long for a file.
    if source not in BENCHMARKS and os.path.exists(source):  # noqa: PTH110
        if options:
            raise InputError(f"{source} is stored data, and takes no options.")
        return _stored(Path(source), config, config.name)
    if source in BENCHMARKS or not (":" in source or "/" in source):
        entry = BENCHMARKS[source]
        factory, options = import_object(entry.factory), {**entry.options, **options}
        # `mjcf` is every user's scene, so it would give two of them one name.
        name = None if source == "mjcf" else source
    elif ":" in source:
        factory, name = load_user_object(source), None
    else:
        raise InputError(f"There is no benchmark file or folder at {source}.")
    if config.backend and callable(factory) and "backend" in inspect.signature(factory).parameters:
        options["backend"] = config.backend
    made = call_factory(source, factory, options) if callable(factory) else factory
    if isinstance(made, Path):
        return _stored(made, config, config.name or name)

    parts = made if isinstance(made, tuple | list) else (made,)
    if not all(hasattr(part, "task") for part in parts):
        raise InputError(f"{source} must be a World or a Simulator, not {type(made).__name__}.")
    simulators = tuple(WorldSimulator(part) if hasattr(part, "reset") else part for part in parts)
    splits = config.split or ("test",)
    if "all" in splits:
        from wamprobe_jax.datasets.selection import chosen_splits

        splits = chosen_splits(simulators[0].splits, config, source)
    most = config.max_contexts or generated.DEFAULT_CONTEXTS
    return generated.GeneratedBenchmark(
        name=config.name or name or simulators[0].task.name,
        simulators=simulators,
        contexts=config.contexts or generated.most_contexts(simulators, splits, most),
        branches=config.branches or generated.DEFAULT_BRANCHES,
        horizon=config.horizon or generated.DEFAULT_HORIZON,
        splits=splits,
        seed=config.seed,
        families=config.families,
        spread=config.spread,
    )


def _stored(path: Path, config: BenchmarkConfig, name: str | None) -> Benchmark:
    from wamprobe_jax.datasets import open_dataset

    return open_dataset(path, config, name=name)
