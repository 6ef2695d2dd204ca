"""Serves one environment over standard input and output. It imports no JAX."""

import functools
import os
import pickle
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from wamprobe_jax.bridges.environments.host.messages import Plan, Setup
from wamprobe_jax.bridges.workers.serving import Pipes
from wamprobe_jax.core.errors import InputError, MissingExtraError

_EXTRAS = {"gymnasium": "gymnasium", "dm_control": "dm-control"}


def _maker(source: Any, keywords: Mapping[str, Any], render: Any) -> Any:
    """`source` is a function, dm_control's domain and task, or Gymnasium's id or EnvSpec."""
    from wamprobe_jax.bridges.environments.host.worker import dm_control_env, making

    if isinstance(source, tuple):
        domain, task = source
        return functools.partial(dm_control_env.ControlSuite, domain, task, keywords, render)
    if callable(source):
        return functools.partial(source, **keywords)
    return functools.partial(making.make_registered, source, keywords, render)


def _operations(setup: Setup, pipes: Pipes) -> Any:
    if setup.python_version not in (None, sys.version_info[:2]):
        raise InputError(
            f"{sys.executable} is another version of Python, so no function can be sent to it. "
            "Register the environment in a module, and give its id as my_module:ID."
        )
    sys.path.extend(setup.folders)
    try:
        from wamprobe_jax.bridges.environments.host.worker.instance import Code
        from wamprobe_jax.bridges.environments.host.worker.operations import Operations

        source, keywords, get_state, set_state = pickle.loads(setup.code)
        given = source if callable(source) or isinstance(source, tuple) else None
        code = Code(_maker(source, keywords, setup.render), get_state, set_state, (given, keywords))
        return Operations(code, setup, pipes.ask)
    except ModuleNotFoundError as error:
        extra = None if setup.folders else _EXTRAS.get(error.name or "")
        remedy = f'In the wamprobe-jax checkout, run: pip install ".[{extra}]"'
        remedy = remedy if extra else "Install it there, or give the Python that has it as python=."
        raise MissingExtraError(f"{sys.executable} has no module {error.name}. {remedy}") from error


def main() -> None:
    pipes, operations = Pipes(), list[Any]()

    def handle(
        operation: str, calls: Sequence[Any], plan: Any = (), forget: bool = False, **shared: Any
    ) -> Any:
        if operation == "setup":
            return operations.append(_operations(Setup(*calls), pipes))
        operations[0].follow(Plan(*plan), forget=forget)
        return [getattr(operations[0], operation)(*call, **shared) for call in calls]

    pipes.serve(handle, "The environment")
    os._exit(0)  # Renderers fail noisily while the interpreter shuts down.
