"""A worker's side of the pool: requests on standard input, and replies on standard output."""

import contextlib
import os
import traceback
from collections.abc import Callable
from typing import Any

from wamprobe_jax.bridges.remote import wire
from wamprobe_jax.core import errors


class Pipes:
    """Takes over both streams, since a simulator that prints would corrupt the replies."""

    def __init__(self) -> None:
        self._requests, self._replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)

    def ask(self, question: Any) -> Any:
        """What the pool's `answer` function says, in the middle of a request."""
        wire.send(self._replies, {"question": question})
        return wire.receive(self._requests)

    def serve(self, handle: Callable[..., Any], name: str) -> None:
        """Reply with `handle(**request)` until the pool closes the pipe."""
        with contextlib.suppress(EOFError, BrokenPipeError):
            while True:
                request = wire.receive(self._requests)
                try:
                    reply = {"result": handle(**request)}
                except errors.WamprobeError as error:
                    reply = {"error": str(error), "kind": type(error).__name__}
                except Exception:
                    reply = {"error": f"{name} failed:\n{traceback.format_exc(-3)}", "kind": ""}
                wire.send(self._replies, reply)
