import os
from pathlib import Path

import pytest
from hypothesis import settings

# Most of the tests' time is compilation, which workers and subprocesses share through this.
COMPILED = Path(__file__).parent.parent / ".pytest_cache" / "compiled"
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(COMPILED))
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
# Commands in subprocesses then compute the very bits that this process does.
os.environ.setdefault("XLA_FLAGS", "")

import jax  # noqa: E402

jax.config.update("jax_numpy_rank_promotion", "raise")

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def _own_prediction_cache(tmp_path_factory, monkeypatch):
    monkeypatch.setenv("WAMPROBE_CACHE", str(tmp_path_factory.mktemp("cache")))


@pytest.fixture
def cli(capsys, monkeypatch, tmp_path):
    """Runs the command in this process, from an empty folder: (exit code, stdout, stderr)."""
    from wamprobe_jax.cli.main import invoke

    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("COLUMNS", "200")

    def run(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            invoke([str(argument) for argument in arguments])
        return stop.value.code, *capsys.readouterr()

    return run
