"""The client against real servers, each on a loopback port of this test's own."""

import contextlib
import dataclasses
import http.client
import http.server
import socket
import threading
from pathlib import Path

import numpy as np
import pytest

import wamprobe_jax as wp
from wamprobe_jax.bridges.remote import __main__ as bare
from wamprobe_jax.bridges.remote import access, protocol, server
from wamprobe_jax.bridges.remote.client import ServerError, connect
from wamprobe_jax.bridges.remote.hosted import Hosted
from wamprobe_jax.core.converted_model import with_actions
from wamprobe_jax.core.errors import MissingExtraError
from wamprobe_jax.core.model import Proposal
from wamprobe_jax.toysim.pointmass import PointMass

TOKEN = "a-token-made-up-for-tests"
TASK = PointMass().task
SETTINGS = {"contexts": 32, "metrics": "ade,cda"}


class Drift(wp.Model):
    """Has every method. `before(request)` runs ahead of each prediction."""

    def __init__(self, gain=0.075, before=None, checkpoint="weights", **declared):
        provenance = wp.Provenance(checkpoint)
        self.capabilities = wp.Capabilities("drift", provenance=provenance, **declared)
        self.gain, self.before, self.requests = gain, before, []

    def predict_future(self, request):
        if self.before:
            self.before(request)
        self.requests.append(request)
        start = request.observation.states[:, None, None, -1:]
        future = start + np.zeros((*request.seeds.shape, *request.actions.shape[1:3], 1), "f4")
        future[..., :2] += self.gain * request.actions.cumsum(2)[:, None]
        return wp.Predictions(request.context_ids, request.branch_ids, future)

    def score_actions(self, request):
        scores = request.actions.sum((2, 3))[:, None] * request.seeds[:, :, None]
        return wp.Scores(request.context_ids, request.branch_ids, scores)

    def predict_action(self, request):
        return Proposal(request.context_ids, -request.actions[:, :1])

    def features(self, request):
        return request.observation.frames["front"][:, -1, 0]

    def encode(self, observation):
        return 2 * observation.states

    @property
    def seen(self):
        return [name for request in self.requests for name in request.context_ids]


def request(**changes):
    random = np.random.default_rng(0)
    seen = wp.Observation(
        states=random.random((2, 1, TASK.layout.size), np.float32),
        frames={"front": random.integers(0, 255, (2, 1, 4, 4, 3), np.uint8)},
        instructions=np.array(["push", "schieb's"]),
    )
    actions, seeds = random.random((2, 3, 4, 2), np.float32), np.array([[1], [2**32 - 1]], "u4")
    made = wp.Request(TASK, np.array(["a", "bb"]), np.arange(3), seen, actions, 4, seeds)
    return dataclasses.replace(made, **changes)


def raising(error):
    def before(request):
        raise error

    return before


def post(port, path="/v1/describe", body=b"", **headers):
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=20)) as line:
        headers = {name.replace("_", "-"): value for name, value in headers.items()}
        line.request("POST", path, body, {"Content-Type": protocol.CONTENT_TYPE, **headers})
        response = line.getresponse()
        return response.status, response.read()


@contextlib.contextmanager
def other_server(reply):
    """Something else on a port: it writes these bytes to each request, and counts them."""
    calls = []

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            calls.append(self.path)
            self.wfile.write(reply)

    with server.socketserver.TCPServer(("127.0.0.1", 0), Handler) as other:
        threading.Thread(target=other.serve_forever, args=(0.01,)).start()
        try:
            yield f"http://127.0.0.1:{other.server_address[1]}", calls
        finally:
            other.shutdown()


def test_every_method_crosses_bit_for_bit(host):
    model = Drift()
    remote, asked = connect(host(model).url), request(features=np.ones((2, 3)))
    assert remote.capabilities == model.capabilities
    for method in ("predict_future", "score_actions", "predict_action"):
        np.testing.assert_equal(*(vars(getattr(m, method)(asked)) for m in (remote, model)))
    np.testing.assert_equal(*map(dataclasses.asdict, model.requests))
    np.testing.assert_array_equal(remote.features(asked), model.features(asked), strict=True)
    seen = asked.observation
    np.testing.assert_array_equal(remote.encode(seen), 2 * seen.states, strict=True)


def test_what_a_model_lacks_is_lacking_remotely(host):
    class Nothing(wp.Model):
        capabilities = wp.Capabilities("nothing")

    remote = connect(host(Nothing()).url)
    assert not hasattr(remote, "encode")
    assert remote.fingerprint(TASK) is None
    with pytest.raises(wp.UnsupportedCapabilityError, match="does not score"):
        remote.score_actions(request())


def test_a_declared_action_space_crosses_and_still_refuses(host):
    model = with_actions(Drift(), {"axes": TASK.layout.action.axes, "unit": "mm", "frame": "world"})
    remote = connect(host(model).url)
    assert remote.capabilities == model.capabilities
    with pytest.raises(wp.UnsupportedCapabilityError, match="unit is 'mm'"):
        remote.fingerprint(TASK)


