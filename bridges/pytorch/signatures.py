"""What a module takes, seen through the wrappers that hide it behind `*args` and `**kwargs`."""

import contextlib
import functools
import inspect
import itertools
import types
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from wamprobe_jax.bridges.pytorch.exchange import torch
from wamprobe_jax.core.errors import InputError

PAST_ACTIONS = "past_actions"
_INPUTS = 2
_ATTRIBUTE_DEPTH = 3
Parameter = inspect.Parameter


def unwrapped(module: Any) -> Any:
    """The module inside torch's own wrappers, such as DataParallel and `torch.compile`."""
    while isinstance(module, torch.nn.Module):
        inner, home = list(module.children()), getattr(module.forward, "__module__", None) or ""
        passes_all = home.startswith("torch.") and _takes_more(_parameters(module.forward))
        if len(inner) != 1 or not (passes_all or "_orig_mod" in module._modules):
            break
        module = inner[0]
    return module


def _function(target: Any) -> Any:
    """The function that runs when this is called."""
    if inspect.ismethod(target) and isinstance(owner := target.__self__, torch.nn.Module):
        target = owner if target in (owner.__call__, owner.forward) else target
    if isinstance(target, torch.nn.Module):
        return unwrapped(target).forward
    method = getattr(target, "__call__", None)  # noqa: B004
    return (
        method if inspect.ismethod(method) and not isinstance(target, functools.partial) else target
    )


def _parameters(function: Any) -> list[Parameter]:
    if isinstance(function, torch.ScriptMethod | torch.jit.ScriptFunction):
        # TorchScript has a schema in place of a signature. A method's begins with `self`.
        arguments = function.schema.arguments[isinstance(function, torch.ScriptMethod) :]
        names = (argument.name.replace(".", "_") for argument in arguments)
        return [Parameter(name, Parameter.POSITIONAL_OR_KEYWORD) for name in names]
    try:
        return list(inspect.signature(function, follow_wrapped=False).parameters.values())
    except (TypeError, ValueError):
        return []


def _takes_more(parameters: list[Parameter]) -> bool:
    """Whether there is a `*args` or a `**kwargs`."""
    return any(
        parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        for parameter in parameters
    )


def _members(value: Any) -> list[Any]:
    if isinstance(value, Mapping | torch.nn.ModuleDict):
        return list(value.values())
    return list(value) if isinstance(value, list | tuple | torch.nn.ModuleList) else [value]


def _attributes(holders: list[Any], names: tuple[str, ...]) -> Iterator[Any]:
    for holder, name in itertools.product(holders, names):
        # A property may raise anything.
        with contextlib.suppress(Exception):
            yield getattr(holder, name)


def _callees(function: Any) -> list[Any]:
    """What the code of a function names and could call."""
    reached = [function.__wrapped__] if hasattr(function, "__wrapped__") else []
    if reached or not hasattr(function, "__code__"):
        return reached
    names, owner = function.__code__.co_names, getattr(function, "__self__", None)
    holders = [owner]
    # A variable that it closes over may not have a value yet.
    with contextlib.suppress(ValueError):
        named = inspect.getclosurevars(function)
        reached += [*named.nonlocals.values(), *named.globals.values()]
    if owner is not None and "super" in names:
        holders += [super(base, owner) for base in type(owner).__mro__[:-1]]
    if isinstance(owner, torch.nn.Module) and {"getattr", "children", "_modules"} & set(names):
        reached += owner.children()
    holders = [holder for holder in (*holders, *reached) if not inspect.ismodule(holder)]
    for _ in range(_ATTRIBUTE_DEPTH):
        holders = list(_attributes(holders, names))
        reached += holders
    members = (member for value in reached for member in _members(value))
    return [member for member in members if callable(member) and not isinstance(member, type)]


def layers(outermost: Any) -> Iterator[Any]:
    """A callable, and all to which it may pass on arguments that it does not name."""
    seen = []

    def walk(target: Any, owner: Any) -> Iterator[Any]:
        first = [p.name for p in _parameters(target)[:1]] if inspect.isfunction(target) else []
        if owner is not None and first == ["self"]:
            # The decorator of a method holds it as a plain function.
            target = types.MethodType(target, owner)
        yield target
        if isinstance(target, functools.partial):
            yield from walk(target.func, owner)
        elif (function := _function(target)) not in seen and _takes_more(_parameters(function)):
            seen.append(function)
            for callee in _callees(function):
                yield from walk(callee, getattr(function, "__self__", owner))

    return walk(outermost, None)


def _visible(target: Any) -> list[Parameter]:
    """The parameters that a caller has to fill, without those that a partial has filled."""
    if not isinstance(target, functools.partial):
        return _parameters(_function(target))
    parameters = _visible(target.func)
    filled = [p for p in parameters if p.kind < p.VAR_POSITIONAL][: len(target.args)]
    return [p for p in parameters if p not in filled]


def _wants_past_actions(target: Any) -> bool:
    """Whether it takes `past_actions`, as a parameter or by a look-up in its `**kwargs`."""
    parameters, code = _visible(target), getattr(_function(target), "__code__", None)
    looks_up = _takes_more(parameters) and code is not None and PAST_ACTIONS in code.co_consts
    return looks_up or any(p.name == PAST_ACTIONS for p in parameters)


def _is_transparent(target: Any) -> bool:
    """Whether `functools.wraps` vouches that it takes what the function inside it takes."""
    return hasattr(_function(target), "__wrapped__") and _takes_more(_visible(target))


class Signature(NamedTuple):
    """What a module takes after its two inputs."""

    options: set[str] | None
    """The names of its sampling options. None if it takes any name."""
    takes_past_actions: bool
    by_position: bool
    """Whether `past_actions` must be given as the third argument."""

    @classmethod
    def of(cls, module: Any) -> "Signature":
        chain = list(layers(module))
        named = next((layer for layer in chain if not _is_transparent(layer)), module)
        outer, declared = _visible(module), _visible(named)
        inputs = [p for p in declared if p.kind < p.VAR_POSITIONAL][:_INPUTS]
        options = {p.name for p in declared if p not in inputs and p.kind != p.VAR_POSITIONAL}
        is_open = any(p.kind == p.VAR_KEYWORD for p in declared)
        is_bound = any(PAST_ACTIONS in p.keywords for p in chain if type(p) is functools.partial)
        takers = [] if is_bound else list(filter(_wants_past_actions, chain))
        by_name = any(
            p.kind == p.VAR_KEYWORD or (p.name == PAST_ACTIONS and p.kind != p.POSITIONAL_ONLY)
            for p in outer
        )
        if takers and not by_name and not any(map(_has_past_actions_third, takers)):
            raise InputError(
                "The module takes past_actions, but its wrapper passes on no keywords. Give the "
                "wrapper **kwargs, or make past_actions the module's third argument."
            )
        return cls(None if is_open else options - {PAST_ACTIONS}, bool(takers), not by_name)


def _has_past_actions_third(target: Any) -> bool:
    names = [p.name for p in _visible(target) if p.kind < p.VAR_POSITIONAL]
    return names[_INPUTS : _INPUTS + 1] == [PAST_ACTIONS]
