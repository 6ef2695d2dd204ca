import dataclasses
import shutil

import numpy as np
import pytest

from wamprobe_jax.core.layout import ActionSpec, Field, Layout
from wamprobe_jax.core.suite import FAMILIES, BenchmarkInfo, Contexts, Suite
from wamprobe_jax.core.task import Criterion, Task
from wamprobe_jax.datasets import write_dataset

BRANCHES, HORIZON, HISTORY = 4, 5, 3
CAMERAS = {"front": (10, 14), "wrist": (7, 9)}
TASKS = (
    Task(
        "slide",
        Layout((Field("x", 1, "effector"),), ActionSpec("line", ("x",), (-1.0,), (1.0,))),
        reward="x",
        success=Criterion("right", "x > 0"),
    ),
    Task(
        "carry <b>",
        Layout(
            (Field("x", 2, "effector"), Field("goal", 2, "setting")),
            ActionSpec("plane", ("x", "y"), (-1.0, -np.inf), (1.0, np.inf)),
        ),
        reward="x[0]",
        success=Criterion("right", "x[0] > 0"),
    ),
)


@dataclasses.dataclass
class Pictures:
    """Noise, so that no two frames are alike and any loss shows."""

    seed: int
    count: int

    def _all(self, camera):
        shape = (self.count, HISTORY + BRANCHES * HORIZON, *CAMERAS[camera], 3)
        return np.random.default_rng(self.seed).integers(0, 256, shape, np.uint8)

    def history(self, rows, camera, size):
        return self._all(camera)[rows, :HISTORY]

    def future(self, rows, camera, size, steps):
        frames = self._all(camera)[rows, HISTORY:].reshape(len(rows), BRANCHES, HORIZON, *size, 3)
        return frames[:, :, np.asarray(steps) - 1]


def ragged_suite(task, split, seed, count=3):
    """x moves by the action. Row 0 has a short branch, row 1 a missing and an unstable one."""
    rng = np.random.default_rng(seed)
    width, moved = task.layout.size, task.layout.action.size
    history = rng.normal(size=(count, HISTORY, width)).astype(np.float32)
    visible = rng.random(history.shape) < 0.8
    actions = rng.uniform(-1, 1, (count, BRANCHES, HORIZON, moved)).astype(np.float32)
    futures = np.tile(history[:, -1][:, None, None], (1, BRANCHES, HORIZON, 1))
    futures[..., :moved] += actions.cumsum(2)
    steps = np.full((count, BRANCHES), HORIZON)
    steps[0, 2], steps[1, 2:] = 2, 0
    valid = np.arange(HORIZON) < steps[..., None]
    unstable = np.zeros((count, BRANCHES), bool)
    unstable[1, 2] = True
    last = np.take_along_axis(futures[..., 0], steps[..., None] - 1, 2)[..., 0]
    names = ("no_op", "expert", "reverse", "perturbed")
    return Suite(
        task,
        Contexts(
            ids=np.array([f"{task.name}-{split}-{row}" for row in range(count)]),
            episodes=np.array([f"{task.name}-{split}-e{row // 2}" for row in range(count)]),
            splits=np.full(count, split),
            phases=np.array(["free", "touch"] * count)[:count],
            instructions=np.array([f"=1+{row}, süß" for row in range(count)]),
        ),
        valid,
        actions=actions,
        futures=futures,
        initial=history[:, -1],
        history=history * visible,
        visible=visible,
        past_actions=rng.uniform(-1, 1, (count, HISTORY - 1, moved)).astype(np.float32),
        families=np.tile(np.array([FAMILIES.index(name) for name in names], np.int8), (count, 1)),
        returns=np.where(valid, futures[..., 0], 0).sum(-1),
        successes=(last > 0) & (steps > 0),
        unstable=unstable,
        snapshots=rng.integers(0, 256, (count, 8 * width), np.uint8),
        frame_rows=np.arange(count),
        frames=Pictures(seed, count),
    )


class Listed:
    """A benchmark of ready suites, which notes the chunks that it was asked for."""

    def __init__(self, suites, **changes):
        self.suites, self.asked = suites, []
        holds = ("actions", "futures", "initial", "history", "families", "returns", "successes")
        fields = {
            "name": "ragged",
            "identity": "ragged-1",
            "tasks": tuple(dict.fromkeys(suite.task for suite in suites)),
            "contexts": sum(map(len, suites)),
            "branches": suites[0].valid.shape[1],
            "horizon": suites[0].valid.shape[2],
            "history": HISTORY,
            "holds": (*holds, "snapshots"),
            "families": ("no_op", "expert", "reverse", "perturbed"),
            "cameras": CAMERAS,
        }
        self.info = BenchmarkInfo(**fields | changes)

    def chunks(self, *, snapshots=False, skip=0):
        for number, suite in list(enumerate(self.suites))[skip:]:
            self.asked.append(number)
            yield suite if snapshots else dataclasses.replace(suite, snapshots=None)


@pytest.fixture(scope="session")
def ragged():
    """Makes a benchmark of two tasks and three splits. `edit` changes each of its suites."""

    def make(edit=lambda suite: suite, **changes):
        groups = [(task, split) for task in TASKS for split in ("train", "test", "ood_object")]
        suites = [edit(ragged_suite(*group, seed)) for seed, group in enumerate(groups)]
        return Listed(suites, **changes)

    return make


@pytest.fixture(scope="session")
def written(ragged, tmp_path_factory):
    """The ragged benchmark's folder for each way of storing frames."""
    folders = {frames: tmp_path_factory.mktemp(frames) for frames in ("none", "images", "video")}
    for frames, folder in folders.items():
        write_dataset(ragged(), folder, frames=frames)
    return folders


@pytest.fixture
def copy(written, tmp_path):
    """A dataset with videos, free to damage."""
    return shutil.copytree(written["video"], tmp_path / "copy")


@pytest.fixture(scope="session")
def assert_same():
    def check(found, expected):
        for one, other in zip(found, expected, strict=True):
            assert one.task == other.task
            for name, text in vars(other.contexts).items():
                assert getattr(one.contexts, name).tolist() == text.tolist()
            arrays, wanted = one.arrays(), other.arrays()
            assert arrays.keys() - {"frame_rows"} == wanted.keys() - {"frame_rows"}
            for name in wanted.keys() - {"frame_rows"}:
                np.testing.assert_array_equal(arrays[name], wanted[name], name, strict=True)

    return check
