"""One set of episodes, saved in each layout. Step t of episode e has the value 100 e + t."""

import pickle
import sys

import numpy as np
import pytest

from wamprobe_jax.bridges.environments.logs import read_episodes
from wamprobe_jax.core.errors import InputError, MissingExtraError

LENGTHS = np.array([3, 5, 2])
ENDS, SEEDS = np.cumsum(LENGTHS), [7, 8, 9]
NUMBERS = np.repeat(np.arange(3), LENGTHS)
IS_LAST = np.isin(np.arange(10), ENDS - 1)


def values(episode, extra=0):
    return 100.0 * episode + np.arange(LENGTHS[episode] + extra)


def episode(number, extra=0):
    rows = values(number, extra)[:, None]
    actions = values(number)[:, None] + np.array([[0.25, 0.5]])
    return {"actions": actions, "observations": rows * np.ones((1, 4)), "qpos": -rows, "qvel": rows}


def flat(extra=0):
    return {k: np.concatenate([episode(e, extra)[k] for e in range(3)]) for k in episode(0)}


def stack(extra=0, fill=0.0):
    def padded(rows, width):
        return np.pad(rows, ((0, width - len(rows)), (0, 0)), constant_values=fill)

    widths = {name: 5 + extra * (name != "actions") for name in episode(0)}
    return {
        name: np.stack([padded(episode(e, extra)[name], width) for e in range(3)])
        for name, width in widths.items()
    }


def check(log, extra=0, seeds=(None,) * 3):
    assert [own.seed for own in log] == list(seeds)
    for number, found in enumerate(log):
        expected = episode(number, extra)
        np.testing.assert_array_equal(found.actions, expected["actions"])
        np.testing.assert_array_equal(found.observations["observation"], expected["observations"])
        assert found.states.keys() == {"qpos", "qvel"}
        np.testing.assert_array_equal(found.states["qpos"], expected["qpos"])


MARKS = {
    "d4rl": {"terminals": np.arange(10) == 2, "timeouts": (np.arange(10) == 7).astype(float)},
    "dones": {"dones": IS_LAST[:, None]},
    "index": {"episode_idx": 5 - NUMBERS},
    "text": {"episode": np.array(["a", "c", "b"])[NUMBERS]},
    "lengths": {"episode_lengths": LENGTHS},
    "offsets": {"offsets": ENDS - LENGTHS},
    "first": {"episode_starts": np.roll(IS_LAST, 1)},
    "ends": {"meta/episode_ends": ENDS},
}


@pytest.mark.parametrize("extra", [0, 1])
@pytest.mark.parametrize("marks", MARKS)
def test_a_flat_table_is_cut_at_its_marks(marks, extra, tmp_path):
    arrays = flat(extra) | MARKS[marks]
    arrays |= {f"infos/{name}": arrays.pop(name) for name in ("qpos", "qvel")}
    (np.savez_compressed if extra else np.savez)(tmp_path / "log.npz", **arrays)
    check(read_episodes(tmp_path / "log.npz"), extra)


def test_an_unmarked_time_limit_shows_in_next_observations():
    arrays = flat()
    check(read_episodes(arrays | {"next_observations": arrays["observations"] + 1}))


@pytest.mark.parametrize("seeds", [SEEDS, np.repeat(SEEDS, LENGTHS)])
def test_seeds_are_given_by_episode_or_by_row(seeds):
    check(read_episodes(flat() | {"done": IS_LAST, "seed": seeds}), seeds=SEEDS)


def test_a_lone_seed_is_that_of_the_first_episode():
    check(read_episodes(flat() | {"done": IS_LAST, "seed": 4}), seeds=[4, None, None])


@pytest.mark.parametrize("extra", [0, 1])
@pytest.mark.parametrize(
    "marks",
    [
        {"lengths": LENGTHS},
        {"terminated": np.arange(5)[None] >= LENGTHS[:, None] - 1},
        {"valid": np.arange(5)[None] < LENGTHS[:, None]},
    ],
)
def test_a_stack_loses_its_padding(marks, extra):
    check(read_episodes(stack(extra) | marks | {"seeds": SEEDS}), extra, SEEDS)


def test_a_stack_may_be_padded_with_nan():
    check(read_episodes(stack(1, np.nan)), 1)


