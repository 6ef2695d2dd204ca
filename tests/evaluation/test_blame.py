"""A model fails by its own faults only, and no fault of its own passes for a success."""

import signal
import sys
import threading
import time
from pathlib import Path

import numpy as np
import pytest

import wamprobe_jax as wp
from wamprobe_jax.evaluation.predict import model_calls, predictor
from wamprobe_jax.models.stored_futures import EditedTruth
from wamprobe_jax.testing import probe_model

BAD = "pointmass-test-5"
EXITING = """
import sys
import wamprobe_jax as wp

class InCall(wp.Model):
    capabilities = wp.Capabilities("mine")
    def predict_future(self, request):
        sys.exit(0)

class InFingerprint(InCall):
    def fingerprint(self, task):
        sys.exit(0)

def in_build():
    sys.exit()

def in_step(state, action):
    sys.exit(0)
"""
RUN = ("run", "--benchmark", "pointmass", "--contexts", 2, "--metrics", "ade")
MPC = ("mpc", "--env", "pointmass", "--episodes", 2, "--steps", 2)
DOCTOR = ("doctor", "--benchmark", "pointmass", "--probe")
STUDY = ("study", "noise", "--output", "out")
SERVE = ("serve", "--port", 0)


def failures(found):
    return {failure["context_id"]: failure["kind"] for failure in found["failures"]}


@pytest.fixture
def release():
    """An event for a model to hang on. It ends the threads that a test left behind."""
    event = threading.Event()
    yield event
    event.set()


@pytest.mark.parametrize(
    ("command", "model", "code"),
    [
        *((own, "script.py:model", 2) for own in (RUN, MPC, DOCTOR, STUDY, SERVE)),
        *((own, "mine.py:in_build", 2) for own in (RUN, MPC, DOCTOR, STUDY, SERVE)),
        *((own, "mine.py:InFingerprint", 2) for own in (RUN, MPC, DOCTOR)),
        (RUN, "mine.py:in_step", 2),
        (DOCTOR, "mine.py:InCall", 1),
        pytest.param(RUN, "mine.py:InCall", 4, marks=pytest.mark.integration),
        pytest.param(MPC, "mine.py:InCall", 2, marks=pytest.mark.integration),
    ],
)
def test_a_model_that_exits_with_0_fails_the_command(cli, command, model, code):
    Path("mine.py").write_text(EXITING)
    Path("script.py").write_text("raise SystemExit(0)")
    found, *printed = cli(*command, "--model", model)
    assert found == code
    assert "called sys.exit(" in "".join(printed)


@pytest.mark.parametrize("timeout", [None, 600])
def test_an_exit_fails_only_its_context(integrator, on_pointmass, timeout):
    model = integrator(lambda request, x: sys.exit(0) if BAD in request.context_ids else x)
    assert failures(on_pointmass(model, timeout=timeout)[1]) == {BAD: "exception"}


def test_an_exit_outside_a_call_is_an_error_in_python_too(integrator, on_pointmass):
    model = integrator()
    model.close = sys.exit
    for call in (on_pointmass, probe_model):
        with pytest.raises(wp.InputError, match=r"called sys\.exit\(None\)"):
            call(model)


def test_an_exit_from_a_signals_handler_still_ends_the_program(integrator, on_pointmass):
    before = signal.signal(signal.SIGTERM, lambda number, frame: sys.exit(7))
    try:
        with pytest.raises(SystemExit, match="7"):
            on_pointmass(integrator(lambda request, future: signal.raise_signal(signal.SIGTERM)))
    finally:
        signal.signal(signal.SIGTERM, before)


@pytest.mark.parametrize("kind", [str, bytes, bool, complex, object, "timedelta64[s]"])
def test_a_future_must_hold_real_numbers(integrator, on_pointmass, kind):
    with pytest.raises(wp.InputError, match="future of 'mine' must hold real numbers"):
        on_pointmass(integrator(lambda request, future: future.astype(int).astype(kind)))


def test_a_timeout_fails_only_the_context_that_causes_it(integrator, on_pointmass, release):
    def hang(request, future):
        release.wait(600 * (BAD in request.context_ids))
        return future

    _, found = on_pointmass(integrator(hang, batch_limit=4), timeout=0.5)
    assert failures(found) == {BAD: "timeout"}
    assert found["metrics"]["ade"]["n"] == 31


def test_a_model_that_never_answers_is_not_asked_for_each_context(
    integrator, on_pointmass, release, monkeypatch
):
    monkeypatch.setattr(predictor, "_MOST_TIMEOUTS", 2)
    model = integrator(lambda request, future: release.wait(600))
    _, found = on_pointmass(model, timeout=0.2)
    assert [len(request.context_ids) for request in model.requests] == [32, 16, 16]
    assert found["failure_count"] == 32


def test_our_own_time_does_not_count_against_the_timeout(integrator, on_pointmass, monkeypatch):
    observed = model_calls._observed
    monkeypatch.setattr(model_calls, "_observed", lambda *given: time.sleep(1) or observed(*given))
    assert failures(on_pointmass(integrator(), timeout=0.5)[1]) == {}


def broken(*arguments, **options):
    raise ZeroDivisionError("a bug of ours")


@pytest.mark.parametrize("name", ["_observed", "_positions"])
def test_our_own_error_is_never_the_models_failure(integrator, on_pointmass, monkeypatch, name):
    monkeypatch.setattr(model_calls, name, broken)
    for call in (on_pointmass, probe_model):
        with pytest.raises(ZeroDivisionError, match="a bug of ours"):
            call(integrator())


@pytest.mark.integration
def test_our_own_error_is_not_the_models_in_closed_loop(integrator, monkeypatch):
    monkeypatch.setattr(model_calls, "_positions", broken)
    with pytest.raises(ZeroDivisionError, match="a bug of ours"):
        wp.mpc(integrator(), "pointmass", episodes=2, steps=2)


def test_an_error_in_a_baseline_or_a_wrapper_is_ours(on_pointmass, monkeypatch):
    monkeypatch.setattr(EditedTruth, "predict_future", broken)
    with pytest.raises(ZeroDivisionError, match="a bug of ours"):
        on_pointmass("oracle")
    monkeypatch.setattr("wamprobe_jax.models.jax_step.program_digest", broken)
    with pytest.raises(ZeroDivisionError, match="a bug of ours"):
        on_pointmass(wp.from_jax(lambda state, action: state))


def test_a_served_model_that_exits_does_not_end_its_server(integrator):
    from wamprobe_jax.bridges.remote import hosted, protocol

    model = integrator()
    model.encode = lambda observation: sys.exit(0)
    answer = hosted.Hosted(model).answer("encode", wp.Observation(np.zeros((1, 1, 5))))
    assert "called sys.exit(0)" in protocol.loads(answer, "The answer").message
