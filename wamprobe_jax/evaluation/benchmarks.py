"""Opens the benchmark that a config names."""

import dataclasses
import functools
import inspect
import logging
import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from wamprobe_jax.catalog.benchmarks import BENCHMARKS, ENVIRONMENTS
from wamprobe_jax.core.blame import blaming
from wamprobe_jax.core.errors import InputError, unknown_name
from wamprobe_jax.core.registry import import_object
from wamprobe_jax.core.suite import Benchmark, BenchmarkInfo, Suite
from wamprobe_jax.core.task import Task
from wamprobe_jax.core.user_code import load_user_object
from wamprobe_jax.evaluation.kept import KeptSuite
from wamprobe_jax.runtime.config import BenchmarkConfig
from wamprobe_jax.simulation import generated
from wamprobe_jax.simulation.rollout import WorldSimulator
from wamprobe_jax.storage.documents import checked

log = logging.getLogger(__name__)


def call_factory(name: str, factory: Callable[..., Any], options: Mapping[str, Any]) -> Any:
    """Build a world or a model, naming any option that it does not take or cannot use."""
    parameters = inspect.signature(factory).parameters
    options = dict(options)
    for key, value in options.items():
        if key in parameters:
            kind = parameters[key].annotation
            if kind in (int, float, float | None, str, bool):
                options[key] = checked(kind, value, f"The option {key} of {name}")
        elif not any(p.kind is p.VAR_KEYWORD for p in parameters.values()):
            raise unknown_name(f"option of {name}", key, parameters)
    with blaming(f"Building {name}"):
        return factory(**options)


def _factory(config: BenchmarkConfig) -> tuple[Any, dict[str, Any], str | None]:
    """What the source names, the options that come with it, and the name that it gives."""
    source = config.source
    prefix, colon, rest = source.partition(":")
    if config.built is not None:
        return config.built, {}, None
    # Unlike Path.exists, this takes a name that is too long for a file.
    if source not in BENCHMARKS and os.path.exists(source):  # noqa: PTH110
        return Path(source), {}, None
    if colon and prefix in ENVIRONMENTS:
        return functools.partial(import_object(ENVIRONMENTS[prefix].factory), rest), {}, None
    gym_id = source.removeprefix("gymnasium:")
    if source not in BENCHMARKS and re.fullmatch(r"[\w/-]+-v\d+", gym_id):
        raise InputError(f"Unknown benchmark {source!r}. For Gymnasium's, write gym:{gym_id}.")
    if source in BENCHMARKS or not (colon or "/" in source):
        entry = BENCHMARKS[source]
        # `mjcf` is every user's scene, so it would give two of them one name.
        return (
            import_object(entry.factory),
            dict(entry.options),
            None if source == "mjcf" else source,
        )
    if colon:
        return load_user_object(source), {}, None
    hint = ""
    if re.fullmatch(r"\w[\w-]*/\w[\w-]*", source):
        hint = (
            " Nothing is downloaded: for a dataset of the Hugging Face Hub, first run "
            f"`hf download {source} --repo-type dataset --local-dir {source}`."
        )
    raise InputError(f"There is no benchmark file or folder at {source}.{hint}")


def _log_columns(given: Any) -> dict[str, Any]:
    from wamprobe_jax.bridges.environments.log_columns import checked_names

    return dict(checked_names(given))


def load_benchmark(config: BenchmarkConfig, *, cache: Path | None = None) -> Benchmark:
    """Open a benchmark. A decision suite keeps its values with the prediction `cache`."""
    benchmark = _opened(config)
    return benchmark.with_cache(cache) if cache and hasattr(benchmark, "with_cache") else benchmark


def _opened(config: BenchmarkConfig) -> Benchmark:
    """Build or open what the config's `source` names.

    A built-in name wins over a folder of the same name, which `./name` reaches.
    """
    source = config.source
    factory, options, name = _factory(config)
    options |= config.options
    if config.policy is not None:
        options["policy"] = config.policy
    if config.columns and options.keys() & {"episodes_path", "stored"}:
        options["columns"] = _log_columns(options.get("columns")) | config.columns
    elif config.columns and not isinstance(factory, Path):
        raise InputError(
            f"columns are for a LeRobot folder, or for an environment's episodes_path, and "
            f"{source} has neither. In a config, put them under the benchmark that they are for."
        )
    if callable(factory):
        if config.backend and "backend" in inspect.signature(factory).parameters:
            options["backend"] = config.backend
        built = call_factory(source, factory, options)
    elif options and (config.built is not None or isinstance(factory, Path) or "policy" in options):
        what = "stored data" if isinstance(factory, Path) else "already built"
        raise InputError(
            f"{source} is {what}, and takes no options, such as {next(iter(options))}."
        )
    else:
        built = factory
        if options:
            log.warning("%s is already built, so it ignores %s.", source, ", ".join(options))
    if isinstance(built, Path | Suite) or hasattr(built, "chunks"):
        benchmark = _ready_made(built, config, config.name or name)
        if not isinstance(benchmark, generated.GeneratedBenchmark):
            _check_branching(benchmark.info, config)
        return benchmark
    return _generated(built, config, name)


