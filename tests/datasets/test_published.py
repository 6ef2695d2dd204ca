"""LeRobot datasets as converters, merges and partial downloads leave them."""

import json
import shutil
from pathlib import Path

import av
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import wamprobe_jax as wp
from wamprobe_jax.bridges.environments.logs import read_episodes
from wamprobe_jax.bridges.lerobot.pictures import encode_png, read_video
from wamprobe_jax.checks.validation import validate_benchmark
from wamprobe_jax.core.errors import InputError
from wamprobe_jax.training.config import resolve_training

ROWS = np.arange(24)
STANDARD = {"observation.state": 100, "action": 0}
OPENPI = {"state": 100, "actions": 0}
DROID = {"joint_position": 100, "gripper_position": 200, "arm": 0, "grip": 300}
NAMED = {"state": "joint_position,gripper_position", "actions": ["grip", "arm"]}
POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"


def grey(level, side=16):
    return np.full((side, side, 3), level, np.uint8)


def save(path, table):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(table), path, row_group_size=5)


def film(path, levels, codec="libx264", side=16, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    with av.open(str(path), "w") as container:
        stream = container.add_stream(codec, 10, {"crf": "5", **options})
        stream.height = stream.width = side
        for level in levels:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(grey(level, side), "rgb24")))
        container.mux(stream.encode())


def data_file(folder, number):
    return folder / f"data/chunk-000/file-{number:03d}.parquet"


def video_file(folder, key, number=0):
    return folder / f"videos/{key}/chunk-000/file-{number:03d}.mp4"


