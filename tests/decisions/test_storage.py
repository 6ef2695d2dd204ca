"""A decision suite in the cache, as a dataset, and in a run's files."""

import json
import runpy
from pathlib import Path

import numpy as np
import pytest

import wamprobe_jax as wp

TESTS = Path(__file__).parent.parent
SIZES = {"contexts": 64, "branches": 4, "horizon": 3}
FLAGS = [word for name, size in SIZES.items() for word in (f"--{name}", size)]
QUICK = ["--model", "action-only", "--metrics", "decision_regret,chance_regret", "--bootstrap", 20]
# Each setting changes the world in a way that no hash of its source sees.
WORLD = f"""
import os
import runpy

import numpy as np

Walk = runpy.run_path({str(TESTS / "episodic.py")!r})["Walk"]


class Steered(Walk):
    has_behaviour = True

    def __init__(self):
        super().__init__(discrete=True)

    def expert_actions(self, state, horizon):
        ahead = np.nan_to_num(state)[:, :1] - np.arange(horizon)[None]
        return np.int32(ahead <= float(os.environ.get("AIM", 0)))[..., None]

    def episode_starts(self, keys, *others):
        return super().episode_starts(keys + np.uint32(os.environ.get("SHIFT", 0)), *others)

    def rollout(self, state, actions):
        rolled = super().rollout(state, actions)
        return rolled._replace(rewards=rolled.rewards * float(os.environ.get("PAY", 1)))
"""


@pytest.fixture
def world(tmp_path):
    (tmp_path / "world.py").write_text(WORLD)
    return f"{tmp_path / 'world.py'}:Steered"


def values(world, **options):
    return wp.suite(world, branching="decisions", **SIZES, **options).values


def test_a_cached_suite_is_reused_and_a_damaged_one_is_rebuilt(world, tmp_path, caplog):
    first = values(world, cache=tmp_path)
    (entry,) = (tmp_path / "decisions").iterdir()
    assert "Reused" not in caplog.text
    np.testing.assert_array_equal(values(world, cache=tmp_path), first)
    assert "Reused 64 cached decisions of walk" in caplog.text
    whole = entry.read_bytes()
    entry.write_bytes(whole[:-100])
    np.testing.assert_array_equal(values(world, cache=tmp_path), first)
    assert "damaged" in caplog.text
    assert entry.stat().st_size == len(whole)
    assert not np.array_equal(values(world, cache=tmp_path, seed=1), first)


@pytest.mark.parametrize(("name", "value"), [("PAY", "2"), ("AIM", "-1"), ("SHIFT", "99999999")])
@pytest.mark.integration
def test_a_world_that_changed_unseen_is_not_reused(world, tmp_path, monkeypatch, name, value):
    before = values(world, cache=tmp_path)
    monkeypatch.setenv(name, value)
    after = values(world, cache=tmp_path)
    assert not np.array_equal(after, before)
    np.testing.assert_array_equal(after, values(world))


def test_a_world_with_no_source_file_is_not_cached(world, tmp_path):
    values(runpy.run_path(str(tmp_path / "world.py"))["Steered"](), cache=tmp_path)
    assert not (tmp_path / "decisions").exists()


def test_it_is_built_reopened_scored_again_and_compared(world, cli):
    def regret(folder):
        (model,) = json.loads(Path(folder, "summary.json").read_text())["results"]["walk"].values()
        return model["metrics"]["decision_regret"]

    live = ["--benchmark", world, "--branching", "decisions", *FLAGS]
    code, printed, _ = cli("run", *live, *QUICK, "--output", "live")
    assert code == 0
    assert "decision_regret by progress along the episode" in printed
    assert "Where along the task it goes wrong" in Path("live/report.html").read_text()
    assert cli("benchmark", "build", *live, "--output", "data")[0] == 0
    assert cli("benchmark", "validate", "data")[0] == 0
    assert cli("run", "--benchmark", "data", *QUICK, "--output", "stored")[0] == 0
    assert cli("score", "--predictions", "live/predictions", "--output", "saved")[0] == 0
    assert regret("live")["mean"] > 0
    assert regret("live") == regret("stored") == regret("saved")
    comparison = wp.compare("live", "stored", metrics="decision_regret")
    assert [(row["n"], row["difference"]) for row in comparison.comparisons] == [(64, 0)]
    summary = json.loads(Path("stored/summary.json").read_text())["benchmarks"]["walk"]
    assert summary["resampled_by"] == "episode"
    assert "follow its expert or policy" in " ".join(summary["notes"])

    def entries(*flags):
        lines = cli("cache", *flags)[1].splitlines()
        return next(int(line.split()[1]) for line in lines if line.startswith("decisions"))

    assert (entries(), entries("--prune")) == (1, 0)
