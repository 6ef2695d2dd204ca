"""Episodes in AutoWorldModel-Bench's layout: read from other people's files, and written."""

import json
import runpy
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import pytest

import wamprobe_jax as wp
from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.suite import concatenate
from wamprobe_jax.datasets import open_dataset
from wamprobe_jax.runtime.config import Selection
from wamprobe_jax.toysim.arcade.episodes import play
from wamprobe_jax.toysim.arcade.games import load_game

_FILES = runpy.run_path(str(Path(__file__).parents[1] / "arcade_files.py"))
recorded, write_folder = _FILES["recorded"], _FILES["write_folder"]


def read(folder, **selection):
    return concatenate(list(open_dataset(folder, Selection(**selection)).chunks()))


def numbered(frames, entities=2, **others):
    """Each frame's number is in its x, its action and its reward. The last frame ends it."""
    tensors, time = recorded(frames, entities), np.arange(frames, dtype=np.float64)
    tensors["states"][:, 0, 0] = tensors["actions"][:, 0] = tensors["rewards"] = time
    tensors["terminals"][-1] = True
    return tensors | others


def test_scored_windows_are_the_benchmarks(tmp_path):
    episodes = [numbered(frames) for frames in (28, 29, 43, 44, 58)]
    suite = read(write_folder(tmp_path, {"val": episodes[:2], "test": episodes}, slots=2))
    starts = np.array([7, 7, 7, 21, 7, 21, 35])
    assert suite.contexts.episodes.tolist() == [f"test-ep{n}" for n in (1, 2, 3, 3, 4, 4, 4)]
    np.testing.assert_array_equal(suite.history[..., 0], starts[:, None] + np.arange(-7, 1))
    np.testing.assert_array_equal(suite.past_actions[..., 0], suite.history[:, :-1, 0])
    steps = starts[:, None, None] + np.arange(1, 22)
    for found, expected in ((suite.futures[..., 0], steps), (suite.actions[..., 0], steps - 1)):
        np.testing.assert_array_equal(found, expected)
    np.testing.assert_array_equal(suite.rewards, steps)
    assert suite.valid.all()
    assert np.argwhere(suite.terminated).tolist() == [[0, 0, 20]]
    assert read(tmp_path, contexts=3).contexts.ids.tolist() == suite.contexts.ids[:3].tolist()


def test_only_the_first_1024_windows_are_scored_unless_more_are_asked_for(tmp_path):
    write_folder(tmp_path, {"test": [numbered(29 + 14 * 1030, 1)]}, slots=1)
    assert read(tmp_path).initial[:, 0].tolist() == [7 + 14 * n for n in range(1024)]
    assert len(read(tmp_path, max_contexts=5000)) == 1030


def test_training_windows_hold_every_step_once_and_so_the_ending(tmp_path):
    folder = write_folder(tmp_path, {"train": [numbered(20), numbered(1), numbered(3)]}, slots=2)
    suite = read(folder, split="train")
    assert suite.futures[suite.valid][:, 0].tolist() == [*range(1, 20), 1, 2]
    assert suite.futures[suite.terminated][:, 0].tolist() == [19, 2]
    assert suite.visible[:, :, 0].sum(1).tolist() == [1, 8, 8, 1]


def test_scenarios_are_phases_and_keep_short_episodes_only_if_they_have_no_other(tmp_path):
    named = {"scenario_a_b_case_0": 29, "scenario_a_b_case_1": 12, "scenario_c_data_ep_x": 12}
    episodes = [numbered(frames, id=name) for name, frames in named.items()]
    suite = read(write_folder(tmp_path, {"scenario": episodes}, slots=2))
    assert suite.contexts.phases.tolist() == ["a_b", "c"]
    assert suite.valid.sum((1, 2)).tolist() == [21, 4]


@pytest.mark.parametrize("dtype", ["float16", "float64", ">f4"])
def test_columns_get_their_fields_and_missing_slots_are_dead_and_fixed(tmp_path, dtype):
    tensors = recorded(29, 1) | {"type_ids": np.array([6])}
    tensors["states"] = (tensors["states"] * 0 + np.arange(23)).astype(dtype)
    suite = read(write_folder(tmp_path, {"test": [tensors]}, slots=2, game="snake"))
    expected = {"entity0": [0, 1], "entity0_alive": [2], "entity0_velocity": [3, 4]}
    expected |= {"entity0_direction": [7], "entity0_segment_index": [15], "entity0_type": [6]}
    expected |= {"entity0_mutable": [1], "entity1_alive": [0], "entity1_mutable": [0]}
    columns = suite.task.layout.columns
    assert {name: suite.initial[0, columns(name)].tolist() for name in expected} == expected


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        ({"states": b"123"}, r"episode 'ep1': states is damaged: it has 3 bytes, .* take 5,336"),
        ({"registry": b""}, "episode 'ep1': registry is damaged"),
        ({"states": None}, "states has a shape and a dtype, but no bytes"),
        ({"states": b"\xff" * 5336}, r"states is not finite at \[0, 0, 0\]"),
        ({"states_dtype": "object"}, "states_dtype is 'object', which is no type of real"),
        ({"actions_dtype": "f4,O"}, "actions_dtype is 'f4,O'"),
        ({"states_shape": "[-1, 2, 23]"}, "states_shape .* no JSON list"),
        ({"states_shape": "[" * 5000}, "states_shape .* no JSON list"),
        ({"states_shape": "[2, 29, 23]"}, r"29 frames of 2 entities need \[29, 2, 23\]"),
        ({"num_frames": 10**9}, "num_frames must be from 1 to 100,001"),
        ({"num_entities": 3}, "num_entities, by meta.json, must be from 1 to 2"),
        ({"game_id": "pang"}, "Unknown game 'pang'. Did you mean 'pong'"),
        ({"game_id": "kong"}, "mixes the games kong, pong"),
        ({"episode_id": "ep0"}, "2 episodes with the id 'ep0'"),
    ],
    ids=lambda value: next(iter(value)) if isinstance(value, dict) else "",
)
def test_damage_is_named(tmp_path, edit, message):
    write_folder(tmp_path, {"test": [recorded(29, 2)] * 2}, slots=2, edit=edit)
    with pytest.raises(InputError, match=message) as error:
        read(tmp_path)
    assert "test.parquet" in str(error.value)


