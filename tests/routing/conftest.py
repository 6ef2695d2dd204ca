import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest

from wamprobe_jax.routing import Runner


@pytest.fixture(scope="session")
def lock():
    """The objects of lock.py, with 16 scenes and their hints."""
    lock = SimpleNamespace(**runpy.run_path(str(Path(__file__).with_name("lock.py"))))
    lock.runner = Runner(lock.PROBLEM, [lock.ZERO, lock.ONE])
    lock.scenes = lock.runner.scenes("train", 16)
    lock.hints = lock.scenes.observation[:, 0].astype(int)
    assert set(lock.hints) == {0, 1}
    return lock
