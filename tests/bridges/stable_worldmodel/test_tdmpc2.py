"""TD-MPC2 as each of upstream's trainers leaves it, and the dm_control tasks that it learns."""

import doctest
import importlib.util
import inspect
import json
import runpy
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import torch
import yaml

import wamprobe_jax as wp
from wamprobe_jax.bridges.environments.swm.benchmark import swm_source
from wamprobe_jax.bridges.environments.swm.control_world import make
from wamprobe_jax.bridges.stable_worldmodel import (
    control_tasks,
    environment_names,
    tdmpc2,
)
from wamprobe_jax.bridges.stable_worldmodel.upstream import upstream
from wamprobe_jax.toysim.pointmass import PointMass

ROOT = Path(__file__).parents[3]
# Two episodes of 3 and 2 steps. The second earns more, and a first row has no reward.
DATA = {
    "state": np.float32([[0, 1], [2, 3], [4, 7], [1, 1], [5, -2]]),
    "reward": np.float32([np.nan, 1, 1, np.nan, 3]),
    "ep_len": [3, 2],
    "ep_offset": [0, 3],
}
WITH_GOALS = torch.tensor(
    [[0.0, 1, 4, 7], [2, 3, 4, 7], [4, 7, 4, 7], [1, 1, 5, -2], [5, -2, 5, -2]]
)
OFFLINE = {"dataset_name": "dmc/walker_run", "goal_obs_key": "state", "enc_lr_scale": 0.3}
FORMS = {
    "flat": lambda cfg: OFFLINE | cfg,
    "nested": lambda cfg: OFFLINE | {"model": {"_target_": "TDMPC2", "cfg": cfg}},
    "model": lambda cfg: {"_target_": "TDMPC2", "_recursive_": False, "cfg": cfg},
    "online": lambda cfg: {"enc_lr_scale": 0.3, "optimizer": {"type": "Adam"}} | cfg,
}
needs_dm_control = pytest.mark.skipif(
    not importlib.util.find_spec("dm_control"), reason="dm_control is not installed"
)


@pytest.fixture
def save(tmp_path, example):
    """Writes a random TD-MPC2 under one of the FORMS of config, and gives it with its folder."""

    def write(form, size=4, folder="run", file="config.json"):
        cfg = {"action_dim": 2, "extra_dims": {"state": size}, "wm": example["TDMPC2"]}
        torch.manual_seed(0)
        module = upstream("wm.tdmpc2").TDMPC2(tdmpc2.Settings(cfg)).eval()
        torch.nn.init.normal_(module.reward[-1].weight, std=0.1)  # It starts at zero.
        (folder := tmp_path / folder).mkdir()
        torch.save(module.state_dict(), folder / "weights.pt")
        dump = json.dumps if file.endswith("json") else yaml.safe_dump
        (folder / file).write_text(dump(FORMS[form](cfg)))
        return module, folder

    return write


def dataset(folder, name="data.h5", **changed):
    with h5py.File(folder / name, "w") as file:
        file.update({key: own for key, own in (DATA | changed).items() if own is not None})
    return folder / name


def test_the_docstrings_examples():
    assert doctest.testmod(environment_names) == (0, 4)


@pytest.mark.parametrize(
    ("form", "file"), [("flat", "config.yaml"), ("nested", "config.json"), ("model", "config.json")]
)
@torch.no_grad()
def test_the_goal_the_scale_and_the_rewards_are_the_trainers(save, form, file):
    module, folder = save(form, file=file)
    model = tdmpc2.load(checkpoint_path=folder, dataset_path=dataset(folder))
    assert model.capabilities.state_size == 2
    actions = np.float32([0.5, -1, 0, 1]).reshape(1, 1, 2, 2)
    seen, ids = wp.Observation(np.float32([[[3, 0]]])), np.array(["a"])
    found = model.predict_future(
        wp.Request(PointMass().task, ids, np.arange(1), seen, actions, 2, np.uint32([[0]]))
    )
    scaled = (torch.tensor([[3.0, 0, 5, -2]]) - WITH_GOALS.mean(0)) / (WITH_GOALS.std(0) + 0.01)
    latent, wm = module.encode({"state": scaled}), module.cfg.wm
    np.testing.assert_allclose(np.asarray(model.encode(seen))[0], latent, atol=1e-6)
    for step, action in enumerate(torch.tensor(actions[0, 0])):
        latent, logits = module(latent, action[None])
        middle = float(logits[0].softmax(0) @ torch.linspace(wm.vmin, wm.vmax, wm.num_bins))
        reward = np.sign(middle) * np.expm1(abs(middle))
        np.testing.assert_allclose(np.asarray(found.future)[0, 0, 0, step], latent[0], atol=1e-6)
        assert np.asarray(found.rewards)[0, 0, 0, step] == pytest.approx(reward, rel=1e-4)


