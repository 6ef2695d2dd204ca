"""Servers as processes of their own."""

import ast
import contextlib
import json
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest

import wamprobe_jax as wp

ROOT = Path(__file__).parents[3]
BARE = ["-m", "wamprobe_jax.bridges.remote"]
FLAGS = ["--benchmark=pointmass", "--contexts=32", "--metrics=ade,cda", "--no-cache"]
# Names that came with Python 3.11 or NumPy 2.
NEWER = re.compile(
    r"(typing\.)?(Self|Never|LiteralString|assert_never)|tomllib|(enum\.)?StrEnum|(datetime\.)?UTC"
    r"|(Base)?ExceptionGroup|hashlib\.file_digest|contextlib\.chdir|.*\.add_note"
    r"|np\.(concat|bool|astype|unstack|vecdot|permute_dims|trapezoid|strings)"
)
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
def test_the_server_runs_with_only_an_old_numpy_and_msgpack(cli):
    """As docs/how-to/remote.md installs it. The variable names FastWAM's Python, which is 3.10."""
    base = os.environ.get("WAMPROBE_SERVER_PYTHON", sys.executable)
    subprocess.run([base, "-m", "venv", "--without-pip", "bare"], check=True)
    python = Path("bare/bin/python").absolute()
    pip = [sys.executable, "-m", "pip", "--python", python]
    install = [*pip, "install", "--quiet", "--no-compile", "--no-deps"]
    subprocess.run([*install, "--ignore-requires-python", ROOT], check=True)
    subprocess.run([*install, "numpy==1.26.4", "msgpack"], check=True)
    listed = json.loads(subprocess.check_output([*pip, "list", "--format=json"]))
    assert {package["name"] for package in listed} == {"msgpack", "numpy", "wamprobe-jax"}
    adapters = "import wamprobe_jax.bridges.fastwam, wamprobe_jax.bridges.starwam"
    subprocess.run([python, "-I", "-c", adapters], check=True)
    Path("mine.py").write_text(MODEL)
    with serving(python, "-I", *BARE, "--model=mine.py:Noisy") as (_, url):
        assert cli("run", *FLAGS, "--model", url, "--output=served")[0] == 0
        assert cli("doctor", "--probe", "--benchmark=pointmass", "--model", url)[0] == 0
    assert cli("run", *FLAGS, "--model=mine.py:Noisy", "--output=direct")[0] == 0
    assert results("served") == results("direct")


def test_what_the_server_imports_needs_no_newer_python_than_fastwams():
    """The adapters import `bridges.pytorch` late, and no test has PyTorch for Python 3.10."""
    script = (
        "import sys, wamprobe_jax.bridges.remote.__main__, wamprobe_jax.bridges.fastwam, "
        "wamprobe_jax.bridges.starwam\n"
        "print(*(m.__file__ for n, m in sys.modules.items() if 'wamprobe_jax' in n), sep='\\n')"
    )
    files = subprocess.check_output([sys.executable, "-c", script], cwd=ROOT, text=True)
    files = [*map(Path, files.splitlines()), *(ROOT / "bridges/pytorch").glob("*.py")]
    assert len(files) > 20
    for file in files:
        nodes = list(ast.walk(ast.parse(file.read_bytes(), file, feature_version=(3, 10))))
        used = {node.name for node in nodes if isinstance(node, ast.alias)}
        used |= {ast.unparse(node) for node in nodes if isinstance(node, ast.Attribute | ast.Name)}
        assert not {name for name in used if NEWER.fullmatch(name)}, file
