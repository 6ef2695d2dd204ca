import json

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import wamprobe_jax as wp
from wamprobe_jax.bridges.environments.logs import read_episodes
from wamprobe_jax.bridges.lerobot.pictures import encode_png
from wamprobe_jax.checks.validation import validate_benchmark
from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.suite import OTHER
from wamprobe_jax.datasets import open_dataset, write_dataset
from wamprobe_jax.runtime.config import Selection

LENGTHS = np.array([40, 16, 3, 1, 30])
TASKS = np.array([0, 0, 0, 0, 1])
DATA, VIDEO = "data/chunk-000/file-000.parquet", "videos/observation.image/chunk-000/file-000.mp4"


def table(path, columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path, row_group_size=25)


def record(folder, *, state=True, names=None, **info):
    """Frame number i of the dataset has the state (i, episode), the action i / 100 and grey 2i."""
    index, ends = np.arange(LENGTHS.sum()), np.cumsum(LENGTHS)
    episodes, zeros = np.repeat(np.arange(5), LENGTHS), np.zeros(5, int)
    frames = np.tile(2 * index.astype(np.uint8)[:, None, None, None], (1, 16, 32, 3))
    data = {
        "episode_index": episodes,
        "frame_index": index - (ends - LENGTHS)[episodes],
        "task_index": TASKS[episodes],
        "action": index / 100,
        "observation.images.top": [{"bytes": encode_png(frame), "path": None} for frame in frames],
    }
    features = {name: {"dtype": "int64", "shape": [1], "names": None} for name in data}
    features["observation.images.top"] = {"dtype": "image", "shape": [3, 16, 32]}
    features["observation.image"] = {"dtype": "video", "shape": [16, 32, 3]}
    if state:
        data["observation.state"] = np.stack([index, episodes], 1).astype(float).tolist()
        features["observation.state"] = {"dtype": "float32", "shape": [2], "names": names}
    table(folder / DATA, data)
    table(folder / "meta/tasks.parquet", {"task_index": [0, 1], "__index_level_0__": ["a", "b"]})
    files = ("data", "videos/observation.image")
    table(
        folder / "meta/episodes/chunk-000/file-000.parquet",
        {
            "episode_index": np.arange(5),
            "length": LENGTHS,
            "tasks": [["ab"[task]] for task in TASKS],
            "videos/observation.image/from_timestamp": (ends - LENGTHS) / 30,
            **{f"{kind}/{part}_index": zeros for kind in files for part in ("chunk", "file")},
        },
    )
    (folder / VIDEO).parent.mkdir(parents=True)
    with av.open(str(folder / VIDEO), "w", options={"movflags": "faststart"}) as container:
        stream = container.add_stream("libx264", 30, {"crf": "5", "g": "12", "bf": "3"})
        stream.height, stream.width = 16, 32
        for frame in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(frame, format="rgb24")))
        container.mux(stream.encode())
    info = {"codebase_version": "v3.0", "fps": 30, "splits": {"train": "0:5"}, **info}
    (folder / "meta/info.json").write_text(json.dumps({**info, "features": features}), "utf-8-sig")
    return folder


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    names = {"motors": ["shoulder.pos", "gripper.pos"]}
    return record(tmp_path_factory.mktemp("recorded") / "arm", names=names)


def test_windows_follow_one_another_along_each_episode(folder):
    benchmark = open_dataset(folder)
    (suite,) = benchmark.chunks()
    assert (benchmark.info.name, benchmark.info.branches, benchmark.info.horizon) == ("arm", 1, 12)
    assert suite.contexts.ids.tolist() == [
        f"episode-{episode}-frame-{frame}"
        for episode, frame in [(0, 3), (0, 15), (0, 27), (1, 3), (2, 0), (4, 3), (4, 15)]
    ]
    assert suite.contexts.episodes.tolist() == [f"episode-{i}" for i in (0, 0, 0, 1, 2, 4, 4)]
    assert "".join(suite.contexts.instructions) == "aaaaabb"
    assert (suite.families == OTHER).all()
    assert suite.valid.sum((1, 2)).tolist() == [12, 12, 12, 12, 2, 12, 12]
    assert not benchmark.info.has_training_split


def test_an_action_leads_from_its_frame_to_the_next(folder):
    (suite,) = open_dataset(folder).chunks()
    assert suite.initial[3].tolist() == [43, 1]
    assert suite.history[3, :, 0].tolist() == [40, 41, 42, 43]
    assert suite.futures[3, 0, :, 0].tolist() == list(range(44, 56))
    np.testing.assert_array_equal(suite.actions[3, 0, :, 0], np.float32(np.arange(43, 55) / 100))
    np.testing.assert_array_equal(suite.past_actions[3, :, 0], np.float32([0.4, 0.41, 0.42]))
    assert suite.history[4, :, 0].tolist() == [0, 0, 0, 56]
    assert suite.visible[4, :, 0].tolist() == [False, False, False, True]