@pytest.mark.parametrize("other", [{"obs": np.zeros((3, 5, 2))}, {"seeds": SEEDS}])
def test_stacked_discrete_actions_are_not_taken_for_a_flat_table(other):
    actions = np.arange(12).reshape(3, 4)
    found = [own.actions for own in read_episodes({"actions": actions} | other)]
    np.testing.assert_array_equal(found, actions[..., None], strict=True)


def test_lists_of_episodes_and_of_their_columns():
    episodes = [episode(e, 1) | {"seed": SEEDS[e]} for e in range(3)]
    check(read_episodes(episodes), 1, SEEDS)
    check(read_episodes({name: [own[name] for own in episodes] for name in episodes[0]}), 1, SEEDS)
    check(read_episodes(list(read_episodes(episodes))), 1, SEEDS)


def test_a_folder_has_a_file_for_each_episode_or_for_each_column(tmp_path):
    for folder in ("episodes", "columns"):
        (tmp_path / folder).mkdir()
    for number, name in enumerate(("run-2", "run-10", "run-11")):
        np.savez(tmp_path / "episodes" / name, **episode(number))
    for name, column in (flat() | {"lengths": LENGTHS}).items():
        np.save(tmp_path / "columns" / name, column)
    check(read_episodes(tmp_path / "episodes"))
    check(read_episodes(str(tmp_path / "columns")))


def test_each_stored_state_is_an_episode_of_no_actions(tmp_path):
    table = np.arange(6.0).reshape(3, 2)
    np.save(tmp_path / "states.npy", table)
    for source in (table, table.tolist(), tmp_path / "states.npy", [{"state": x} for x in table]):
        log = read_episodes(source)
        assert [own.states["state"].tolist() for own in log] == table[:, None].tolist()
        assert {(len(own.actions), own.observations) for own in log} == {(0, None)}
    assert read_episodes({"qpos": table, "qvel": -table})[-1].states["qvel"].tolist() == [[-4, -5]]


def test_columns_name_what_has_no_usual_name():
    arrays = flat()
    theirs = {"u": arrays["actions"][:, 0], "grip": arrays["actions"][:, 1], "stop": IS_LAST}
    theirs |= {"x": arrays["observations"], "sim": {"q": arrays["qpos"], "v": arrays["qvel"]}}
    names = {"actions": ["u", "grip"], "observations": "x", "ends": "stop"}
    check(read_episodes(theirs, names | {"qpos": "sim/q", "qvel": "sim/v"}))
    check(read_episodes(theirs, names | {"states": {"qpos": "sim/q", "qvel": "sim/v"}}))


def test_an_action_that_led_to_its_row_is_moved_back():
    def led(first):
        own = [episode(e, 1) | {"discount": np.ones(LENGTHS[e] + 1)} for e in range(3)]
        return [x | {"actions": np.vstack([[first, first], x["actions"]])} for x in own]

    check(read_episodes(led(np.nan)), 1)
    check(read_episodes(led(0), {"previous_actions": "actions"}), 1)
    with pytest.raises(InputError, match=r"first action is all zeros.*previous_actions"):
        read_episodes(led(0))[0]


@pytest.mark.parametrize(
    ("changes", "columns", "message"),
    [
        ({"action": np.zeros(10)}, None, "actions and action could each be its actions"),
        ({"infos/qpos": np.zeros(10)}, None, "qpos and infos/qpos could each"),
        ({"actions": None, "ctrl": np.zeros(10)}, None, r"no actions .*ctrl.*'actions': None"),
        ({}, {"actions": "acton"}, "Did you mean 'actions'"),
        ({}, {"action": "actions"}, "Unknown key of columns 'action'"),
        ({"qpos": np.zeros((8, 1))}, None, r"qpos is \(8, 1\), which does not fit actions"),
        ({"lengths": [3, 5, 3]}, None, "lengths counts 11 steps in 3 episodes"),
        ({"episode": np.arange(10) % 2}, None, "Sort them by episode"),
        ({"dones": np.full(10, 0.5)}, None, "dones must be a flag"),
        ({"seed": [1, 2]}, None, "2 seeds for 1 episodes"),
        ({"actions": np.where(np.arange(10) == 4, np.nan, 0)}, None, "step 4 of episode 0"),
    ],
)
def test_what_is_ambiguous_or_wrong_is_named(changes, columns, message):
    with pytest.raises(InputError, match=message):
        list(read_episodes(flat() | changes, columns))


