"""Turns what the user names or passes into models and readouts."""

import contextlib
import dataclasses
import importlib.util
import inspect
import os
import re
import sys
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from wamprobe_jax.bridges.wamprobe.adapters import from_wamprobe, is_wamprobe_adapter
from wamprobe_jax.catalog.models import CHECKPOINTS, MODELS
from wamprobe_jax.core.declarations import declaration, held_to, is_built
from wamprobe_jax.core.errors import InputError, unknown_name
from wamprobe_jax.core.model import Capabilities, Model, check_sampling
from wamprobe_jax.core.paths import expanded
from wamprobe_jax.core.registry import import_object
from wamprobe_jax.core.user_code import load_user_object
from wamprobe_jax.evaluation.benchmarks import call_factory
from wamprobe_jax.features.readouts import Readout, Readouts
from wamprobe_jax.models.jax_step import from_jax
from wamprobe_jax.runtime.config import ModelConfig, RunConfig, resolve, split_objects

READOUTS = ("tracker", "reward", "features", "extractor")
UNBUILT = object()
"""As a `given` model: do not call a class or function that declares its `capabilities`."""


@dataclasses.dataclass(frozen=True)
class LoadedModel:
    """A built model with its config. Its `capabilities` carry the name that the config gives it."""

    model: Model
    capabilities: Capabilities
    config: ModelConfig


def _is_torch_module(value: object) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].nn.Module)


def _is_model(value: object) -> bool:
    return is_built(value) or _is_torch_module(value)


@dataclasses.dataclass
class _Unbuilt(Model):
    """Stands in for a model of which only the declaration is needed, to plan with."""

    capabilities: Capabilities


def _unfilled_arguments(function: Callable[..., Any], options: Mapping[str, Any]) -> list[str]:
    parameters = inspect.signature(function).parameters.values()
    required = (p.name for p in parameters if p.default is p.empty and p.kind < p.VAR_POSITIONAL)
    return [name for name in required if name not in options]


def as_model(value: Any, name: str, options: Mapping[str, Any]) -> Model:
    """Make a Model of a model, a torch module, a JAX step function, or a builder of those."""
    if callable(value) and not _is_model(value):
        arguments = _unfilled_arguments(value, options)
        if len(arguments) == 2 and not options and not isinstance(value, type):
            return from_jax(value)
        if arguments:
            raise InputError(
                f"{name} needs {', '.join(arguments)}. Give a function that builds a model its "
                "`options`, or wrap a step function, as in wp.from_jax(step, params=...)."
            )
        return held_to(value, as_model(call_factory(name, value, options), name, {}), name)
    if options:
        raise InputError(f"{name} is already built, so it takes no options.")
    if is_wamprobe_adapter(value):
        return from_wamprobe(value)
    if isinstance(getattr(value, "capabilities", None), Capabilities):
        return value
    if _is_torch_module(value):
        from wamprobe_jax.bridges.pytorch import from_torch

        return from_torch(value)
    raise InputError(
        f"{name} is a {type(value).__name__}, not a model. Wrap it with wp.from_jax or "
        "wp.from_torch, or give it `capabilities` and the methods of wp.Model."
    )


def _unbuilt(builder: Any, options: Mapping[str, Any]) -> Model | None:
    """A stand-in for what a builder declares that it builds.

    It is None if only building can tell what it is, or what is wrong with the options.
    """
    if declared := declaration(builder):
        with contextlib.suppress(TypeError):
            inspect.signature(builder).bind(**options)
            return _Unbuilt(declared)
    return None


def is_checkpoint(source: str) -> bool:
    """Whether a model's source is a checkpoint's folder.

    A built-in name wins over a folder of the same name.
    """
    return source not in MODELS and os.path.isdir(source)  # noqa: PTH112 (any length)


def _prefixed_checkpoint(source: str) -> dict[str, str] | None:
    """Where the checkpoint of a source such as `lewm:NAME` is. None for `module:object`."""
    prefix, colon, name = source.partition(":")
    if not colon or prefix not in CHECKPOINTS:
        return None
    if os.path.exists(expanded(name)):  # noqa: PTH110 (any length)
        return {"checkpoint_path": name}
    if name.isidentifier() and (Path(f"{prefix}.py").exists() or importlib.util.find_spec(prefix)):
        return None
    return {"hub_name" if re.fullmatch(r"\w[\w.-]*/\w[\w-]*", name) else "checkpoint_path": name}


def load_model(config: ModelConfig, given: Any = None) -> LoadedModel:
    """Build the model that a config names, or adapt the object that is `given` in its place."""
    source, options = config.source, dict(config.options)
    if given is not None and given is not UNBUILT:
        model = as_model(given, source, options)
    elif source.startswith(("http://", "https://")):
        connect = import_object("wamprobe_jax.bridges.remote.client:connect")
        model = call_factory("a served model", connect, {**options, "url": source})
        # How it is reached changes no answer, so a run resumes with a longer timeout.
        config = config.model_copy(update={"options": {}})
    elif is_checkpoint(source):
        name = "describe" if given is UNBUILT else "load"
        load = import_object(f"wamprobe_jax.models.learned.checkpoint:{name}")
        model = call_factory(source, load, {**options, "folder": Path(source)})
    elif place := _prefixed_checkpoint(source):
        load = import_object(CHECKPOINTS[source.partition(":")[0]].factory)
        model = call_factory(source, load, {**options, **place})
    elif ":" in source:
        value = load_user_object(source)
        unbuilt = _unbuilt(value, options) if given is UNBUILT else None
        model = unbuilt or as_model(value, source, options)
    elif source not in MODELS and (os.path.exists(source) or source.endswith(".py")):  # noqa: PTH110
        raise InputError(f"Name the object to evaluate in {source}, as in file.py:model.")
    else:
        entry = MODELS[source]
        model = call_factory(source, import_object(entry.factory), {**entry.options, **options})
        summary = model.capabilities.description or entry.summary
        model.capabilities = dataclasses.replace(model.capabilities, description=summary)
    capabilities = dataclasses.replace(
        model.capabilities, name=config.name or model.capabilities.name
    )
    if capabilities.privileged:
        check_sampling(capabilities.name, config.sampling)
    return LoadedModel(model, capabilities, config)


def load_entry(entry: Any) -> LoadedModel:
    """Load one model from an entry as in a run's `model`, whose source may be an object."""
    entries, objects = split_objects([entry])
    return load_model(resolve(model=entries).model[0], objects.get(0))


def _readout(kind: str, reference: Any) -> Readout:
    if reference == "dinov2" and kind in ("features", "extractor", "dinov2"):
        from wamprobe_jax.bridges.dinov2 import Dinov2

        return Readout.of(Dinov2())
    if isinstance(reference, str) and ":" not in reference:
        built_in = ["dinov2"] if kind in ("features", "extractor") else []
        raise unknown_name(kind, reference, [*built_in, "file.py:function"])
    return Readout.of(load_user_object(reference) if isinstance(reference, str) else reference)


def load_readouts(config: RunConfig, given: Mapping[str, Any]) -> Readouts:
    """Load the tracker, the reward and the feature maps that a run uses.

    `given` holds functions passed from Python, which win over the config's names.
    """
    references = {kind: given.get(kind) or getattr(config, kind) for kind in READOUTS}
    references["dinov2"] = "dinov2" if "dinov2_distance" in config.metrics else None
    loaded: dict[int, Readout] = {}
    for kind, reference in references.items():
        if reference is not None and id(reference) not in loaded:
            loaded[id(reference)] = _readout(kind, reference)
    return Readouts(**{kind: loaded.get(id(reference)) for kind, reference in references.items()})
