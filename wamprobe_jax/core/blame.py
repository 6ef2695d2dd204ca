"""Tells an error of the user's code from one of ours, and keeps that code from ending a run."""

import contextlib
import signal
import traceback
from collections.abc import Iterator
from typing import Any

from wamprobe_jax.core.errors import InputError, WamprobeError

MODEL_THREAD = "wamprobe-model-call"
"""The name of a thread in which a model is called under a timeout."""
_MARK = "wamprobe_raised_by_model"


class ExitError(RuntimeError):
    """Stands in for the SystemExit of the user's code, which could pass for a success."""


def _is_from_a_signal(stop: SystemExit) -> bool:
    """Whether a signal's handler raised it, as a job's does when its scheduler ends it."""
    handlers = (signal.getsignal(number) for number in signal.valid_signals())
    codes = {getattr(getattr(handler, "func", handler), "__code__", None) for handler in handlers}
    return any(frame.f_code in codes for frame, _ in traceback.walk_tb(stop.__traceback__))


@contextlib.contextmanager
def no_exit(kind: type[Exception] = ExitError, subject: str = "It") -> Iterator[None]:
    """Turn `sys.exit` inside the block into an error of this kind."""
    try:
        yield
    except SystemExit as stop:
        # Rich exits like this when its reader goes away, as `head` does.
        is_cut_off = stop.code and isinstance(stop.__context__, BrokenPipeError)
        if is_cut_off or _is_from_a_signal(stop):
            raise
        place = traceback.extract_tb(stop.__traceback__)[-1]
        raise kind(
            f"{subject} called sys.exit({stop.code!r}) in {place.filename}, line {place.lineno}"
        ) from stop


@contextlib.contextmanager
def blaming(subject: str, hint: str = "") -> Iterator[None]:
    """Run the user's code, and report whatever it raises as bad input.

    >>> with blaming("Building net"):
    ...     1 / 0
    Traceback (most recent call last):
    wamprobe_jax.core.errors.InputError: Building net raised ZeroDivisionError: division by zero
    """
    try:
        with no_exit():
            yield
    except WamprobeError:
        raise
    except Exception as error:
        raise InputError(f"{subject} raised {type(error).__name__}: {error}{hint}") from error


@contextlib.contextmanager
def model_code() -> Iterator[None]:
    """Run a model's own code. Only what this block raises counts as the model's failure."""
    try:
        with no_exit():
            yield
    except Exception as error:
        vars(error)[_MARK] = True
        raise


def calling(model: Any) -> contextlib.AbstractContextManager[None]:
    """`model_code` for a call of this model, unless the call runs code of ours.

    A baseline is ours throughout. A wrapper with `marks_model_code` enters that block itself.
    """
    kind = type(model)
    is_baseline = (
        kind.__module__.startswith("wamprobe_jax.models.") and model.capabilities.privileged
    )
    is_ours = is_baseline or getattr(kind, "marks_model_code", False)
    return contextlib.nullcontext() if is_ours else model_code()


def is_from_model(error: BaseException) -> bool:
    """Whether the error came out of a `model_code` block."""
    return _MARK in vars(error)