@pytest.mark.parametrize(("camera", "rounding"), [("top", 0), ("image", 1)])
def test_frames_are_those_of_the_states(folder, camera, rounding):
    """Neighbouring frames are 2 grey levels apart, and YUV rounds a level by at most 1."""
    benchmark = open_dataset(folder)
    suite = next(benchmark.chunks()).take(np.array([6, 0, 3]))
    assert benchmark.info.cameras[camera] == (16, 32)
    future = suite.future_frames(camera, (4, 6), [12, 1]).mean((3, 4, 5))
    np.testing.assert_allclose(future, 2 * suite.futures[:, :, [11, 0], 0], atol=rounding)
    history = suite.history_frames(camera, (16, 32)).mean((2, 3, 4))
    np.testing.assert_allclose(history, 2 * suite.history[..., 0], atol=rounding)


def test_the_layout_comes_from_the_feature_names(folder):
    (task,) = open_dataset(folder).info.tasks
    fields = [(field.name, field.role) for field in task.layout.fields]
    assert fields == [("shoulder_pos", "joint"), ("gripper_pos", "gripper")]
    assert (task.layout.action.low, task.layout.action.high) == ((0,), (0.89,))
    assert (task.reward, task.control_rate) == (None, 30)


@pytest.mark.parametrize(
    ("names", "fields"),
    [(None, ["state"]), (["state"], ["state"]), (["0", "0"], ["column_0", "column_0_1"])],
)
def test_missing_or_awkward_names_still_give_a_layout(tmp_path, names, fields):
    (task,) = open_dataset(record(tmp_path, names=names)).info.tasks
    assert [field.name for field in task.layout.fields] == fields


def test_cameras_alone_will_do_and_can_be_written_again(tmp_path, assert_same):
    benchmark = open_dataset(record(tmp_path / "in", state=False))
    assert benchmark.info.holds == ("actions", "families")
    write_dataset(benchmark, tmp_path / "out", frames="images")
    again = open_dataset(tmp_path / "out", Selection(split="train"))
    assert_same(again.chunks(), benchmark.chunks())
    frames = [next(b.chunks()).future_frames("top", (16, 32), [2]) for b in (again, benchmark)]
    np.testing.assert_array_equal(*frames)


def test_a_cap_spreads_over_instructions_and_then_episodes(folder):
    def contexts(count):
        return next(open_dataset(folder, Selection(max_contexts=count)).chunks()).contexts

    assert sorted(contexts(2).instructions) == ["a", "b"]
    assert contexts(5).episodes.tolist() == [f"episode-{i}" for i in (0, 1, 2, 4, 4)]


def test_a_declared_training_split_is_held_out(tmp_path):
    benchmark = open_dataset(record(tmp_path, splits={"train": "0:4", "val": "4:5"}))
    assert (benchmark.info.splits, benchmark.info.contexts) == (("val",), 2)
    assert benchmark.info.has_training_split
    assert set(next(benchmark.training(99).chunks()).contexts.instructions) == {"a"}


@pytest.mark.parametrize(
    ("info", "message"),
    [
        ({"codebase_version": "v2.1"}, r"LeRobot v2\.1 dataset, and wamprobe-jax reads v3\.0"),
        ({"splits": {"train": "0:3", "test": "2:5"}}, "in two splits, train and test"),
        ({"total_episodes": 6}, "incomplete"),
        ({"fps": 0}, "fps"),
        ({"data_path": "../{file_index}.parquet"}, "outside it"),
        ({"data_path": "{name}.parquet"}, "data_path"),
    ],
)
def test_bad_metadata_is_named(tmp_path, info, message):
    with pytest.raises(InputError, match=message):
        open_dataset(record(tmp_path, **info))


@pytest.mark.parametrize(
    ("selection", "message"),
    [({"horizon": 40}, "has 39 steps"), ({"branches": 2}, "1 branch,"), ({"contexts": 8}, "has 7")],
)
def test_asking_for_more_than_was_recorded_is_an_error(folder, selection, message):
    with pytest.raises(InputError, match=message):
        open_dataset(folder, Selection(**selection))


@pytest.mark.parametrize("name", [DATA, VIDEO, "meta/info.json", "meta/tasks.parquet"])
def test_a_cut_file_is_an_error_even_with_no_hashes(tmp_path, name):
    path = record(tmp_path) / name
    assert validate_benchmark(tmp_path).faults == []
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 9 // 10])
    with pytest.raises(InputError, match=name):
        next(open_dataset(tmp_path).chunks()).future_frames("image", (4, 4), [12])
    (fault,) = validate_benchmark(tmp_path).faults
    assert name in fault


