import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

pytestmark = pytest.mark.integration
SCRIPT = Path(__file__).parents[2] / "benchmarks_perf" / "accelerator.py"


def run_script(folder, *arguments, python=sys.executable):
    """The exit code and each part's record, on a CPU."""
    output = folder / "figures.json"
    environment = {**os.environ, "JAX_PLATFORMS": "cpu", "PYTHONPATH": ""}
    command = [python, SCRIPT, "--output", output, *arguments]
    done = subprocess.run(command, env=environment, cwd=folder, check=False)
    return done.returncode, json.loads(output.read_text())["parts"]


def test_the_small_mode_passes(tmp_path):
    pytest.importorskip("torch")
    pytest.importorskip("mujoco")
    # In this mode `million` is `ten-million`, and `warp` is `mjx` on another back end.
    code, parts = run_script(tmp_path, "--small", "--skip", "million", "--skip", "warp")
    assert code == 0, parts
    assert len(parts) == 7
    assert parts["ten-million"]["seconds"] > 0
    assert parts["ten-million"]["meets_aim"] is None


def test_a_cpu_does_not_pass_for_an_accelerator(tmp_path):
    code, parts = run_script(tmp_path, "--only", "resampling")
    assert code == 1
    assert "JAX is on the CPU" in parts["resampling"]["error"]


@pytest.mark.skipif("WAMPROBE_H100_PYTHON" not in os.environ, reason="needs .ci/h100-env")
def test_it_runs_a_bare_checkout_and_fails_a_part_that_cannot_run(tmp_path):
    """That environment has neither this project nor PyTorch."""
    asked = ("--small", "--only", "dlpack", "--only", "million")
    code, parts = run_script(tmp_path, *asked, python=os.environ["WAMPROBE_H100_PYTHON"])
    assert code == 1
    assert parts["dlpack"] == {"passed": False, "error": "Install torch, or add --skip dlpack."}
    assert parts["million"]["passed"]
