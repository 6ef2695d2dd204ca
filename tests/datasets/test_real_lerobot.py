"""Both directions against the lerobot package, in the environment that .ci/lerobot-env builds."""

import os
import subprocess

import numpy as np
import pytest

from wamprobe_jax.checks.validation import validate_benchmark
from wamprobe_jax.datasets import open_dataset
from wamprobe_jax.runtime.config import Selection

PYTHON = os.environ.get("WAMPROBE_LEROBOT_PYTHON")
pytestmark = [
    pytest.mark.integration,
    pytest.mark.skipif(not PYTHON, reason="WAMPROBE_LEROBOT_PYTHON is not set"),
]

READ = """
import sys
import numpy as np
from lerobot.datasets.lerobot_dataset import LeRobotDataset

def dump(root, path):
    data = LeRobotDataset("local/data", root=root, video_backend="pyav")
    frames = [data[index] for index in range(len(data))]
    np.savez(path, **{key: np.stack([np.asarray(f[key]) for f in frames]) for key in frames[0]})
"""

RECORD = """
from lerobot.configs import RGBEncoderConfig

root, rng = sys.argv[1], np.random.default_rng(0)
camera = {"shape": (64, 96, 3), "names": ["height", "width", "channels"]}
state, action, codec = sys.argv[3:]
features = {
    state: {"dtype": "float32", "shape": (3,), "names": ["x", "y", "gripper"]},
    action: {"dtype": "float32", "shape": (2,), "names": ["dx", "dy"]},
    "observation.images.top": {"dtype": "video", **camera},
    "observation.images.wrist": {"dtype": "image", **camera},
}
encoder = RGBEncoderConfig(vcodec=codec)
data = LeRobotDataset.create("local/data", 30, root=root, features=features, rgb_encoder=encoder)
for episode, length in enumerate([14, 40, 9]):
    for frame in range(length):
        picture = np.full((64, 96, 3), 60 * episode, np.uint8)
        picture[20:40, 2 * frame : 2 * frame + 12] = (250, 40, 120)
        data.add_frame({
            state: rng.normal(size=3).astype(np.float32),
            action: rng.normal(size=2).astype(np.float32),
            "observation.images.top": picture,
            "observation.images.wrist": picture[::-1].copy(),
            "task": f"task {episode % 2}",
        })
    data.save_episode(parallel_encoding=False)
data.finalize()
dump(root, sys.argv[2])
"""


def run_lerobot(script, folder, *arguments):
    cache = {"HF_HOME": str(folder / "cache"), "HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1"}
    command = [PYTHON, "-c", READ + script, *map(str, arguments)]
    done = subprocess.run(command, env=os.environ | cache, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr[-3000:]


def as_bytes(frames):
    """lerobot's [..., 3, height, width] floats as ours."""
    return np.rint(np.moveaxis(frames, -3, -1) * 255).astype(np.uint8)


def test_lerobot_reads_every_frame_that_we_write(written, ragged, tmp_path):
    script = "for root in sys.argv[2:]: dump(root, sys.argv[1] + '/' + root.split('/')[-1])"
    run_lerobot(script, tmp_path, tmp_path, *written.values())
    for kind, folder in written.items():
        theirs, episode = dict(np.load(tmp_path / f"{folder.name}.npz")), 0
        for suite in ragged().suites:
            start = suite.history_frames("wrist", (7, 9))[:, -1]
            after = suite.future_frames("wrist", (7, 9), range(1, 6))
            for row, branch in np.argwhere(suite.valid[:, :, 0]):
                own = {key: v[theirs["episode_index"] == episode] for key, v in theirs.items()}
                valid, episode = suite.valid[row, branch], episode + 1
                states = [suite.initial[row], *suite.futures[row, branch, valid]]
                actions = suite.actions[row, branch, valid]
                np.testing.assert_array_equal(own["observation.state"][:, : len(states[0])], states)
                np.testing.assert_array_equal(own["action"][:-1, : actions.shape[1]], actions)
                assert set(own["task"]) == {suite.contexts.instructions[row]}
                if kind != "none":
                    frames = as_bytes(own["observation.images.wrist"])
                    np.testing.assert_array_equal(frames, [start[row], *after[row, branch, valid]])
        assert episode == theirs["episode_index"].max() + 1 == 60


@pytest.mark.parametrize(
    ("state", "action", "codec"),
    [("observation.state", "action", "libsvtav1"), ("state", "actions", "hevc")],
)
def test_we_read_what_lerobot_records(tmp_path, state, action, codec):
    paths = tmp_path / "recorded", tmp_path / "theirs.npz"
    run_lerobot(RECORD, tmp_path, *paths, state, action, codec)
    theirs = dict(np.load(tmp_path / "theirs.npz"))
    benchmark = open_dataset(tmp_path / "recorded", Selection(horizon=5))
    (suite,) = benchmark.chunks()
    starts = np.array([3, 8, *range(17, 48, 5), 57])
    steps = starts[:, None] + np.arange(1, 6)[None]
    assert [field.name for field in suite.task.layout.fields] == ["x", "y", "gripper"]
    assert suite.contexts.instructions.tolist() == theirs["task"][starts].tolist()
    np.testing.assert_array_equal(suite.initial, theirs[state][starts])
    np.testing.assert_array_equal(suite.futures[:, 0], theirs[state][steps])
    np.testing.assert_array_equal(suite.actions[:, 0], theirs[action][steps - 1])
    # Two builds of FFmpeg may round YUV differently. A frame off by one is wrong by 100 or more.
    for camera, rounding in (("top", 3), ("wrist", 0)):
        ours = suite.future_frames(camera, (64, 96), range(1, 6))[:, 0].astype(int)
        expected = as_bytes(theirs[f"observation.images.{camera}"][steps])
        np.testing.assert_allclose(ours, expected, rtol=0, atol=rounding)
    assert validate_benchmark(tmp_path / "recorded").faults == []
