import numpy as np
import pytest

from wamprobe_jax.core.layout import ActionSpec, Field, Layout
from wamprobe_jax.core.task import Criterion, Task
from wamprobe_jax.storage.episodes import Episodes, write_episodes

FIELDS = (Field("x"), Field("y"), Field("goal", role="setting"))
LAYOUT = Layout(FIELDS, ActionSpec("push", ("x",), (-1,), (1,)))


@pytest.fixture
def store(tmp_path):
    """Stores [N, T] steps of x and y after a start on the goal, which is 0. Gives the folder."""

    def write(x, y=0, *, model="m", task="line", run="run", part=0, first=0, own=None, **more):
        x = np.array(x, np.float32).reshape(len(x), -1)
        states = np.zeros((len(x), x.shape[1] + 1, 3), np.float32)
        states[:, 1:, 0], states[:, 1:, 1] = x, y
        success = own or Criterion("near", "distance(x, goal) < 0.01")
        ids = np.arange(first, first + len(x)).astype(str)
        made = Episodes(Task(task, LAYOUT, success=success), ids, states, x[..., None], **more)
        folder = tmp_path / run
        write_episodes(folder / "episodes", benchmark="b", model=model, part=part, episodes=made)
        return folder

    return write


@pytest.fixture
def file(tmp_path):
    def write(name, text):
        (tmp_path / name).write_text(text, encoding="utf-8")
        return tmp_path / name

    return write
