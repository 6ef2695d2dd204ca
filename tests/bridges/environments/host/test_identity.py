"""What changes an environment's identity, and what must not."""

import functools
import os
import subprocess
import sys
import threading

import numpy as np
import pytest

import wamprobe_jax as wp
from wamprobe_jax.bridges.environments.host.fingerprints import fingerprint
from wamprobe_jax.core.user_code import load_user_object

slow = pytest.mark.integration
LEDGE = """
import gymnasium as gym, numpy as np
FAR = 2.5

class Ledge(gym.Env):
    render_mode = "rgb_array"
    observation_space, action_space = gym.spaces.Box(-9, 9, (1,)), gym.spaces.Discrete(3)

    def __init__(self, penalty=0, colour=0, render_mode=None):
        self.penalty, self.colour = penalty, colour

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.x, self.steps = self.np_random.uniform(-1, 1), 0
        return np.float32([self.x]), {}

    def step(self, action):
        self.x, self.steps = self.x + int(action) - 1, self.steps + 1
        fell = abs(self.x) >= FAR
        return np.float32([self.x]), 1 - self.penalty * fell, fell, self.steps == 12, {}

    def render(self):
        return np.full((16, 16, 3), self.colour, np.uint8)

def careful(seen):
    return 1 if abs(seen[0]) > 2 or "a" not in {"a", "b", "c"} else 0 if seen[0] > 0 else 2

if __name__ == "ledge":
    gym.register("Ledge-v0", Ledge)
"""


@pytest.fixture
def ledge(tmp_path):
    (tmp_path / "ledge.py").write_text(LEDGE)
    return tmp_path / "ledge.py"


def recipe_of(file, source=None, **options):
    options = {"policy": f"{file}:careful", "processes": 1} | options
    with wp.from_gymnasium(source or f"{file}:Ledge", **options) as env:
        return env.recipe


def changes(first, second):
    return {key for key in {*first, *second} if first.get(key) != second.get(key)}


def test_a_keyword_counts_though_the_policy_never_meets_it(ledge):
    free, costly = (recipe_of(ledge, make={"penalty": own}) for own in (0, 100))
    assert changes(free, costly) == {"code"}
    assert "repeatable" not in free
    assert free["packages"].keys() == {"gymnasium"}


@slow
@pytest.mark.parametrize("source", [None, "ledge:Ledge-v0"])
def test_edits_for_rare_states_and_another_picture_count(ledge, source, monkeypatch):
    monkeypatch.syspath_prepend(ledge.parent)
    policy = ledge.with_name("policy.py")
    policy.write_text(LEDGE)
    made = functools.partial(recipe_of, ledge, source, policy=f"{policy}:careful", render=16)
    before = made()
    assert changes(before, made(make={"colour": 9})) == {"code", "first_frame"}
    policy.write_text(policy.read_text().replace("return 1 if", "return 2 if"))
    ledge.write_text(LEDGE.replace("FAR = 2.5", "FAR = 3.25"))
    assert changes(before, made()) == {"code", "policy"}


@slow
@pytest.mark.parametrize("source", ["ledge.py:Ledge", "ledge:Ledge-v0", "CartPole-v1"])
def test_other_processes_folders_workers_and_restores_agree(tmp_path, source):
    others = f"processes=2, restore='replay', python={sys.executable!r}"
    said = []
    for seed, (imports, options) in enumerate([("os", "processes=1"), ("gymnasium, net", others)]):
        (folder := tmp_path / str(seed)).mkdir()
        (folder / "ledge.py").write_text(LEDGE)
        (folder / "net.py").write_text("")
        (folder / "policy.py").write_text("def act(seen): return int('a' in {'a', 'b', 'c'})")
        made = f"wp.from_gymnasium({source!r}, policy='policy.py:act', {options})"
        command = [
            sys.executable,
            "-c",
            f"import {imports}, wamprobe_jax as wp; print({made}.recipe)",
        ]
        variables = os.environ | {"PYTHONHASHSEED": str(seed)}
        said.append(subprocess.check_output(command, cwd=folder, env=variables, text=True))
    assert said[0] == said[1]
    assert "repeatable" not in said[0]


