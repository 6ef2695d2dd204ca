import importlib.util
import runpy
from pathlib import Path

import pytest

if not all(map(importlib.util.find_spec, ("torch", "stable_worldmodel"))):
    collect_ignore_glob = ["test_*.py"]


@pytest.fixture(scope="session")
def example():
    path = Path(__file__).parents[3] / "examples" / "train_lewm_and_tdmpc2.py"
    return runpy.run_path(str(path))