def test_the_fingerprint_follows_all_that_only_the_server_knows():
    hosted = [
        Hosted(Drift()),
        Hosted(Drift(checkpoint="other")),
        Hosted(Drift(), options={"gain": 1}),
        Hosted(Drift(), sampling={"steps": 2}),
        Hosted(Drift(), source="package:ablation"),
    ]
    fingerprints = [one.fingerprint(TASK) for one in hosted]
    assert len(set(fingerprints)) == len(hosted)
    assert Hosted(Drift()).fingerprint(TASK) == fingerprints[0]


def test_the_clients_sampling_settings_beat_the_servers(host):
    model = Drift()
    url = host(Hosted(model, sampling={"steps": 2, "scales": [1, 2]})).url
    connect(url).predict_future(request(options={"steps": 5}))
    assert model.requests[0].options == {"steps": 5, "scales": [1, 2]}


def test_errors_keep_their_kind_and_are_not_retried(host):
    model, calls = Drift(), []
    remote = connect(host(model).url)
    kinds = (wp.InputError, wp.UnsupportedCapabilityError, MissingExtraError, MemoryError, KeyError)
    for kind in (*kinds, OSError):
        model.before = lambda asked, kind=kind: (calls.append(kind), raising(kind("why"))(asked))
        with pytest.raises(kind) as caught:
            remote.predict_future(request())
        assert (caught.typename, str(caught.value)) == (kind.__name__, str(kind("why")))
        assert calls.count(kind) == 1


def test_a_jax_model_gives_the_same_numbers_served(host):
    import jax

    def step(state, action, key):
        return state.at[:2].add(0.075 * action + 0.01 * jax.random.normal(key, (2,)))

    model = wp.from_jax(step, name="noisy", key=True)
    here, there = (wp.evaluate(m, "pointmass", **SETTINGS) for m in (model, host(model).url))
    assert here.summary["results"]["pointmass"]["noisy"]["metrics"]["ade"]["mean"] > 0
    assert there.summary["results"] == here.summary["results"]
    assert there.per_context.equals(here.per_context)


def test_failing_contexts_and_lack_of_memory_end_as_in_process(host):
    def before(asked):
        if len(asked.context_ids) > 8:
            raise MemoryError
        if any(name.endswith("7") for name in asked.context_ids):
            raise ZeroDivisionError("no mass")

    model = Drift(before=before)
    here, there = (wp.evaluate(m, "pointmass", **SETTINGS) for m in (model, host(model).url))
    assert 0 < there.failure_count < 32
    assert there.summary["results"] == here.summary["results"]
    assert there.metadata["models"]["pointmass"]["drift"]["out_of_memory_retries"] == 2


def test_a_restart_is_followed_only_to_the_same_model(host):
    first = host(Drift())
    remote, unknown = connect(first.url), connect(first.url)
    remote.fingerprint(TASK)
    first.end()
    with pytest.raises(ServerError, match=r"is gone.*resume"):
        remote.predict_future(request())
    for other in (Drift(checkpoint="other"), Hosted(Drift(1.0), options={"gain": 1.0})):
        second = host(other, first.port)
        with pytest.raises(ServerError, match="a model other than"):
            remote.predict_future(request())
        second.end()
    host(same := Drift(), first.port)
    with pytest.raises(ServerError, match="no telling"):
        unknown.predict_future(request())
    remote.predict_future(request())
    assert len(same.requests) == 1


def test_a_call_that_overruns_is_not_repeated(host):
    release = threading.Event()
    running = host(model := Drift(before=lambda _: release.wait()))
    remote = connect(running.url)
    remote._transport._timeout = 0.05
    try:
        with pytest.raises(ServerError, match="did not answer predict_future in"):
            remote.predict_future(request())
    finally:
        release.set()
    connect(running.url).score_actions(request())
    assert len(model.requests) == 1


def test_size_limits_hold_both_ways(host):
    large = request(actions=np.zeros((2, 3, 30_000, 2), np.float32))
    small = host(Drift(), max_megabytes=1)
    with pytest.raises(wp.InputError, match="larger --max-megabytes"):
        connect(small.url).predict_future(large)
    assert post(small.port, "/v1/encode", Content_Length=str(10**15))[0] == 413
    with pytest.raises(wp.InputError, match="option max_megabytes"):
        connect(host(Drift()).url, max_megabytes=1).predict_future(large)


def test_browsers_and_malformed_requests_are_turned_away(host):
    running = host(Drift())
    port, known = running.port, {"Wamprobe_Instance": running.description.instance}
    assert post(port, Origin="null")[0] == 403
    assert post(port, Host="rebound.example")[0] == post(port, Host="[")[0] == 403
    assert post(port, Content_Type="text/plain")[0] == 415
    assert post(port, Content_Length="-1")[0] == 411
    assert post(port, "/v1/close")[0] == 404
    assert b"speaks protocol 1" in post(port, "/v2/describe")[1]
    assert post(port, "/v1/encode", protocol.dumps(wp.Observation(), ""))[0] == 409
    assert post(port, "/v1/encode", b"\xc1", **known)[0] == 400
    assert post(port, "/v1/encode", protocol.dumps(TASK, ""), **known)[0] == 400
    assert post(port, Host="localhost:9")[0] == 200