def publish(
    folder, numbers=STANDARD, *, stored=(0, 0, 0), listed=(0, 0, 0), images=(), videos=(), **data
):
    """Three episodes of 8 frames. In row r, each of `numbers` is r more, and pictures are 8r grey.

    `stored` and `listed` are each episode's true and declared data file. The last episode has a
    video file of its own.
    """
    counters = {"episode_index": ROWS // 8, "frame_index": ROWS % 8, "task_index": 0 * ROWS}
    data = {key: ROWS + float(first) for key, first in numbers.items()} | counters | data
    features = {key: {"dtype": own.dtype.name, "shape": [1]} for key, own in data.items()}
    episodes = {"episode_index": [0, 1, 2], "length": [8] * 3, "tasks": [["Slide."]] * 3}
    episodes |= {"data/chunk_index": [0] * 3, "data/file_index": listed}
    for key in images:
        data[key] = [{"bytes": encode_png(grey(8 * row)), "path": None} for row in ROWS]
        features[key] = {"dtype": "image", "shape": [16, 16, 3]}
    for key in videos:
        film(video_file(folder, key), 8 * ROWS[:16])
        film(video_file(folder, key, 1), 8 * ROWS[16:])
        features[key] = {"dtype": "video", "shape": [16, 16, 3]}
        own = {"chunk_index": [0] * 3, "file_index": [0, 0, 1], "from_timestamp": [0, 0.8, 0]}
        episodes |= {f"videos/{key}/{name}": column for name, column in own.items()}
    for file in set(stored):
        save(data_file(folder, file), pa.table(data).filter(np.repeat(stored, 8) == file))
    save(folder / "meta/episodes/chunk-000/file-000.parquet", episodes)
    save(folder / "meta/tasks.parquet", {"task_index": [0], "task": ["Slide."]})
    info = {"codebase_version": "v3.0", "fps": 10, "splits": {"train": "0:3"}, "features": features}
    (folder / "meta/info.json").write_text(json.dumps(info))
    return folder


def edit_info(folder, change):
    info = json.loads((folder / "meta/info.json").read_text())
    change(info)
    (folder / "meta/info.json").write_text(json.dumps(info))


def starts(benchmark, **options):
    """The state and the action at frame 3 of each episode."""
    suite = wp.suite(benchmark, horizon=4, **options)
    return suite.initial.tolist(), suite.actions[:, 0, 0].tolist()


PLAIN = [[103], [111], [119]], [[3], [11], [19]]
JOINED = [[103, 203], [111, 211], [119, 219]], [[303, 3], [311, 11], [319, 19]]


def test_the_names_that_openpi_writes_are_found(tmp_path):
    publish(tmp_path, OPENPI, images=["image"])
    assert starts(tmp_path) == PLAIN
    assert validate_benchmark(tmp_path).passed == [
        "finite values of the state (state)",
        "finite values of the action (actions)",
        "frames of the camera image",
    ]


def test_named_features_are_joined_in_the_order_given(tmp_path):
    assert starts(publish(tmp_path, DROID), columns=NAMED) == JOINED
    layout = wp.open_dataset(tmp_path, columns=NAMED).info.tasks[0].layout
    assert [(own.name, own.role) for own in layout.fields] == [
        ("joint_position", "joint"),
        ("gripper_position", "gripper"),
    ]
    assert (layout.action.low, layout.action.high) == ((300, 0), (323, 23))


def test_a_flag_changes_one_role_of_a_config(tmp_path):
    publish(tmp_path / "set", DROID)
    file = tmp_path / "set.yaml"
    file.write_text(
        "source: set\ncolumns: {state: [joint_position, gripper_position], action: arm}"
    )
    assert starts(file, columns=["action=grip,arm"]) == JOINED
    _, source = resolve_training(None, benchmark=str(file), columns=["actions=grip,arm"])
    assert starts(source) == JOINED


def test_cameras_are_chosen_ordered_and_renamed(tmp_path):
    publish(tmp_path, images=["observation.images.top", "wrist_image"])

    def cameras(*flags):
        return list(wp.open_dataset(tmp_path, columns=flags).info.cameras)

    assert cameras("cameras=wrist_image,top") == ["wrist_image", "top"]
    assert cameras("cameras=") == []
    suite = wp.suite(tmp_path, horizon=4, columns=["cameras.hand=wrist_image"])
    assert suite.history_frames("hand", (1, 1))[:, -1, 0, 0, 0].tolist() == [24, 88, 152]


def test_the_naming_enters_the_identity_only_where_it_changes_what_is_read(tmp_path):
    publish(tmp_path, STANDARD | {"other": 50}, images=["a", "b"])

    def identity(*flags):
        return wp.open_dataset(tmp_path, columns=flags).info.identity

    assert identity("state=observation.state", "action=action", "cameras=a,b") == identity()
    changes = ["state=other", "action=other", "action=other,action", "action=action,other"]
    changes += ["cameras=b,a", "cameras=a", "cameras.c=a", "state="]
    assert len({identity(), *map(identity, changes)}) == 1 + len(changes)


def test_a_dataset_with_the_usual_names_keeps_its_released_identity(tmp_path):
    sample = Path(__file__).parents[1] / "formats/v1/dataset-video"
    ours = shutil.ignore_patterns("wamprobe_manifest.json", "interventions.parquet")
    identity = wp.open_dataset(shutil.copytree(sample, tmp_path / "set", ignore=ours)).info.identity
    assert identity == "66875473dba2b34e595090df8b1bf822893884d71102ccd256aeb7403fc86ba6"


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ("state=stat", "Unknown feature for state 'stat'. Did you mean 'state'"),
        ("state=image", "needs numbers, and 'image' is of type image"),
        ("state=state,state", "a feature twice"),
        ("cameras=state", "not a colour camera"),
        ("cameras=top", "Unknown camera 'top'"),
        ({"cameras": {"../a": "image"}}, "takes letters"),
        ("stat=state", "Unknown key of columns 'stat'"),
        ("state", "takes one ROLE=KEY"),
        (["state=a", "state=b"], "names state twice"),
        ({"state": 3}, "must name features"),
    ],
)
def test_bad_naming_is_explained(tmp_path, columns, message):
    with pytest.raises(InputError, match=message):
        wp.open_dataset(publish(tmp_path, OPENPI, images=["image"]), columns=columns)


def test_columns_are_refused_where_they_would_be_ignored(written):
    for benchmark in ("pointmass", written["none"]):
        for call in (wp.suite, validate_benchmark):
            with pytest.raises(InputError, match="columns"):
                call(benchmark, columns={"state": "x"})