def test_what_is_wrong_with_a_folder_is_named(tmp_path):
    folder = write_folder(tmp_path / "pong", {"test": [recorded(8, 2)]}, slots=2)
    path, meta = folder / "test.parquet", folder / "meta.json"

    def refused(given, message):
        with pytest.raises(InputError, match=message):
            open_dataset(given)

    refused(folder, "too short")
    refused(tmp_path, "Give one, such as .*pong")
    refused(path, "a part of one")
    pq.write_table(pq.read_table(path).drop_columns("globals"), path)
    refused(folder, "no column globals")
    path.write_bytes(path.read_bytes()[:-9])
    refused(folder, "test.parquet is cut or damaged")
    meta.write_text('{"max_entities": 1e9}')
    refused(folder, "max_entities in .*meta.json must be a whole number")
    meta.unlink()
    refused(folder, "not their meta.json")


def test_validate_reads_episodes_that_no_window_touches(tmp_path, cli):
    splits = {"train": [recorded(9, 2)], "test": [recorded(29, 2), recorded(3, 2)]}
    code, out, _ = cli("benchmark", "validate", write_folder(tmp_path / "a", splits, slots=2))
    assert (code, "has not been tried on its published files" in out) == (0, True)
    damaged = write_folder(tmp_path / "b", splits, slots=2, edit={"globals": b""})
    code, out, _ = cli("benchmark", "validate", damaged)
    assert (code, out.count("globals is damaged")) == (1, 2)


def test_the_stored_sample_opens():
    suite = read(Path(__file__).parents[1] / "formats/v1-arcade", split="train")
    columns = suite.task.layout.columns
    # The ball flies 12 of the screen's 256 pixels a step.
    moves = suite.futures[0, 0, 0, columns("ball")] - suite.initial[0, columns("ball")]
    assert (suite.task.name, abs(moves[0])) == ("arcade-pong", 12 / 256)
    assert suite.actions.dtype == np.int32


@pytest.mark.integration
def test_a_written_game_reads_back_as_it_was_played(tmp_path, cli):
    flags = ["--episodes", 3, "--held-out", 2, "--scenario-episodes", 1, "--seed", 5]
    assert cli("benchmark", "record", "pong", "--output", "pong", *flags)[0] == 0
    game, suite = load_game("pong"), read(tmp_path / "pong", split="train")
    played = play(game, 32, split="train", seed=5, randomness=0.3)
    valid = played.valid & (np.arange(32) < 3)[:, None]
    assert suite.task == game.task
    np.testing.assert_array_equal(suite.futures[suite.valid], played.states[:, 1:][valid])
    for name in ("actions", "rewards", "terminated"):
        found = getattr(suite, name)[suite.valid]
        np.testing.assert_array_equal(found, getattr(played, name)[valid])
    probes = read(tmp_path / "pong", split="scenario").contexts.phases.tolist()
    assert probes == [own.name for own in game.scenarios]

    meta = json.loads((tmp_path / "pong/meta.json").read_text())
    assert (meta["max_entities"], meta["num_train"]) == (5, 3)
    row = pq.read_table(tmp_path / "pong/train.parquet").to_pylist()[0]
    states = np.frombuffer(row["states"], row["states_dtype"]).reshape(
        json.loads(row["states_shape"])
    )
    for field, columns in (("ball", [0, 1]), ("ball_alive", [2]), ("ball_velocity", [3, 4])):
        expected = played.states[0, : len(states), game.task.layout.columns(field)]
        np.testing.assert_array_equal(states[:, 2, columns], expected)
    assert np.frombuffer(row["mutable_mask"], bool).tolist() == [True] * 3 + [False] * 2
    assert "add --overwrite" in cli("benchmark", "record", "pong", "--output", "pong")[2]


def test_the_writer_leaves_other_peoples_files_alone(tmp_path):
    write_folder(tmp_path, {"test": [recorded(29, 2)]}, slots=2)
    with pytest.raises(InputError, match="even --overwrite leaves it alone"):
        wp.write_game("pong", tmp_path, overwrite=True)
    with pytest.raises(InputError, match="Unknown game 'tetris'"):
        wp.write_game("tetris", tmp_path / "new")
