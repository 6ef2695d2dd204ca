"""A model as a server holds it: what it is, and its answer to each call."""

import dataclasses
import logging
import traceback
from collections.abc import Mapping
from typing import Any

from wamprobe_jax import __version__
from wamprobe_jax.bridges.remote import protocol
from wamprobe_jax.core.blame import no_exit
from wamprobe_jax.core.errors import InputError, WamprobeError
from wamprobe_jax.core.fingerprints import declared_fingerprint, origin
from wamprobe_jax.core.hashing import digest
from wamprobe_jax.core.model import Capabilities, Request, refuse
from wamprobe_jax.core.task import Task

log = logging.getLogger(__name__)
_SHOWN_TRACEBACKS = 20


class Hosted:
    """A model with its fingerprint, which answers the server's calls.

    `source` and `options` say how the model was built. `sampling` fills in each request's.
    """

    def __init__(
        self,
        model: Any,
        *,
        capabilities: Capabilities | None = None,
        source: str = "",
        options: Mapping[str, Any] | None = None,
        sampling: Mapping[str, Any] | None = None,
    ) -> None:
        self._model, self._sampling = model, dict(sampling or {})
        self.capabilities: Capabilities = capabilities or model.capabilities
        protocol.refuse_privileged(self.capabilities)
        self.methods = tuple(name for name in protocol.METHODS if hasattr(model, name))
        # Hashed now, because the files may be edited while the server runs what it loaded.
        self._declared, built = declared_fingerprint(model, source), origin(model, source)
        try:
            self._recipe = digest([__version__, built, dict(options or {}), self._sampling])
        except TypeError as error:
            raise InputError(
                f"The options and sampling settings of {self.capabilities.name!r} must be numbers, "
                f"text, lists or mappings. {error}."
            ) from None
        self._fingerprints: dict[str, str | None] = {}
        self._tracebacks = 0

    def fingerprint(self, task: Task) -> str | None:
        """A hash of the model's own fingerprint, with the code and settings that no client sees."""
        if task.hash not in self._fingerprints:
            inner = (
                self._model.fingerprint(task) if "fingerprint" in self.methods else self._declared
            )
            self._fingerprints[task.hash] = inner and digest([inner, self._recipe])
        return self._fingerprints[task.hash]

    def _call(self, method: str, argument: Any) -> Any:
        if method == "fingerprint":
            return self.fingerprint(argument)
        if method not in self.methods:
            refuse(self._model, f"have the method `{method}`")
        if isinstance(argument, Request):
            argument = dataclasses.replace(argument, options={**self._sampling, **argument.options})
        return getattr(self._model, method)(argument)

    def answer(self, method: str, argument: Any) -> bytes:
        """The result or the exception, packed before the model can reuse its buffers."""
        what = f"The answer of {self.capabilities.name!r} to {method}"
        try:
            with no_exit():
                return protocol.dumps(self._call(method, argument), what)
        except Exception as error:
            # Tracebacks stay on this machine. Splitting a failed batch repeats them many times.
            if not isinstance(error, WamprobeError) and self._tracebacks < _SHOWN_TRACEBACKS:
                self._tracebacks += 1
                log.warning("The model raised in %s.\n%s", method, traceback.format_exc())
            return protocol.dumps(protocol.Raised.of(error), what)

    def close(self) -> None:
        getattr(self._model, "close", lambda: None)()
