import contextlib
import threading

import pytest

from wamprobe_jax.bridges.remote import access, client
from wamprobe_jax.bridges.remote.hosted import Hosted
from wamprobe_jax.bridges.remote.server import Server


@pytest.fixture(autouse=True)
def _no_token_and_short_waits(monkeypatch):
    monkeypatch.delenv(access.TOKEN_VARIABLE, raising=False)
    monkeypatch.setattr(client, "FIRST_WAIT_SECONDS", 0.001)


@pytest.fixture
def host():
    """Serves a model from a thread, on a free loopback port. The server's `end()` waits for it."""
    with contextlib.ExitStack() as stack:

        def start(model, port=0, **settings):
            hosted = model if isinstance(model, Hosted) else Hosted(model)
            server = Server(hosted, port=port, **settings)
            thread = threading.Thread(target=server.run)
            thread.start()
            server.port = server.server_address[1]
            server.end = lambda: (server.stop(), thread.join())
            stack.callback(server.end)
            return server

        yield start