@slow
def test_a_policy_is_hashed_for_each_run_or_else_noted():
    held = [0]

    def policy(seen):
        return held[0] if seen[0] > 99 else 1

    with wp.from_gymnasium("CartPole-v1", policy=policy, processes=1) as env:
        before = env.refreshed().recipe
        held[0] = 1
        assert changes(before, env.refreshed().recipe) == {"policy"}
        held.append(threading.Lock())
        assert env.refreshed().recipe["repeatable"] is False
        assert "policy of CartPole-v1 cannot be hashed (cannot pickle '_thread.lock" in env.notes[1]


@pytest.mark.parametrize(
    "text",
    [
        "W = np.full(9999, 0.); W[5000] = {}\ndef act(x): return W @ x",
        "def act(x, gain={}): return gain * x",
        "act = functools.partial(np.multiply, {})",
        "act = jax.jit(lambda x, w=jax.numpy.ones(2) * {}: jax.nn.relu(w * x))",
        "@functools.cache\ndef gain(): return {}\ndef act(x): return [gain() for _ in x]",
        "@dataclasses.dataclass\nclass A:\n  w: int\n  @property\n  def v(self): return A\n"
        "  def act(self, x): return self.v\nact = A({}).act",
        "def act(x):\n  import helper\n  return helper.GAIN  # {}",
        "import helper\ndef act(x): return helper.GAIN  # {}",
        "PATH = __file__.replace('policy', 'helper')\ndef act(x): return open(PATH)  # {}",
        pytest.param(
            "import torch\nnet = torch.nn.Linear(1, 1, bias=False); net.weight.data[:] = {}\n"
            "@torch.no_grad()\ndef act(x): return net(x)",
            marks=slow,
        ),
    ],
)
@pytest.mark.integration
def test_a_fingerprint_follows_a_value_wherever_it_is_kept(tmp_path, text):
    found = []
    for place, value in enumerate((1, 1, 2)):
        (folder := tmp_path / str(place)).mkdir()
        (folder / "helper.py").write_text(f"GAIN = {value}")
        imports = "import dataclasses, functools, jax, numpy as np\n"
        (folder / "policy.py").write_text(imports + text.format(value))
        found.append(fingerprint(load_user_object(f"{folder}/policy.py:act")))
    assert found[0].obstacle is None
    assert found[0] == found[1] != found[2]


def test_past_the_end_a_policys_branch_has_its_episodes_first_actions(toys):
    def rising(seen):
        return np.float32([[0.5 + seen[0] / 40]])

    with wp.from_gymnasium(toys.limited(toys.Drift), policy=rising, processes=1) as env:
        starts = env.starts(np.uint32([[0, 1], [4, 5]]), "test", np.arange(2), 40)
        rolled = env.rollout(starts.state, starts.expert_actions[:, None])
        np.testing.assert_array_equal(env.expert_actions(starts.state, 40), starts.expert_actions)
    ends = (rolled.terminated | rolled.truncated)[:, 0].argmax(1) + 1
    for state, actions, end in zip(starts.state, starts.expert_actions, ends, strict=True):
        np.testing.assert_array_equal(actions[end : end + 3], state.address.actions[:3])


@slow
def test_a_closed_loop_takes_nothing_from_a_log(ledge):
    log = [{"actions": np.ones(5, int), "seed": 0}]
    with wp.from_gymnasium(f"{ledge}:Ledge", stored=log, processes=1) as env:
        assert (env.has_behaviour, env.max_contexts("test")) == (True, 2)
        result = wp.mpc("oracle", env, episodes=5, horizon=2, bootstrap=20)
    assert "behaviour" not in result.summary["results"]["Ledge"]
    said = result.summary["benchmarks"]["Ledge"]
    assert said["recipe"]["contexts"] == 5
    assert said["recipe"]["simulators"][0]["actions"] == "random"
    assert not any("log" in note for note in said["notes"])


@slow
def test_a_benchmark_file_names_a_class_beside_it(ledge):
    file = ledge.with_name("ledge.yaml")
    file.write_text("source: gym:ledge.py:Ledge\noptions: {make: {penalty: 7}, processes: 1}")
    assert wp.suite(str(file), contexts=8).rewards.min() == 1 - 7