def test_what_is_not_found_is_never_ok_and_the_commands_take_its_name(tmp_path, cli):
    folder = publish(tmp_path / "set", DROID, images=["image"])
    code, out, _ = cli("benchmark", "validate", folder)
    assert code == 1
    assert [line for line in out.splitlines() if line.startswith("ok")] == [
        "ok: frames of the camera image"
    ]
    assert "FAULT: No action was found. Name its features with --columns actions=" in out
    assert "warning: No state was found" in out
    code, out, _ = cli("doctor", "--benchmark", folder, "--model", "copy-last")
    assert (code, "from: joint_position, gripper_position, arm, grip" in out) == (3, True)

    flags = "--columns", "state=joint_position,gripper_position", "--columns", "action=grip,arm"
    assert cli("benchmark", "validate", folder, *flags)[0] == 0
    assert cli("doctor", "--benchmark", folder, "--model", "copy-last", *flags)[0] == 0
    cli("benchmark", "build", "--benchmark", folder, "--horizon=4", "--output=built", *flags)
    assert starts("built", split="train") == JOINED


@pytest.mark.integration
def test_a_model_is_trained_and_run_on_named_features(tmp_path, cli):
    folder = publish(tmp_path / "set", DROID)
    flags = "--benchmark", folder, "--columns=state=joint_position", "--columns=action=arm"
    code, out, _ = cli("train", *flags, "--steps=2", "--output=model")
    assert (code, "--columns state=joint_position --columns action=arm" in out) == (0, True)
    models = "--model=model", "--model=copy-last", "--metrics=ade", "--horizon=4"
    assert cli("run", *flags, *models, "--output=run")[0] == 0
    assert cli("run", "--config=run/resolved_config.yaml", "--output=again")[0] == 0
    results = json.loads((tmp_path / "again/summary.json").read_text())["results"]["set"]
    # The state rises by 1 in each of 4 steps.
    assert results["copy-last"]["metrics"]["ade"]["mean"] == pytest.approx(2.5)


@pytest.mark.integration
def test_flags_name_the_columns_of_logged_episodes(tmp_path):
    """The file names the state, and the flag the actions. The videos were not downloaded."""
    gym = pytest.importorskip("gymnasium")
    env, states = gym.make("CartPole-v1"), []
    for row in ROWS.tolist():
        states.append(env.step((row - 1) % 2)[0] if row % 8 else env.reset(seed=row)[0])
    folder = publish(tmp_path / "log", {}, videos=["observation.images.top"], push=ROWS % 2)
    data = pq.read_table(data_file(folder, 0))
    save(data_file(folder, 0), data.append_column("cart", [np.array(states).tolist()]))
    feature = {"dtype": "float32", "shape": [4]}
    edit_info(folder, lambda info: info["features"].update(cart=feature))
    shutil.rmtree(folder / "videos")
    (tmp_path / "env.yaml").write_text(
        "source: gym:CartPole-v1\noptions: {episodes_path: log, processes: 1, "
        "columns: {state: cart, observations: cart}}"
    )
    sizes = {"contexts": 4, "branches": 2, "horizon": 2}
    suite = wp.suite(tmp_path / "env.yaml", columns=["action=push"], **sizes)
    # The logged states were rounded to float32.
    assert abs(suite.initial[:, None] - np.array(states)[None]).max(2).min(1).max() < 1e-5


@pytest.mark.integration
def test_a_state_model_runs_on_a_download_without_videos(tmp_path):
    shutil.rmtree(publish(tmp_path / "set", videos=["top"]) / "videos")
    result = wp.evaluate("copy-last", tmp_path / "set", horizon=4, output=tmp_path / "run")
    assert result.scalars()["set/copy-last/ade"] == pytest.approx(2.5)
    assert "videos were not downloaded" in (tmp_path / "run/report.html").read_text("utf-8")


