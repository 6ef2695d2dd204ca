"""The worker that runs blocks of policy code. `routing/blocks.py` is the other side."""

import ast
import builtins
import contextlib
import functools
import math
import os
import random
import signal
import time
import traceback
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from wamprobe_jax.bridges.remote import wire
from wamprobe_jax.bridges.workers.serving import Pipes

_FILE = "<block>"
_LONGEST_MESSAGE = 200
_BATCH_SHARE = 0.1
"""No further block of a batch is begun after this share of the time limit."""
_MODULE_CONTENTS = [
    (vars(module), vars(module).copy()) for module in (builtins, math, np, np.random, random, time)
]


class Reply(NamedTuple):
    """A block's next call, or why it failed. With neither, it has ended."""

    call: bytes | None = None
    failure: str | None = None


class _Suspended(BaseException):
    """Stops a block at a call that has no result yet. `except Exception` does not catch it."""


@functools.cache
def _compiled(code: str, calls: Sequence[str], barred: Sequence[str]) -> Any:
    """Refuse a block that names another family's call, even on a path that it may not take."""
    tree = ast.parse(code, _FILE)
    read, bound = set[str](), set[str]()
    for node in ast.walk(tree):
        if isinstance(node, ast.Name):
            (read if isinstance(node.ctx, ast.Load) else bound).add(node.id)
        elif isinstance(node, ast.FunctionDef):
            bound.add(node.name)
        elif isinstance(node, ast.arg):
            bound.add(node.arg)
    for name in barred:
        if name in read - bound:
            raise NameError(f"{name} is the other family's call. This one has {', '.join(calls)}")
    return compile(tree, _FILE, "exec")


@contextlib.contextmanager
def _undoing_settings() -> Iterator[None]:
    """Keep a block's `np.seterr(...)`, or a slip like `np.random.seed = 0`, from the next block."""
    try:
        with np.errstate(), warnings.catch_warnings():
            yield
    finally:
        for contents, original in _MODULE_CONTENTS:
            contents.update(original)


def _as_given(value: Any) -> Any:
    """Poses travel as tuples, and reach the block as arrays."""
    return np.array(value) if isinstance(value, tuple) else value


def _described(error: BaseException) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    lines = [frame.lineno for frame in frames if frame.filename == _FILE]
    message = traceback.format_exception_only(error)[-1].splitlines()[0][:_LONGEST_MESSAGE]
    line = lines[-1] if lines else getattr(error, "lineno", None)
    described = f"{message} (line {line})" if line else message
    return described.encode(errors="replace").decode()


def next_call(
    calls: Mapping[str, Sequence[str]],
    family: str,
    code: str,
    variables: Mapping[str, Sequence[float]],
    history: Sequence[tuple[bytes, object]],
) -> Reply:
    """Run a block up to its first call that is not in `history`. `calls` has each family's."""
    remaining, replies = list(history), list[Reply]()
    differs = Reply(failure="RuntimeError: the block made other calls when it was run again")
    barred = tuple(name for other, names in calls.items() if other != family for name in names)

    def call(name: str, /, *arguments: Any, **keywords: Any) -> Any:
        if not replies:
            packed = wire.pack([name, arguments, keywords])
            if remaining and remaining[0][0] == packed:
                return _as_given(remaining.pop(0)[1])
            replies.append(differs if remaining else Reply(packed))
        raise _Suspended

    namespace = {
        "__name__": "__main__",
        "np": np,
        "math": math,
        **{name: _as_given(value) for name, value in variables.items()},
        **{name: functools.partial(call, name) for name in calls[family]},
    }
    # So that a block which draws makes the same calls each time that it is run.
    random.seed(0)
    np.random.seed(0)  # noqa: NPY002
    try:
        with _undoing_settings():
            exec(_compiled(code, calls[family], barred), namespace)
    except BaseException as error:
        return replies[0] if replies else Reply(failure=_described(error))
    if replies:  # It caught the suspension.
        return replies[0]
    return differs if remaining else Reply()


def main(seconds: str) -> None:
    pipes = Pipes()
    for stream in (1, 2):  # A block is run many times, so what it prints would fill the disk.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    # The caller enforces the limit. This ends a hanging block if the caller itself was killed.
    alarm = getattr(signal, "alarm", lambda _: None)

    def handle(calls: Mapping[str, Sequence[str]], blocks: Sequence[Sequence[Any]]) -> list[Reply]:
        alarm(math.ceil(2 * float(seconds)) + 10)
        replies, enough = [], time.monotonic() + _BATCH_SHARE * float(seconds)
        for block in blocks:
            try:
                replies.append(next_call(calls, *block))
            except Exception:  # A block has broken this process. An error would end the run.
                os._exit(1)
            if time.monotonic() > enough:
                break
        alarm(0)
        return replies

    pipes.serve(handle, "The block worker")
