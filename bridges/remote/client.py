"""A served model as a Model. It connects directly: `http.client` knows no proxy or redirect."""

import functools
import http.client
import logging
import ssl
import time
import urllib.parse
from collections.abc import Callable
from http import HTTPStatus
from pathlib import Path
from typing import Any

from wamprobe_jax.bridges.remote import DEFAULT_MEGABYTES, DEFAULT_PORT, access, protocol
from wamprobe_jax.core.errors import InputError, WamprobeError
from wamprobe_jax.core.limits import check_range
from wamprobe_jax.core.model import Model, Predictions, Proposal, Request, Scores
from wamprobe_jax.core.task import Task

log = logging.getLogger(__name__)
CONNECT_SECONDS, FIRST_WAIT_SECONDS, LONGEST_WAIT_SECONDS = 10.0, 0.5, 30.0
_MAX_RETRIES, _MAX_TIMEOUT, _BLOCK = 100, 1_000_000, 2**20
_RESUME = "Run the same command again to resume."
# What a reverse proxy answers while its server is away.
_AWAY = (HTTPStatus.BAD_GATEWAY, HTTPStatus.SERVICE_UNAVAILABLE)


class ServerError(WamprobeError):
    """The server is gone, silent or changed. No context is at fault, so the run stops."""


def _address(url: str) -> urllib.parse.SplitResult:
    """Check and split a model's URL. Errors leave it out, as it may hold a secret."""
    if any(mark in url for mark in "@?#"):
        raise InputError(
            "A model's URL is recorded with the results, so it takes no user, password or query. "
            f"Put the token in {access.TOKEN_VARIABLE}."
        )
    try:
        parts = urllib.parse.urlsplit(url)
        is_plain = url.isascii() and url.isprintable() and " " not in url
        if is_plain and parts.scheme in ("http", "https") and parts.hostname and parts.port != 0:
            return parts
    except ValueError:
        pass
    raise InputError(f"A model's URL must look like http://127.0.0.1:{DEFAULT_PORT}.")


class _Transport:
    """Makes single HTTP calls. One that is worth repeating raises OSError or HTTPException."""

    def __init__(self, url: str, token: str | None, timeout: float, max_bytes: int) -> None:
        self._address, self.url = _address(url), url
        self._timeout, self._max_bytes = timeout, max_bytes
        self._headers = {"Content-Type": protocol.CONTENT_TYPE}
        if token is not None:
            self._headers["Authorization"] = f"Bearer {token}"

    def _read(self, response: http.client.HTTPResponse, deadline: float) -> bytes:
        """The response's body, within the deadline and the limit on its size."""
        blocks: list[bytes] = []
        size, expected = 0, response.length
        while max(size, expected or 0) <= self._max_bytes:
            if not (block := response.read1(_BLOCK)):
                if size < (expected or 0):
                    raise ConnectionError("its answer was cut short")
                return b"".join(blocks)
            if time.monotonic() > deadline:
                raise TimeoutError
            blocks.append(block)
            size += len(block)
        raise InputError(
            f"The answer from {self.url} is over the limit of {self._max_bytes:,} bytes. "
            "Lower --batch-size, or raise the model's option max_megabytes."
        )

    def _exchange(self, method: str, body: bytes, instance: str) -> tuple[int, str, bytes]:
        """Post one request, and give the answer's status, content type and body."""
        address = self._address
        kind = (
            http.client.HTTPSConnection if address.scheme == "https" else http.client.HTTPConnection
        )
        connection = kind(
            address.hostname or "", address.port or kind.default_port, timeout=CONNECT_SECONDS
        )
        path = f"{address.path.rstrip('/')}/v{protocol.VERSION}/{method}"
        try:
            connection.connect()
        except ssl.SSLError as error:
            raise InputError(f"There is no secure connection to {self.url}: {error}") from None
        try:
            deadline = time.monotonic() + self._timeout
            connection.sock.settimeout(self._timeout)
            headers = {**self._headers, protocol.INSTANCE_HEADER: instance}
            connection.request("POST", path, body, headers)
            with connection.getresponse() as response:
                content = self._read(response, deadline)
                return response.status, response.headers.get_content_type(), content
        except TimeoutError:
            # Asking again would only queue a second call behind the first.
            raise ServerError(
                f"The server at {self.url} did not answer {method} in {self._timeout:g} s. Raise "
                f"the model's option timeout, or lower its batch_limit. {_RESUME}"
            ) from None
        finally:
            connection.close()

    def post(self, method: str, body: bytes = b"", instance: str = "") -> Any:
        """Call a method once, and give its decoded answer."""
        status, content_type, content = self._exchange(method, body, instance)
        if status == HTTPStatus.OK and content_type == protocol.CONTENT_TYPE:
            return protocol.loads(content, f"The answer from {self.url}")
        if status == HTTPStatus.CONFLICT or status in _AWAY:
            raise ConnectionError("it restarted" if status not in _AWAY else f"HTTP {status}")
        reason = "It is not a wamprobe-jax server."
        if 300 <= status < 400:
            reason = "Redirects are not followed. Give the server's own URL."
        elif status >= 400 and content_type == "text/plain":
            text = content[:600].decode(errors="replace")
            # Another server's error page may repeat the request's headers.
            secret = self._headers.get("Authorization", "").removeprefix("Bearer ")
            text = text.replace(secret, "(the token)") if secret else text
            reason = "".join(letter for letter in text if letter.isprintable())
        raise ServerError(f"The server at {self.url} answered HTTP {status}. {reason}")

    def describe(self) -> protocol.Description:
        description = self.post("describe")
        if not isinstance(description, protocol.Description):
            raise ServerError(f"The server at {self.url} does not describe a model.")
        protocol.refuse_privileged(description.capabilities)
        return description