def test_identity_follows_the_bytes(tmp_path, folder):
    before = open_dataset(record(tmp_path)).info.identity
    data = pq.read_table(tmp_path / DATA)
    pq.write_table(data.drop("action").append_column("action", [np.zeros(90)]), tmp_path / DATA)
    assert open_dataset(tmp_path).info.identity != before


def test_a_value_that_is_not_finite_is_located(tmp_path):
    data = pq.read_table(record(tmp_path) / DATA)
    actions = np.where(np.arange(90) == 45, np.nan, 0.0)
    pq.write_table(data.drop("action").append_column("action", [actions]), tmp_path / DATA)
    with pytest.raises(InputError, match="action is not finite in episode 1, frame 5"):
        next(open_dataset(tmp_path).chunks())


def test_accuracy_and_the_observational_shuffle_run_and_the_rest_say_why(folder):
    model = wp.from_jax(lambda state, action: state.at[0].set(100 * action[0] + 1), name="exact")
    result = wp.evaluate(model, folder, metrics="ade,cross_shuffle_drop,cda", bootstrap=50)
    found = result.summary["results"]["arm"]["exact"]
    # The action holds the frame's number, to within float32's rounding of numbers below 100.
    assert found["metrics"]["ade"]["mean"] < 1e-5
    assert found["metrics"]["cross_shuffle_drop"]["mean"] > 0.5
    assert found["skipped"] == {"cda": "the data has no counterfactual branches"}
    assert result.summary["benchmarks"]["arm"]["resampled_by"] == "episode"


@pytest.mark.integration
def test_a_pixel_model_runs_on_cameras_alone(tmp_path):
    result = wp.evaluate("pixel-copy-last", record(tmp_path, state=False), horizon=2)
    (found,) = result.summary["results"].values()
    # The frames after the start are 2 and 4 grey levels brighter.
    expected = np.mean(20 * np.log10(255 / np.array([2, 4])))
    assert found["pixel-copy-last"]["metrics"]["psnr"]["mean"] == pytest.approx(expected, rel=1e-4)


def with_columns(folder, **columns):
    data = pq.read_table(record(folder) / DATA)
    info = json.loads((folder / "meta/info.json").read_text("utf-8-sig"))
    for name, column in columns.items():
        data = data.append_column(name.replace("_", "."), [column])
        info["features"][name.replace("_", ".")] = {"dtype": column.dtype.name, "shape": [1]}
    pq.write_table(data, folder / DATA)
    (folder / "meta/info.json").write_text(json.dumps(info))
    return open_dataset(folder)


def test_rewards_ends_and_successes_come_from_their_columns(tmp_path):
    """Frames 38, 54 and 57 lead to the last of their episodes, and frame 5 does not."""
    index = np.arange(90)
    benchmark = with_columns(
        tmp_path,
        next_reward=index / 2,
        next_done=np.isin(index, [5, 38, 54, 55, 57]),
        next_truncated=index == 38,
        next_success=index == 54,
    )
    (suite,) = benchmark.chunks()
    assert suite.rewards[4, 0].tolist() == [28, 28.5, *[0] * 10]
    assert suite.returns[3, 0] == sum(range(43, 55)) / 2
    assert np.argwhere(suite.terminated[:, 0]).tolist() == [[3, 11], [4, 1]]
    assert np.flatnonzero(suite.successes).tolist() == [3]
    assert {"rewards", "returns", "terminated", "successes"} < set(benchmark.info.holds)


def test_a_reward_column_with_gaps_is_left_out_with_a_note(tmp_path):
    info = with_columns(tmp_path, reward=np.where(np.arange(90) == 45, np.nan, 0.0)).info
    assert "rewards" not in info.holds
    assert info.notes == ("reward is not one finite number in every frame, so it is not used.",)


def test_a_recording_gives_its_logged_episodes(folder):
    log = read_episodes(folder, {"state": "observation.state"})
    assert [len(episode.actions) for episode in log] == LENGTHS.tolist()
    assert log[2].states["state"].tolist() == [[56, 2], [57, 2], [58, 2]]
    assert log[2].actions[:, 0].tolist() == [0.56, 0.57, 0.58]
    assert log[2].observations["images/top"][:, 0, 0, 0].tolist() == [112, 114, 116]


@pytest.mark.integration
def test_predicted_rewards_are_scored_against_the_recorded_ones(tmp_path):
    benchmark = with_columns(tmp_path, next_reward=np.arange(90) / 2)
    model = wp.from_jax(lambda state, action: wp.Transition(state, 50 * action[0] + 1), name="m")
    found = wp.evaluate(model, benchmark, bootstrap=50).scalars()
    assert found[f"{tmp_path.name}/m/reward_error"] == pytest.approx(1, abs=1e-4)
