import os
import sys
from pathlib import Path

import pytest

from wamprobe_jax.bridges.libero.environment import ASSETS_VARIABLE, PYTHON_VARIABLE
from wamprobe_jax.bridges.libero.processes import Workers


@pytest.fixture(scope="module")
def libero_workers():
    """One process of the real LIBERO."""
    if not os.environ.get(PYTHON_VARIABLE):
        pytest.skip(f"{PYTHON_VARIABLE} is not set")
    workers = Workers()
    yield workers
    workers.close()


@pytest.fixture
def no_libero(monkeypatch, tmp_path):
    """A machine on which LIBERO was never set up."""
    for name in (PYTHON_VARIABLE, ASSETS_VARIABLE):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))


@pytest.fixture
def executable(tmp_path):
    """Makes a program from Python source, to stand in for the worker's Python."""

    def make(source):
        path = tmp_path / "python"
        checkout = f"import sys; sys.path.insert(0, {str(Path(__file__).parents[3])!r})"
        path.write_text(f"#!{sys.executable}\n{checkout}\n{source}")
        path.chmod(0o755)
        return path

    return make


@pytest.fixture
def fake_python(no_libero, executable):
    """The real worker loop and experts, around a scene that needs no LIBERO."""
    return executable(Path(__file__).with_name("fake_scene.py").read_text())