def test_pickled_columns_are_passed_over_or_refused(tmp_path):
    objects = np.array([{}] * 10)
    np.savez(tmp_path / "unused.npz", **flat(), done=IS_LAST, infos=objects)
    check(read_episodes(tmp_path / "unused.npz"))
    np.savez(tmp_path / "used.npz", **flat() | {"observations": objects})
    np.save(tmp_path / "objects.npy", objects)
    (tmp_path / "log.pkl").write_bytes(pickle.dumps(flat()))
    for name in ("used.npz", "objects.npy", "log.pkl"):
        with pytest.raises(InputError, match="pickle"):
            read_episodes(tmp_path / name)


def test_images_are_read_only_when_they_are_looked_up(tmp_path):
    path, images = tmp_path / "log.npz", np.full((10, 64, 64, 3), 7, np.uint8)
    np.savez(path, **{"action": np.zeros(10), "obs/arm": np.ones(10), "obs/image": images})
    path.write_bytes(path.read_bytes()[:-9000] + b"\0" + path.read_bytes()[-8999:])
    seen = read_episodes(path)[0].observations
    assert (list(seen), seen["arm"].sum()) == (["arm", "image"], 10)
    with pytest.raises(InputError, match="damaged"):
        seen["image"]


def test_hdf5_names_its_extra(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "h5py", None)
    (tmp_path / "log.h5").touch()
    with pytest.raises(MissingExtraError, match=r"\[hdf5\]"):
        read_episodes(tmp_path / "log.h5")


def test_minari_has_a_group_for_each_episode(tmp_path):
    h5py = pytest.importorskip("h5py")
    (tmp_path / "data").mkdir()
    with h5py.File(tmp_path / "data/main_data.hdf5", "w") as file:
        for number, name in enumerate((0, 2, 10)):
            group = file.create_group(f"episode_{name}")
            group.attrs["seed"] = [7, "None", np.uint64(2**63 + 1)][number]
            for key, rows in episode(number, 1).items():
                group["infos/" * key.startswith("q") + key] = rows
    check(read_episodes(tmp_path), 1, [7, None, 2**63 + 1])


def test_robomimic_demos_are_not_cut_where_they_succeed(tmp_path):
    h5py = pytest.importorskip("h5py")
    with h5py.File(tmp_path / "demo.hdf5", "w") as file:
        file["mask/train"] = [b"demo_0"]
        for number in range(3):
            own, group = episode(number), file.create_group(f"data/demo_{number}")
            group.update(actions=own["actions"], states=own["qpos"], dones=values(number) % 100 > 0)
            group.update({"obs/eef": own["observations"], "next_obs/eef": own["observations"] + 1})
    log = read_episodes(tmp_path / "demo.hdf5")
    assert [len(own.actions) for own in log] == LENGTHS.tolist()
    assert log[1].states["state"][:, 0].tolist() == (-values(1)).tolist()
    assert pickle.loads(pickle.dumps(log[2])).observations["eef"][:, 0].tolist() == [200, 201]


def test_the_last_row_of_stable_worldmodel_has_no_action(tmp_path):
    """Its `World.collect` begins after the first step, and puts that step's action last."""
    h5py = pytest.importorskip("h5py")
    arrays = flat()
    with h5py.File(tmp_path / "log.h5", "w") as file:
        file.update(action=arrays["actions"], state=arrays["qpos"], proprio=arrays["qvel"])
        file.update(ep_len=LENGTHS, ep_offset=ENDS - LENGTHS, seed=np.repeat(SEEDS, LENGTHS))
        file["step_idx"] = arrays["qvel"][:, 0] % 100 + 1
    found = read_episodes(tmp_path / "log.h5")[1]
    assert found.actions[:, 0].tolist() == [100.25, 101.25, 102.25, 103.25]
    assert found.observations["proprio"][:, 0].tolist() == [100, 101, 102, 103, 104]
    assert (len(found.states["state"]), found.seed) == (5, None)
    (tmp_path / "log.h5").write_bytes((tmp_path / "log.h5").read_bytes()[:900])
    with pytest.raises(InputError, match=r"Cannot read .*log\.h5"):
        read_episodes(tmp_path / "log.h5")
