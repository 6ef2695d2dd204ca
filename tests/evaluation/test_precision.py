"""The precision of a model's matrix products: set for its calls alone, recorded, and resumed."""

import socket
import threading
from functools import partial

import jax
import numpy as np
import pytest

import wamprobe_jax as wp
from wamprobe_jax.runtime.precision import matmul_precision, precision_in_force

SMALL = {"contexts": 32, "metrics": "ade"}


class Watching(wp.Model):
    """Stays still, and notes the precision at which JAX would multiply."""

    capabilities = wp.Capabilities("watching", provenance=wp.Provenance(checkpoint_hash="1"))

    def __init__(self):
        self.seen = set()

    def predict_future(self, request):
        self.seen.add(jax.config.jax_default_matmul_precision)
        start = request.observation.states[:, -1, None, None, None]
        future = start + np.zeros((*request.actions.shape[1:3], 1), np.float32)
        return wp.Predictions(request.context_ids, request.branch_ids, future)


def test_it_holds_in_the_models_thread_and_keys_the_cache(tmp_path, caplog):
    def run(precision):
        options = {"matmul_precision": precision, "cache": tmp_path, "timeout": 600, **SMALL}
        result = wp.evaluate(model := Watching(), "pointmass", **options)
        return model.seen, result.metadata["matmul_precision"]["jax"]

    assert run("medium") == ({"bfloat16"}, "bfloat16")
    assert run(None) == ({None}, "default")
    assert run("highest") == ({"highest"}, "highest")
    assert "Reused" not in caplog.text
    assert run("medium") == ({"bfloat16"}, "bfloat16")
    assert "Reused" in caplog.text


def test_a_compiled_episode_is_traced_at_the_precision():
    seen = []

    def step(state, action):
        seen.append(jax.config.jax_default_matmul_precision)
        return state.at[:2].add(action)

    sizes = {"episodes": 2, "steps": 2, "candidates": 4, "horizon": 2, "iterations": 1}
    wp.mpc(wp.from_jax(step), "pointmass", references="random", matmul_precision="high", **sizes)
    # The fingerprint traces it first.
    assert seen[-1] == "high"


def test_a_served_model_is_refused_before_it_is_called(cli):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        code, _, error = cli("run", "--model", url, "--matmul-precision=high")
    assert (code, "cannot reach a served model" in error) == (2, True)


def test_torch_keeps_it_until_the_last_thread_leaves():
    torch = pytest.importorskip("torch")
    before, inside, done = precision_in_force(None), threading.Event(), threading.Event()

    def call():
        with matmul_precision("medium"):
            inside.set()
            done.wait(60)

    with matmul_precision("medium"):
        (thread := threading.Thread(target=call)).start()
        assert inside.wait(60)
    assert torch.get_float32_matmul_precision() == "medium"
    done.set()
    thread.join()
    with matmul_precision("highest"):
        assert not torch.backends.cudnn.allow_tf32
    assert precision_in_force(None) == before
    assert before == {"jax": "default", "torch": "highest", "torch_cudnn": "high"}


def test_torchs_settings_for_single_operations_are_restored(request):
    torch = pytest.importorskip("torch", minversion="2.9")
    matmul = torch.backends.cuda.matmul
    request.addfinalizer(partial(setattr, matmul, "fp32_precision", matmul.fp32_precision))
    matmul.fp32_precision = "tf32"
    assert precision_in_force("highest")["torch"] == "highest"
    assert precision_in_force(None)["torch_cuda_matmul"] == "tf32"