class RemoteModel(Model):
    """A served model. `close` leaves the server running, for the next client."""

    is_served = True

    def __init__(self, transport: _Transport, retries: int) -> None:
        self._transport, self._retries = transport, retries
        self._fingerprints: dict[str, tuple[bytes, str | None]] = {}
        try:
            self._server = self._retrying(lambda _: transport.describe())
        except ConnectionError as error:
            raise ServerError(
                f"No server answers at {transport.url} ({error}). "
                "Start one with `wamprobe-jax serve`."
            ) from None
        self.capabilities = self._server.capabilities
        # The evaluator looks for these, so they exist only where the model has them.
        optional = {"encode", "features", "step_outputs", "remember"}
        for method in optional.intersection(self._server.methods):
            setattr(self, method, functools.partial(self._call, method))

    def _retrying(self, attempt: Callable[[bool], Any]) -> Any:
        """Call `attempt(is_retry)` until it gets through.

        A call is a function of its request, so repeating one is safe.
        """
        for number in range(self._retries + 1):
            try:
                return attempt(number > 0)
            except (OSError, http.client.HTTPException) as error:
                reason = getattr(error, "strerror", None) or str(error)[:200]
            if number < self._retries:
                wait = min(FIRST_WAIT_SECONDS * 2**number, LONGEST_WAIT_SECONDS)
                log.info(
                    "No answer from %s (%r). Retrying in %g s.", self._transport.url, reason, wait
                )
                time.sleep(wait)
        raise ConnectionError(reason)

    def _rejoin(self) -> None:
        """Go on with a restarted server only if it shows that it holds the same model."""
        now, name, url = self._transport.describe(), self.capabilities.name, self._transport.url
        if now.instance == self._server.instance:
            return
        known = list(self._fingerprints.values())
        if not known or any(fingerprint is None for _, fingerprint in known):
            raise ServerError(
                f"The server at {url} restarted, and with no fingerprint of {name!r} there is no "
                "telling whether it holds the same model. Start again. To make a model "
                "resumable, declare a checkpoint_hash in its Provenance."
            )
        before, after = (protocol.dumps(s.capabilities, name) for s in (self._server, now))
        if before != after or any(
            self._transport.post("fingerprint", task, now.instance) != fingerprint
            for task, fingerprint in known
        ):
            raise ServerError(
                f"The server at {url} restarted with a model other than the {name!r} that it "
                f"held. None of its answers were used. Serve the first one again. {_RESUME}"
            )
        self._server = now

    def _call(self, method: str, argument: Any) -> Any:
        body, url = protocol.dumps(argument, f"The request to {method}"), self._transport.url

        def attempt(is_retry: bool) -> Any:
            if is_retry:
                self._rejoin()
            if len(body) > self._server.max_bytes:
                raise InputError(
                    f"A request of {len(body):,} bytes is over the limit of "
                    f"{self._server.max_bytes:,} at {url}. Lower --batch-size, or start the "
                    "server with a larger --max-megabytes."
                )
            return self._transport.post(method, body, self._server.instance)

        try:
            answer = self._retrying(attempt)
        except ConnectionError as error:
            raise ServerError(
                f"The server at {url} is gone ({error}). Start it again. {_RESUME}"
            ) from None
        if isinstance(answer, protocol.Raised):
            raise answer.exception()
        return answer

    def fingerprint(self, task: Task) -> str | None:
        fingerprint = self._call("fingerprint", task)
        self._fingerprints[task.hash] = protocol.dumps(task, "The task"), fingerprint
        return fingerprint

    def predict_future(self, request: Request) -> Predictions:
        return self._call("predict_future", request)

    def score_actions(self, request: Request) -> Scores:
        return self._call("score_actions", request)

    def predict_action(self, request: Request) -> Proposal:
        return self._call("predict_action", request)


def connect(
    url: str,
    *,
    token_path: str | Path | None = None,
    timeout: float = 600.0,
    retries: int = 4,
    max_megabytes: int = DEFAULT_MEGABYTES,
) -> Model:
    """The model that `wamprobe-jax serve` hosts at `url`.

    Args:
        token_path: A file with the server's token. The default is the variable WAMPROBE_TOKEN.
        timeout: Seconds that one call may take. A call that overruns is not repeated.
        retries: Further attempts after a lost connection. The waits double from half a second.
        max_megabytes: The largest answer that is read.
    """
    check_range("retries", retries, 0, _MAX_RETRIES)
    if not 0 < timeout <= _MAX_TIMEOUT:
        raise InputError(f"timeout must be above 0 and at most {_MAX_TIMEOUT:,}, not {timeout}.")
    limit = protocol.byte_limit(max_megabytes)
    return RemoteModel(_Transport(url, access.read_token(token_path), timeout, limit), retries)