def _generated(built: Any, config: BenchmarkConfig, name: str | None) -> Benchmark:
    """The benchmark that simulates these worlds or simulators, at the config's sizes."""
    source = config.source
    parts = built if isinstance(built, tuple | list) else (built,)
    parts = [part.refreshed() if hasattr(part, "refreshed") else part for part in parts]
    if not all(isinstance(getattr(part, "task", None), Task) for part in parts):
        raise InputError(
            f"{source} must be a World or a Simulator, not {type(built).__name__}. For an outside "
            "environment, give wp.from_gymnasium its id or a function that makes it, or use "
            "wp.from_dm_control or wp.from_jax_env. A file's class is gym:file.py:Class."
        )
    simulators = tuple(WorldSimulator(part) if hasattr(part, "reset") else part for part in parts)
    splits = config.split or ("test",)
    if "all" in splits:
        from wamprobe_jax.datasets.selection import chosen_splits

        splits = chosen_splits(simulators[0].splits, config, source)
    kind: Any = generated.GeneratedBenchmark
    defaults: Any = generated
    if config.branching == "decisions":
        from wamprobe_jax.decisions import benchmark as defaults

        kind = functools.partial(defaults.DecisionBenchmark, continuation=config.continuation)
        simulators = tuple(
            getattr(simulator, "in_closed_loop", simulator) for simulator in simulators
        )
    elif config.continuation:
        raise InputError("continuation is for decision suites. Add --branching decisions.")
    most = config.max_contexts or defaults.DEFAULT_CONTEXTS
    return kind(
        name=config.name or name or simulators[0].task.name,
        simulators=simulators,
        contexts=config.contexts or generated.most_contexts(simulators, splits, most),
        branches=config.branches or defaults.DEFAULT_BRANCHES,
        horizon=config.horizon or generated.in_whole_frames(defaults.DEFAULT_HORIZON, simulators),
        splits=splits,
        seed=config.seed,
        families=config.families,
        spread=config.spread,
    )


def _check_branching(info: BenchmarkInfo, config: BenchmarkConfig) -> None:
    """Refuse a branching that the data does not have: stored branches cannot be drawn again."""
    has_values, source = "values" in info.holds, config.source
    if config.branching == "decisions" and not has_values:
        raise InputError(
            f"A decision suite needs a simulator to play episodes and to value its candidates, and "
            f"{source} holds only stored branches. Give the benchmark that they came from."
        )
    if config.branching == "families" and has_values:
        raise InputError(f"{source} is a decision suite, so its branching cannot be families.")
    if config.continuation:
        raise InputError(f"{source} is already simulated, so it takes no continuation.")


def _ready_made(built: Any, config: BenchmarkConfig, name: str | None) -> Benchmark:
    """Stored data, a Suite or a benchmark object, under as much of the config as it can follow."""
    keys = ("contexts", "max_contexts", "branches", "horizon", "split", "families", "spread")
    requested = {key: getattr(config, key) for key in keys if getattr(config, key) is not None}
    if isinstance(built, generated.GeneratedBenchmark):
        settings = {
            key: getattr(built, key) for key in ("branches", "horizon", "families", "spread")
        }
        settings |= {"split": built.splits, "max_contexts": built.contexts}
        if "values" in built.info.holds and config.branching != "families":
            settings["branching"] = "decisions"
            settings["continuation"] = config.continuation or getattr(built, "continuation", None)
        if "seed" not in config.model_fields_set:
            settings["seed"] = built.seed
        return _generated(
            built.simulators, config.model_copy(update=settings | requested), name or built.name
        )
    if isinstance(built, Path):
        from wamprobe_jax.datasets import open_dataset

        return open_dataset(built, config, name=name)
    if isinstance(built, Suite):
        built = KeptSuite.of(built, config, name)
        requested.pop("contexts", requested.pop("max_contexts", None))
    elif requested.get("split") == ("train",) and built.info.splits != ("train",):
        built = built.training(
            requested.pop("contexts", requested.pop("max_contexts", built.info.contexts))
        )
    for key, value in requested.items():
        if not _is_met(built.info, key, value):
            raise InputError(
                f"{config.source} is already simulated, so its {key} cannot be set here. Choose "
                "that where it is made or opened."
            )
    return built if name in (None, built.info.name) else _Renamed(built, name)


def _is_met(info: BenchmarkInfo, key: str, value: Any) -> bool:
    """Whether a benchmark already has the value that a key of the config asks for."""
    if key == "max_contexts":
        return info.contexts <= value
    return getattr(info, "splits" if key == "split" else key, None) == value


class _Renamed:
    """A benchmark under another name."""

    def __init__(self, benchmark: Benchmark, name: str) -> None:
        self.info = dataclasses.replace(benchmark.info, name=name)
        self.chunks, self.training = benchmark.chunks, benchmark.training