def test_a_recording_is_rescored_by_its_features_and_named_columns(tmp_path):
    folder = publish(tmp_path / "set", DROID, stored=(1, 0, 0), **{"next.success": ROWS == 10})
    edit_info(folder, lambda info: info["features"]["joint_position"].update(names=["elbow.pos"]))
    (tmp_path / "c.yaml").write_text(
        "criteria: [{name: bent, value: elbow_pos, above: 110}, {name: far, value: arm, above: 20}]"
    )
    rescored = wp.rescore(folder, tmp_path / "c.yaml", column={"state": "joint_position"})
    rows = rescored.episodes().to_pylist()
    solved = [(row["criterion"], row["episode"]) for row in rows if row["outcome"] == "success"]
    # The episodes end in the rows 7, 15 and 23.
    assert sorted(solved) == [("bent", "1"), ("bent", "2"), ("far", "2"), ("recorded", "1")]
    assert {row["task"] for row in rows} == {"Slide."}


FILES = st.lists(st.integers(0, 3), min_size=3, max_size=3)


@settings(max_examples=12)
@given(stored=FILES, listed=FILES)
def test_episodes_are_found_whichever_files_the_index_names(tmp_path_factory, stored, listed):
    assert starts(publish(tmp_path_factory.mktemp("set"), stored=stored, listed=listed)) == PLAIN


def test_a_leftover_file_matters_only_where_it_makes_an_episode_ambiguous(tmp_path):
    publish(tmp_path, stored=(0, 0, 1), listed=(0, 0, 1))
    shutil.copy(data_file(tmp_path, 0), data_file(tmp_path, 2))
    assert starts(tmp_path) == PLAIN
    publish(tmp_path, stored=(0, 0, 1))
    with pytest.raises(InputError, match=r"Episode 0 is stored twice.*file-000.*file-002"):
        starts(tmp_path)


def test_data_that_is_truly_lacking_is_named(tmp_path):
    path = data_file(publish(tmp_path, stored=(0, 0, 1), listed=(0, 0, 1)), 1)
    save(path, pq.read_table(path)[:5])
    with pytest.raises(InputError, match="episode 2 has 8 frames by meta/episodes, but 5"):
        starts(tmp_path)
    path.write_text(POINTER)
    with pytest.raises(InputError, match=r"file-001\.parquet is a Git LFS pointer"):
        starts(tmp_path)
    path.unlink()
    with pytest.raises(InputError, match=r"file-001\.parquet is missing"):
        starts(tmp_path)


@pytest.mark.parametrize(
    ("codec", "options"),
    [
        ("libx265", {"g": "2", "x265-params": "log-level=none"}),
        ("libx265", {"g": "12", "x265-params": "log-level=none"}),
        ("libx264", {"g": "12", "x264-params": "open-gop=1:b-adapt=0:scenecut=0"}),
    ],
)
def test_every_frame_is_found_in_open_groups_of_pictures(tmp_path, codec, options):
    """Neighbouring frames are 4 grey levels apart, and YUV rounds a level by about 1."""
    film(path := tmp_path / "a.mp4", 4 * np.arange(60), codec, 64, **options)
    found = [read_video(path, np.array([row / 10]), 10, (1, 1)).mean() for row in range(60)]
    np.testing.assert_allclose(found, 4 * np.arange(60), atol=1.9)
    with pytest.raises(InputError, match=r"no frame at 6\.000"):
        read_video(path, np.array([6.0]), 10, (1, 1))


@pytest.mark.parametrize(
    ("times", "shown"),
    [
        (np.minimum(ROWS % 8 + 1, 7) / 10, [4, 12, 20]),  # The first row was dropped.
        (ROWS * 0.0, [3, 11, 19]),  # A placeholder.
        (ROWS % 8 * 0.137, [3, 11, 19]),  # A wall clock, which does not address frames.
    ],
)
def test_a_picture_is_the_one_at_its_rows_timestamp(tmp_path, times, shown):
    suite = wp.suite(publish(tmp_path, videos=["top"], timestamp=times), horizon=4)
    found = suite.history_frames("top", (1, 1))[:, -1].mean((1, 2, 3))
    np.testing.assert_allclose(found, 8 * np.array(shown), atol=2)


