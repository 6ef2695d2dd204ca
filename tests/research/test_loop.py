"""The research loop from `new` to `final`, with small hand-written models."""

import csv
import json
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest

import wamprobe_jax as wp
from wamprobe_jax.research.records import read_record
from wamprobe_jax.research.scoring import score_held_out

pytestmark = pytest.mark.integration
PACKAGE = Path(wp.__file__).parent
CRASH = "def train(data, output, seconds):\n    open(data / 'nothing')\n\nload = None\n"


def test_a_task_goes_from_new_to_final_with_an_improvement_and_a_crash(task, made, tmp_path):
    val = wp.suite(task.folder / "data", split="val")
    moved = task.folder / "data", task.folder / "held_out"
    code, still, _ = task.attempt(task.still, "--note", "stand still")
    # Standing still errs by the distance that the effector has gone.
    effector = val.task.layout.columns("effector")
    gone = np.linalg.norm((val.futures - val.initial[:, None, None])[..., effector], axis=-1)
    assert (code, still["last"]["score"]) == (0, pytest.approx(gone.mean(), rel=1e-4))
    assert 0 < float((task.folder / "experiments/001/model/seconds.txt").read_text()) < 600

    code, crashed, _ = task.attempt(CRASH)
    assert (code, crashed["last"]["status"], crashed["best"]["try"]) == (4, "crashed", 1)
    code, better, _ = task.attempt(task.example, "--note", "least squares")
    assert (code, better["best"]["try"]) == (0, 3)
    assert better["best"]["score"] < still["last"]["score"] / 2
    spent = sum(own["seconds"] for own in better["tries"])
    assert better["seconds_left"] == pytest.approx(6 * 3600 - spent)
    with (task.folder / "summary.tsv").open(newline="") as stream:
        rows = list(csv.DictReader(stream, delimiter="\t"))
    assert [(row["status"], row["best_try"]) for row in rows] == [
        ("scored", "1"),
        ("crashed", "1"),
        ("scored", "3"),
    ]
    assert (task.folder / "experiments/002/train.py").read_text() == CRASH

    assert "Try 2 has no score" in task.run("final", "--try", 2)[2]
    weights = task.folder / "experiments/003/model/weights.npy"
    kept = weights.read_bytes()
    np.save(weights, np.zeros_like(np.load(weights)))
    code, _, err = task.run("final")
    assert (code, "the model in experiments/003 is not" in err) == (1, True)
    weights.write_bytes(kept)

    task.folder = task.folder.rename(tmp_path / "moved again")
    (task.folder / "train.py").write_text(CRASH)  # The recorded copy is what counts.
    unfinished = (task.folder / "task.json").read_bytes()
    code, done, _ = task.run("final")
    assert (code, done["finished"], done["final"]["chosen"]) == (0, True, 3)
    assert done["final"]["counterfactual"]["metrics"]["cda"]["mean"] > 0.9
    stored = wp.Result.load(task.folder / "final/test")
    assert stored.scalars()["pointmass/try-3/ade"] == done["final"]["test"]["score"]
    assert set(stored.per_context["split"].to_pylist()) == {"test"}
    code, out, _ = task.cli("research", "status", task.folder)
    assert (code, f"Verdict: it {done['final']['test']['verdict']}." in out) == (0, True)
    for command in ("try", "final"):
        code, _, err = task.run(command)
        assert (code, "The task is finished" in err) == (2, True)
    assert not task.files_that_name(made, *moved, tmp_path, PACKAGE, f"{sys.prefix}/lib")

    (task.folder / "task.json").write_bytes(unfinished)
    code, _, err = task.run("final")
    assert (code, "a final scoring that task.json does not list" in err) == (1, True)


def test_a_model_that_fails_on_some_contexts_gets_no_score(task):
    val = wp.suite(task.folder / "data", split="val")
    middle = float(np.median(val.initial[:, 0]))
    picky = f"lambda state, action: state / (state[0] < {middle})"
    code, found, _ = task.attempt(task.still.replace("lambda state, action: state", picky))
    assert (code, found["last"]["status"], found["best"]) == (4, "model_failed", None)
    assert f"failed on {len(val) // 2} of {len(val)} contexts" in found["last"]["message"]
    assert "No try has a score" in task.run("final")[2]


def test_a_game_ends_with_its_scenarios_and_a_verdict_on_its_branches(cli, drive, tmp_path):
    pytest.importorskip("flax")
    sizes = ["--episodes", 4, "--contexts", 16]
    code, out, _ = cli("research", "new", "--benchmark", "arcade-pong", "--output", "a", *sizes)
    assert (code, "long_horizon_score, and higher is better" in out) == (0, True)
    task = drive(tmp_path / "a")
    instructions = (task.folder / "instructions.md").read_text()
    assert ("0.1 c1 + 0.2 c10 + 0.7 c20" in instructions, ".md#" in instructions) == (True, False)
    assert sorted(own.stem for own in task.folder.glob("data/*.parquet")) == ["train", "val"]
    code, tried, _ = task.attempt(task.still)
    assert (code, tried["last"]["score"]) == (0, pytest.approx(tried["baseline"]))
    code, done, _ = task.run("final")
    assert (code, done["final"]["counterfactual"]["verdict"]) == (0, "ignores the action")
    for split in ("test", "scenario"):
        options = {"split": split, "max_contexts": 16, "metrics": "long_horizon_*"}
        direct = wp.evaluate("copy-last", task.folder / "held_out", **options).scalars()
        expected = direct["held_out/copy-last/long_horizon_score"]
        assert done["final"][split]["score"] == pytest.approx(expected)

    # A model that cannot run on the game's branches keeps its other scores.
    short = wp.from_jax(lambda state, action: state, max_horizon=1)
    load = iter(["copy-last", "copy-last", short]).__next__
    partial = score_held_out(load, 1, task.folder, read_record(task.folder).settings)
    assert partial.test.score == pytest.approx(done["final"]["test"]["score"])
    assert (partial.counterfactual, "horizon" in partial.notes[0]) == (None, True)

    # The same episodes, as someone else's folder.
    theirs = shutil.copytree(task.folder / "data", tmp_path / "theirs")
    new = ["research", "new", "--benchmark", theirs, "--output", "b", "--contexts", 16, "--json"]
    assert "has no test.parquet" in cli(*new)[2]
    shutil.copy(task.folder / "held_out/test.parquet", theirs)
    code, out, _ = cli(*new)
    assert (code, json.loads(out)["baseline"]) == (0, tried["baseline"])
