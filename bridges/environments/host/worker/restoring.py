"""The ways to come back to a state. None is trusted until `trial.py` has tested it."""

import copy
import os
import pickle
import signal
import traceback
from collections.abc import Callable
from typing import Any, TypeVar

from wamprobe_jax.bridges.environments.host.randomness import save_globals
from wamprobe_jax.bridges.environments.host.worker.attributes import save_attributes
from wamprobe_jax.bridges.environments.host.worker.instance import Instance
from wamprobe_jax.bridges.environments.host.worker.setters import built_in_setter
from wamprobe_jax.core.errors import WamprobeError

Result = TypeVar("Result")
Restorer = Callable[[], Instance]
"""Gives an instance that stands at the saved state."""


def _in_place(instance: Instance, *undo: Callable[[], Any]) -> Restorer:
    """A restorer that runs each `undo` on this very instance."""
    progress = copy.deepcopy(instance.observation), instance.steps, instance.has_ended

    def back() -> Instance:
        for step in undo:
            step()
        instance.observation, instance.steps, instance.has_ended = progress
        return instance

    return back


def _with_setter(instance: Instance, set_back: Callable[[], Any]) -> Restorer:
    """A restorer that calls `set_back`, and also restores the wrappers and the generator.

    A setter knows nothing of wrappers, such as a time limit, and seldom of the generator.
    """
    inner = instance.env.unwrapped
    generator, wrappers = inner.np_random, list(instance.layers())[:-1]
    restore = save_attributes([*wrappers, generator], without=inner)
    return _in_place(instance, restore, lambda: setattr(inner, "np_random", generator), set_back)


def _by_given(instance: Instance) -> Restorer:
    _, get_state, set_state, _ = instance.code
    assert get_state is not None
    assert set_state is not None
    state = copy.deepcopy(get_state(instance.env))
    return _with_setter(instance, lambda: set_state(instance.env, copy.deepcopy(state)))


def _cloned(instance: Instance) -> Instance:
    clone = copy.copy(instance)
    clone.env, clone.observation = copy.deepcopy((instance.env, instance.observation))
    return clone


def _by_deepcopy(instance: Instance) -> Restorer:
    saved = _cloned(instance)
    return lambda: _cloned(saved)


SAVERS: dict[str, Callable[[Instance], Restorer]] = {
    "given": _by_given,
    "copy": lambda instance: _in_place(instance, save_attributes([instance.env])),
    "setter": lambda instance: _with_setter(instance, built_in_setter(instance.env.unwrapped)),
    "deepcopy": _by_deepcopy,
}
"""The other two methods, fork and replay, save nothing: they leave an instance standing."""


def save(method: str, instance: Instance) -> Restorer:
    """Save an instance's state and the global generators, by one of the methods."""
    restore_globals = save_globals()
    restore_instance = SAVERS[method](instance) if method in SAVERS else lambda: instance

    def back() -> Instance:
        restored = restore_instance()
        restore_globals()
        return restored

    return back


def forked(job: Callable[[], Result], seconds: int = 0) -> Result:
    """The result of `job` in a copy of this process, which gets so many seconds if not 0."""
    restore_globals, (reading, writing) = save_globals(), os.pipe()
    if not (child := os.fork()):
        try:
            signal.alarm(seconds)
            restore_globals()  # Python seeds `random` anew in a child.
            try:
                outcome: Any = job()
            except WamprobeError as error:
                outcome = error
            except Exception:
                outcome = WamprobeError(f"The environment failed:\n{traceback.format_exc(-3)}")
            with os.fdopen(writing, "wb") as pipe:
                pickle.dump(outcome, pipe)
        finally:
            os._exit(0)
    os.close(writing)
    with os.fdopen(reading, "rb") as pipe:
        sent = pipe.read()
    status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    if status or not sent:
        how = "hung" if status == -signal.SIGALRM else f"ended with status {status}"
        raise WamprobeError(f"A fork of the environment {how}.")
    outcome = pickle.loads(sent)
    if isinstance(outcome, WamprobeError):
        raise outcome
    return outcome