@pytest.mark.parametrize("left", [None, POINTER])
def test_states_are_read_from_a_download_without_videos(tmp_path, left):
    whole = wp.open_dataset(publish(tmp_path, videos=["top"])).info.identity
    for number, faults in enumerate([1, 0]):
        path = video_file(tmp_path, "top", number)
        path.write_text(left) if left else path.unlink()
        findings = validate_benchmark(tmp_path)
        assert (len(findings.faults), len(findings.warnings)) == (faults, 1 - faults)
        assert not any("frames" in said for said in findings.passed)
    assert starts(tmp_path) == PLAIN
    assert wp.open_dataset(tmp_path).info.identity != whole
    assert read_episodes(tmp_path)[1].observations["state"][0] == 108
    with pytest.raises(wp.UnsupportedCapabilityError, match="videos were not downloaded"):
        wp.evaluate("pixel-copy-last", tmp_path)
    with pytest.raises(InputError, match=r"The camera top needs .*file-000\.mp4"):
        wp.open_dataset(tmp_path, columns={"cameras": "top"})


@pytest.mark.parametrize(
    "mark",
    [
        {"info": {"is_depth_map": True}},
        {"info": {"video.is_depth_map": True}},
        {"info": {"video.fps": 10}, "video_info": {"video.is_depth_map": True}},
    ],
)
def test_depth_is_not_taken_for_colour(tmp_path, mark):
    publish(tmp_path, videos=["depth"], images=["top"])
    edit_info(tmp_path, lambda info: info["features"]["depth"].update(mark))
    assert list(wp.open_dataset(tmp_path).info.cameras) == ["top"]


def test_a_camera_of_an_unknown_type_is_not_dropped_in_silence(tmp_path):
    publish(tmp_path, images=["top"])
    edit_info(tmp_path, lambda info: info["features"]["top"].update(dtype="Image"))
    (note,) = wp.open_dataset(tmp_path).info.notes
    assert note.startswith("top is not read, since its dtype is 'Image'")


def test_lance_storage_is_called_that(tmp_path):
    shutil.rmtree(publish(tmp_path) / "data")
    edit_info(tmp_path, lambda info: info.update(storage_format="lance"))
    with pytest.raises(InputError, match="in Lance storage"):
        wp.open_dataset(tmp_path)


def test_validation_reads_the_frames_that_no_window_covers(tmp_path):
    publish(tmp_path, {"action": 0}, state=np.where(ROWS == 23, np.inf, 0.0))
    assert validate_benchmark(tmp_path).faults == ["state is not finite: 'episode-2-frame-7'."]


@pytest.mark.parametrize(
    ("file", "given", "said"),
    [
        ("demo.hdf5", "demo.hdf5", "it is an HDF5 file"),
        ("set.tar.gz", "set.tar.gz", "it is a tar archive. Unpack"),
        ("a.npz", "a.npz", "a NumPy .npz file"),
        ("set/.zgroup", "set", "a Zarr store"),
        ("set/1.0.0/a-train.tfrecord-00000-of-00016", "set", "an RLDS or TFRecord dataset"),
        ("set/data/main_data.hdf5", "set", "a folder of HDF5 files"),
        ("set/run_metadata.json", "set", "the results of a run"),
        ("set/snapshots/f00/meta/info.json", "set", "Give one, such as .*snapshots/f00"),
        ("set/meta/info.json", "set/meta/info.json", "a part of one"),
        ("set/data/chunk-000/file-000.parquet", "set", "no meta/info.json. Download meta/"),
        ("set/notes.txt", "lerobot/pusht", "hf download lerobot/pusht"),
    ],
)
def test_what_is_not_a_dataset_is_told_what_it_is(tmp_path, monkeypatch, file, given, said):
    monkeypatch.chdir(tmp_path)
    (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / file).write_bytes(b"\x89")
    for call in (wp.suite, validate_benchmark):
        with pytest.raises(InputError, match=said):
            call(given)