def test_an_online_run_is_unscaled_and_named_by_its_folder(save):
    _, folder = save("online", folder="cheetah_run-front")
    found = tdmpc2.load(checkpoint_path=folder).capabilities
    assert (found.trained_on, found.control_rate) == (("swm:cheetah-run-front",), 50)
    scale = found.provenance.preprocessing["observations"]["state"]
    assert (scale["mean"], scale["std"]) == ([0] * 4, [1] * 4)
    given = tdmpc2.load(checkpoint_path=folder, trained_on="dmc:cheetah-run").capabilities
    assert (given.trained_on, given.control_rate) == (("dmc:cheetah-run",), None)


def test_an_offline_run_is_named_by_its_data(save):
    def declared(form, name):
        folder = save(form, folder=name)[1]
        return tdmpc2.load(checkpoint_path=folder, dataset_path=dataset(folder, name)).capabilities

    assert declared("nested", "a.h5").trained_on == ("swm:walker-run",)
    assert declared("model", "b.h5").trained_on == ()
    found = declared("model", "tworoom.h5")
    assert found.trained_on == ("swm:TwoRoom-v1",)
    assert found.provenance.preprocessing["observations"]["state"]["columns"] == [0, 1]


@pytest.mark.parametrize(
    ("scores", "expected"),
    [(True, (True, True)), ("rewards", (False, True)), (False, (False,) * 2)],
)
def test_which_heads_rank(save, scores, expected):
    found = tdmpc2.load(checkpoint_path=save("online")[1], scores=scores).capabilities
    assert (found.scores_actions, found.gives_rewards) == expected


@pytest.mark.parametrize(
    ("changed", "message"),
    [
        ({"state": np.zeros((5, 3))}, "has 4 numbers, and that of .* has 3"),
        ({"state": None}, "Unknown column of .*'state'"),
        ({"state": np.full((5, 2), np.nan)}, "fewer than 2 rows"),
        ({"state": [b"text"] * 5}, "must hold up to"),
        ({"ep_len": [3, 3]}, "must cover its 5 rows"),
        ({"ep_offset": [0, 2]}, "must cover its 5 rows"),
    ],
)
def test_another_dataset_is_refused(save, changed, message):
    _, folder = save("model")
    with pytest.raises(wp.InputError, match=message):
        tdmpc2.load(checkpoint_path=folder, dataset_path=dataset(folder, **changed))


def test_a_goal_must_come_from_somewhere(save):
    _, folder = save("flat")

    def load(**given):
        observations = {"state": {"mean": 0, "std": 1, **given}}
        return tdmpc2.load(checkpoint_path=folder, observations=observations).capabilities

    with pytest.raises(wp.InputError, match="last observation appended"):
        load()
    with pytest.raises(wp.InputError, match="goal must be 2 finite numbers"):
        load(goal=[1, 2, 3])
    assert load(goal=[1, 2]).state_size == 2
    assert load(columns=[0, 1, 2, 3]).state_size is None
    with pytest.raises(wp.InputError, match="HDF5"):
        tdmpc2.load(checkpoint_path=folder, dataset_path=folder / "weights.pt")


def test_an_unknown_task_is_refused():
    with pytest.raises(wp.InputError, match="cartpole-swingup_sparse"):
        swm_source("cartpole-swingup")


@needs_dm_control
@pytest.mark.integration
@pytest.mark.parametrize("domain", control_tasks.DOMAINS)
def test_the_table_of_tasks_is_upstreams(domain):
    rate, tasks = control_tasks.DOMAINS[domain]
    env = make(f"{domain}-{tasks[0]}")
    assert set(getattr(upstream(f"envs.dmcontrol.{domain}"), "_TASKS", tasks)) == set(tasks)
    default = inspect.signature(type(env.unwrapped)).parameters.get("task")
    assert (default.default,) == tasks[:1] if default else len(tasks) == 1
    env.reset(seed=0)
    data = env.unwrapped.dmc_env.physics.data
    before = data.time
    env.step(np.zeros(env.action_space.shape))
    assert [data.time - before, env.unwrapped.dt] == pytest.approx([1 / rate] * 2)


@needs_dm_control
@pytest.mark.integration
def test_a_trained_one_is_scored_on_dm_control_from_its_config(cli):
    shutil.copytree(ROOT / "configs/models", "configs/models")
    runpy.run_path(ROOT / "examples/train_tdmpc2_on_dm_control.py")["main"](episodes=20, steps=150)
    short = {"source": "swm:cheetah-run", "options": {"episode_steps": 20, "processes": 1}}
    Path("short.yaml").write_text(json.dumps(short))
    model = ["--model", "configs/models/tdmpc2_dm_control.yaml"]
    sizes = ["--contexts=16", "--horizon=3", "--metrics=cda,reward_error", "--output=out"]
    code, _, error = cli("run", "--benchmark=short.yaml", *model, *sizes)
    assert code == 0, error
    found = json.loads(Path("out/summary.json").read_text())["results"]["cheetah-run"]["tdmpc2"]
    assert found["metrics"]["cda"]["ci"][0] > 0
    assert found["metrics"]["reward_error"]["n"] == 16
    assert "elsewhere" not in found["verdict"]