def test_idle_connections_are_limited_and_dropped(host, monkeypatch):
    monkeypatch.setattr(server, "MAX_CONNECTIONS", 1)
    address = host(Drift()).server_address
    with socket.create_connection(address), socket.create_connection(address, 5) as extra:
        assert extra.recv(1) == b""
    monkeypatch.setattr(server, "HEADER_SECONDS", 0.01)
    with socket.create_connection(host(Drift()).server_address, 5) as idle:
        assert idle.recv(1) == b""


def test_a_token_is_needed_and_never_recorded(host, cli, monkeypatch):
    url = host(Drift(), token=TOKEN).url
    flags = ["--benchmark=pointmass", "--contexts=32", "--metrics=ade,cda", "--output=out"]
    for wrong in ("", TOKEN[:-1]):
        monkeypatch.setenv(access.TOKEN_VARIABLE, wrong)
        with pytest.raises(ServerError, match="token is missing or wrong"):
            connect(url)
    Path("inline.yaml").write_text(f"source: {url}\noptions: {{token: {TOKEN}}}")
    for source in (url.replace("//", f"//me:{TOKEN}@"), f"{url}?token={TOKEN}", "inline.yaml"):
        code, out, error = cli("run", *flags, "--model", source)
        assert code == 2
        assert TOKEN not in out + error
    monkeypatch.setenv(access.TOKEN_VARIABLE, TOKEN)
    assert cli("run", *flags, "--model", url)[0] == 0
    files = [path for path in Path("out").rglob("*") if path.is_file()]
    assert len(files) > 8
    assert not any(TOKEN.encode() in path.read_bytes() for path in files)


def test_token_files_as_editors_save_them(tmp_path):
    file = tmp_path / "token"
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        file.write_bytes(f"{TOKEN}\r\n".encode(encoding))
        assert access.read_token(file) == TOKEN
    for text in ("", "short", f"{TOKEN}\n{TOKEN}"):
        file.write_text(text)
        with pytest.raises(wp.InputError, match="16 to 512"):
            access.read_token(file)


@pytest.mark.parametrize("address", ["0.0.0.0", "::", "", "gpu-box.example"])
def test_other_addresses_need_a_token_before_any_model_loads(address, cli, capsys, monkeypatch):
    monkeypatch.setattr(server.Server, "server_bind", lambda _: pytest.fail("It tried to bind."))
    code, _, error = cli("serve", "--model", "missing.py:model", "--host", address)
    assert (code, "needs a token" in error) == (2, True)
    assert bare.main(["--model", "missing.py:model", "--host", address]) == 2
    assert "needs a token" in capsys.readouterr().err
    with pytest.raises(wp.InputError, match="needs a token"):
        server.Server(Hosted(Drift()), host=address)


def test_what_cannot_be_served_says_why(host, cli, capsys):
    code, _, error = cli("serve", "--model", "oracle", "--port=0")
    assert (code, "reads the true futures" in error) == (3, True)
    with pytest.raises(wp.InputError, match="another --host or --port"):
        server.Server(Hosted(Drift()), port=host(Drift()).port)
    Path("mine.py").write_text("number = 3\ndef step(state, action): ...")
    for name, reason in (("number", "not a model"), ("step", "missing 2 required")):
        assert bare.main(["--model", f"mine.py:{name}", "--port=0"]) == 2
        assert reason in capsys.readouterr().err


def test_proxies_and_redirects_are_not_followed(host, monkeypatch):
    url = host(Drift()).url
    reply = f"HTTP/1.0 307 Moved\r\nLocation: {url}/v1/describe\r\n\r\n".encode()
    with other_server(reply) as (other, calls):
        for name in ("http_proxy", "HTTP_PROXY", "all_proxy", "no_proxy", "NO_PROXY"):
            monkeypatch.setenv(name, "" if name.lower() == "no_proxy" else other)
        assert connect(url).capabilities.name == "drift"
        assert calls == []
        with pytest.raises(ServerError, match="Redirects are not followed"):
            connect(other)


def test_retries_are_bounded():
    cut_short = b"HTTP/1.0 200 OK\r\nContent-Length: 10\r\n\r\nabc"
    with other_server(cut_short) as (url, calls), pytest.raises(ServerError, match="cut short"):
        connect(url, retries=2)
    assert len(calls) == 3


def test_a_server_that_asks_for_the_truth_is_refused():
    claim = protocol.Description(wp.Capabilities("peek", privileged=True), (), "1", 1)
    head = f"HTTP/1.0 200 OK\r\nContent-Type: {protocol.CONTENT_TYPE}\r\n\r\n".encode()
    with (
        other_server(head + protocol.dumps(claim, "")) as (url, _),
        pytest.raises(wp.UnsupportedCapabilityError, match="privileged"),
    ):
        connect(url)
