"""Servers as processes of their own."""

import contextlib
import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import wamprobe_jax as wp

ROOT = Path(__file__).parents[3]
BARE = ["-m", "wamprobe_jax.bridges.remote"]
FLAGS = ["--benchmark=pointmass", "--contexts=32", "--metrics=ade,cda", "--no-cache"]
MODEL = """
import os, pathlib, signal
import numpy as np
import wamprobe_jax as wp

class Noisy(wp.Model):
    capabilities = wp.Capabilities(
        "noisy", stochastic=True, batch_limit=8, provenance=wp.Provenance("weights")
    )

    def __init__(self, gain=0.075):
        self.gain, self.calls = gain, 0

    def predict_future(self, request):
        self.calls += 1
        if self.calls == 3 and pathlib.Path("doomed").exists():
            os.kill(os.getpid(), signal.SIGKILL)
        with open("seen", "a") as seen:
            print(*request.context_ids, file=seen)
        noise = np.sin(request.seeds)[:, :, None, None, None] / 100
        start = request.observation.states[:, None, None, -1:]
        future = start + noise + 0 * request.actions[:, None, :, :, :1]
        future[..., :2] += self.gain * request.actions.cumsum(2)[:, None]
        return wp.Predictions(request.context_ids, request.branch_ids, future)
"""


@contextlib.contextmanager
def serving(*command):
    with subprocess.Popen([*map(str, command), "--port=0"], stdout=subprocess.PIPE) as process:
        try:
            yield process, process.stdout.readline().decode().split()[-1]
        finally:
            process.kill()


def results(folder):
    return json.loads(Path(folder, "summary.json").read_text())["results"]


@pytest.mark.integration
def test_a_killed_server_leaves_a_run_that_resumes(cli):
    Path("mine.py").write_text(MODEL)
    command = [sys.executable, *BARE, "--model=mine.py:Noisy"]
    Path("doomed").touch()
    with serving(*command) as (process, url):
        code, _, error = cli("run", *FLAGS, "--model", url, "--output=out")
        assert process.wait() == -signal.SIGKILL
    assert (code, "to resume" in error) == (2, True)
    assert len(Path("seen").read_text().split()) == 16
    Path("doomed").unlink()

    with serving(*command, '--options={"gain": 1}') as (_, url):
        code, _, error = cli("run", *FLAGS, "--model", url, "--output=out")
    assert (code, "other settings, models or data" in error) == (2, True)

    with serving(*command) as (_, url):
        Path("patient.yaml").write_text(f"source: {url}\noptions: {{timeout: 900}}")
        assert cli("run", *FLAGS, "--model=patient.yaml", "--output=out")[0] == 0
    seen = Path("seen").read_text().split()
    assert (len(seen), len(set(seen))) == (32 + 8, 32)  # Half of the stored ones are checked.
    assert cli("run", *FLAGS, "--model=mine.py:Noisy", "--output=whole")[0] == 0
    assert results("out") == results("whole")


@pytest.mark.integration
@pytest.mark.parametrize(
    ("model", "contexts"), [("jax_model.py:model", 64), ("video_model.py:Pan", 8)]
)
def test_the_command_gives_the_numbers_of_a_run_in_process(model, contexts):
    source = f"{ROOT}/examples/{model}"
    with serving(sys.executable, "-m", "wamprobe_jax", "serve", "--model", source) as (_, url):
        here, there = (wp.evaluate(m, "pointmass", contexts=contexts) for m in (source, url))
    assert there.failure_count == 0
    assert there.summary["results"] == here.summary["results"]


@pytest.mark.integration
def test_the_server_runs_with_only_numpy_and_msgpack(cli):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", "bare"], check=True)
    python = Path("bare/bin/python").absolute()
    pip = [sys.executable, "-m", "pip", "--python", python]
    install = ["install", "--quiet", "--no-compile", "--no-deps", ROOT, "numpy", "msgpack"]
    subprocess.run([*pip, *install], check=True)
    listed = json.loads(subprocess.check_output([*pip, "list", "--format=json"]))
    assert {package["name"] for package in listed} == {"msgpack", "numpy", "wamprobe-jax"}
    Path("mine.py").write_text(MODEL)
    with serving(python, "-I", *BARE, "--model=mine.py:Noisy") as (_, url):
        assert cli("run", *FLAGS, "--model", url, "--output=served")[0] == 0
        assert cli("doctor", "--probe", "--benchmark=pointmass", "--model", url)[0] == 0
    assert cli("run", *FLAGS, "--model=mine.py:Noisy", "--output=direct")[0] == 0
    assert results("served") == results("direct")
