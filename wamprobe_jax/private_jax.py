"""Every private name of JAX that the project uses, each with the reason that no public one serves.

Check this module first after an upgrade of JAX. Importing it does not import JAX.
"""

import contextlib
import sys
from collections.abc import Callable, Iterator
from typing import Any

_FOREVER_MILLISECONDS = 10**12


def has_started() -> bool:
    """Whether JAX has opened its devices. Any public question about them would open them."""
    bridge = sys.modules.get("jax._src.xla_bridge")
    return bridge is not None and bridge.backends_are_initialized()


def has_tpu() -> bool:
    """Whether JAX found libtpu, and chips on the PCI bus. A pod must meet before it opens them."""
    from jax._src import cloud_tpu_init

    return cloud_tpu_init.running_in_cloud_tpu_vm


@contextlib.contextmanager
def intercepting_calls(handle: Callable[[str, Any, Callable[[], Any]], Any]) -> Iterator[None]:
    """Send every call of a jitted function to `handle(name, jaxpr, run)`, to count launches.

    JAX has no public hook for this. The names are from the release that `.ci/h100-env` pins.
    """
    from unittest import mock

    from jax._src import pjit

    execute = pjit._pjit_call_impl_python

    def hook(*arrays: Any, **call: Any) -> tuple[Any, ...]:
        outputs = handle(call["name"], call["jaxpr"], lambda: execute(*arrays, **call)[0])
        # With no executable in the answer, JAX's C++ dispatch cannot go round this next time.
        return outputs, None, None, []

    with mock.patch.object(pjit, "_pjit_call_impl_python", hook):
        yield


class Coordinator:
    """The service that `jax.distributed.initialize` has connected to.

    JAX's public messages are collectives. Every host must ask for one, and within a time limit.
    """

    def __init__(self) -> None:
        from jax._src.distributed import global_state

        self._client: Any = global_state.client

    def wait_for_all(self, name: str) -> None:
        """A barrier with no time limit."""
        self._client.wait_at_barrier(name, _FOREVER_MILLISECONDS)

    def post(self, name: str, text: str) -> None:
        """Leave a note for hosts that are busy, unless one of that name is there already."""
        with contextlib.suppress(RuntimeError):
            self._client.key_value_set(name, text)

    def read(self, name: str) -> str | None:
        """The note of that name, if there is one yet."""
        try:
            return self._client.key_value_try_get(name)
        except RuntimeError:
            return None
