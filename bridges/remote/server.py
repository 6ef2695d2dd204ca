"""Hosts one model over HTTP. Threads read and write, and one thread alone calls the model."""

import contextlib
import logging
import queue
import re
import secrets
import socket
import socketserver
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from pathlib import Path
from typing import Any

from wamprobe_jax import __version__
from wamprobe_jax.bridges.remote import (
    DEFAULT_HOST,
    DEFAULT_MEGABYTES,
    DEFAULT_PORT,
    access,
    protocol,
)
from wamprobe_jax.bridges.remote.hosted import Hosted
from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.limits import check_range

log = logging.getLogger(__name__)
MAX_CONNECTIONS = 32
HEADER_SECONDS, IDLE_SECONDS = 10.0, 60.0
_BLOCK = 2**20


class _Handler(BaseHTTPRequestHandler):
    """Answers the one call that a connection carries."""

    server: "Server"
    timeout = IDLE_SECONDS
    disable_nagle_algorithm = True
    server_version, sys_version = "wamprobe-jax", ""

    def handle(self) -> None:
        # A timeout on each read would let a stranger hold a connection with a byte at a time.
        self._hang_up = threading.Timer(HEADER_SECONDS, self._disconnect)
        self._hang_up.daemon = True
        self._hang_up.start()
        try:
            with contextlib.suppress(OSError):
                super().handle()
        finally:
            self._hang_up.cancel()

    def _disconnect(self) -> None:
        with contextlib.suppress(OSError):
            self.connection.shutdown(socket.SHUT_RDWR)

    def log_message(self, format: str, *args: Any) -> None:
        """Nothing that a client wrote is logged."""

    def _reply(self, status: HTTPStatus, body: bytes | str) -> None:
        is_text = isinstance(body, str)
        data = memoryview(body.encode() if isinstance(body, str) else body)
        self.send_response(status)
        self.send_header("Content-Type", "text/plain" if is_text else protocol.CONTENT_TYPE)
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        # In blocks, since the timeout bounds a whole write.
        for start in range(0, len(data), _BLOCK):
            self.wfile.write(data[start : start + _BLOCK])

    def _refusal(self, method: str, length: int | None) -> tuple[HTTPStatus, str] | None:
        """Why a request is turned away before its body is read, if it is."""
        if refused := access.refusal(self.headers, self.server.token):
            return refused
        if method != "describe" and method not in protocol.METHODS:
            return HTTPStatus.NOT_FOUND, (
                f"It speaks protocol {protocol.VERSION} (wamprobe-jax {__version__}), and has no "
                "such call. Check the URL, and that both ends have the same release."
            )
        if length is None:
            return HTTPStatus.LENGTH_REQUIRED, "It needs a Content-Length."
        if length > (limit := self.server.description.max_bytes):
            return HTTPStatus.REQUEST_ENTITY_TOO_LARGE, f"It reads at most {limit:,} bytes."
        return None

    def _answer(self, method: str, body: bytes) -> tuple[HTTPStatus, bytes | str]:
        if method == "describe":
            return HTTPStatus.OK, self.server.packed_description
        if self.headers.get(protocol.INSTANCE_HEADER) != self.server.description.instance:
            return HTTPStatus.CONFLICT, "It has restarted since it described its model."
        try:
            argument = protocol.loads(body, "The request")
        except InputError as error:
            return HTTPStatus.BAD_REQUEST, str(error)
        if not isinstance(argument, kind := protocol.METHODS[method]):
            return HTTPStatus.BAD_REQUEST, f"{method} takes a {kind.__name__}."
        return HTTPStatus.OK, self.server.ask(method, argument)

    def do_POST(self) -> None:
        method = self.path.removeprefix(f"/v{protocol.VERSION}/")
        declared = self.headers.get("Content-Length", "")
        length = int(declared) if re.fullmatch("[0-9]{1,18}", declared) else None
        if refused := self._refusal(method, length):
            self._reply(*refused)
            # Closing with bytes unread resets the connection, and can lose the reply.
            self.rfile.read(min(length or 0, _BLOCK))
            return
        self._hang_up.cancel()
        body = self.rfile.read(length)
        if len(body) == length:
            self._reply(*self._answer(method, body))


class Server(socketserver.ThreadingTCPServer):
    """A model's HTTP server.

    It listens once it is made, and answers during `run`. Port 0 picks a free one.
    """

    daemon_threads = True
    # On Windows this would let a second server take a port that is in use.
    allow_reuse_address = sys.platform != "win32"
    request_queue_size = MAX_CONNECTIONS

    def __init__(
        self,
        hosted: Hosted,
        *,
        host: str = DEFAULT_HOST,
        port: int = DEFAULT_PORT,
        token: str | None = None,
        max_megabytes: int = DEFAULT_MEGABYTES,
    ) -> None:
        access.require_token(host, token)
        limit = protocol.byte_limit(max_megabytes)
        self._hosted, self.token = hosted, token
        self.description = protocol.Description(
            hosted.capabilities, hosted.methods, secrets.token_hex(16), limit
        )
        self.packed_description = protocol.dumps(self.description, "The model's capabilities")
        self._calls: queue.SimpleQueue[tuple[str, Any, Future[bytes]] | None] = queue.SimpleQueue()
        self._slots = threading.BoundedSemaphore(MAX_CONNECTIONS)
        host = "127.0.0.1" if host.lower() == "localhost" else host
        self.address_family = socket.AF_INET6 if ":" in host else socket.AF_INET
        try:
            super().__init__((host, port), _Handler)
        except OSError as error:
            raise InputError(
                f"Cannot listen on {host}, port {port}: {error.strerror}. "
                "Choose another --host or --port."
            ) from None
        self.url = f"http://{f'[{host}]' if ':' in host else host}:{self.server_address[1]}"

    def verify_request(self, request: Any, client_address: Any) -> bool:
        """Past the limit a connection is closed at once, and its client tries again."""
        return self._slots.acquire(blocking=False)

    def finish_request(self, request: Any, client_address: Any) -> None:
        try:
            super().finish_request(request, client_address)
        finally:
            self._slots.release()

    def ask(self, method: str, argument: Any) -> bytes:
        """Wait for the model's turn, and give its packed answer."""
        answer: Future[bytes] = Future()
        self._calls.put((method, argument, answer))
        return answer.result()

    def run(self) -> None:
        """Call the model on this thread until `stop`. GPU and OpenGL state belong to a thread."""
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()
        try:
            for method, argument, answer in iter(self._calls.get, None):
                answer.set_result(self._hosted.answer(method, argument))
        finally:
            self.shutdown()
            self.server_close()

    def stop(self) -> None:
        self._calls.put(None)


def serve(
    load: Callable[[], Hosted], *, host: str, port: int, token_path: Path | None, max_megabytes: int
) -> None:
    """Serve until interrupted. The settings are checked first, since `load` may take minutes."""
    token = access.read_token(token_path)
    access.require_token(host, token)
    check_range("port", port, 0, 65_535)
    protocol.byte_limit(max_megabytes)
    with contextlib.closing(load()) as hosted:
        server = Server(hosted, host=host, port=port, token=token, max_megabytes=max_megabytes)
        if not access.is_loopback(host):
            log.warning("HTTP does not encrypt the token or the data. An SSH tunnel does.")
        print(f"Serving {hosted.capabilities.name} at {server.url}", flush=True)
        server.run()
