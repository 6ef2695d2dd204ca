"""Calls a model under a time limit."""

import concurrent.futures
import threading
from collections.abc import Callable
from typing import TypeVar

from wamprobe_jax.core.blame import MODEL_THREAD
from wamprobe_jax.placement import chosen_device, on_device

Answer = TypeVar("Answer")


class TimedOutError(Exception):
    """A call overran. It is no TimeoutError, which a model may raise by itself."""


def within(seconds: float | None, call: Callable[[], Answer]) -> Answer:
    """The call's answer. Python cannot stop one that overruns, so it is left behind in a thread."""
    if seconds is None:
        return call()
    outcome: concurrent.futures.Future[Answer] = concurrent.futures.Future()
    device = chosen_device()

    def work() -> None:
        try:
            outcome.set_result(on_device(device, call))
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=work, name=MODEL_THREAD, daemon=True).start()
    if not concurrent.futures.wait([outcome], seconds).done:
        raise TimedOutError(f"No answer in {seconds:g} s")
    return outcome.result()
