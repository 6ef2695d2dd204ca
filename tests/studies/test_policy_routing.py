import csv
import json
import shlex
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import yaml

from wamprobe_jax.core.errors import InputError
from wamprobe_jax.studies.policy_routing import _gain
from wamprobe_jax.studies.run import run_study

LOCK = Path(__file__).parents[1] / "routing" / "lock.py"
SMALL = {"episodes": 64, "training_seeds": 2, "roots": 16, "bootstrap": 200}


@pytest.mark.integration
def test_a_stopped_study_resumes_with_its_finished_seed(tmp_path, caplog):
    keys = SMALL | {
        "problem": f"{LOCK}:PROBLEM",
        "families": [f"{LOCK}:{name}" for name in ("ZERO", "ONE", "JAMS")],
        "hand_over": {"perform": "one"},
        "budgets": [2],
        "continuations": 3,
        "training_steps": 50,
    }

    def stop(what, done, total):
        if what.startswith("seed 2"):
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_study("policy-routing", output=tmp_path, progress=stop, **keys)
    stages = []
    resumed = run_study(
        "policy-routing", output=tmp_path, progress=lambda what, *_: stages.append(what), **keys
    )
    assert {stage.partition(":")[0] for stage in stages} == {"seed 2"}
    assert "Reused training seed 1" in caplog.text
    assert resumed.document == run_study("policy-routing", **keys).document


@pytest.mark.integration
def test_the_command_on_a_users_problem_with_a_family_that_raises(cli, tmp_path, page_faults):
    shutil.copy(LOCK, tmp_path)
    config = SMALL | {
        "hypothesis": "The coordinator opens every lock.",
        "problem": "lock.py:PROBLEM",
        "families": ["lock.py:ZERO", "lock.py:ONE", "lock.py:JAMS"],
        "hand_over": {"perform": "one", "post-manipulate": "one"},
        "budgets": [2, 27],
        "continuations": 27,
        "training_steps": 600,
    }
    Path("mine.yaml").write_text(yaml.safe_dump(config))
    code, _, error = cli("study", "policy-routing", "--config=mine.yaml", "--output=out")
    assert code == 0, error
    tables = json.loads(Path("out/study.json").read_text())["tables"]
    rates = {row["method"]: row["success (opened)"]["mean"] for row in tables["methods"]}
    # The code has both digits, so no family opens it alone. The hand-over suits a hint of 0.
    assert rates["coordinator"] == 1
    assert rates["zero only"] == rates["one only"] == rates["one choice per episode"] == 0
    assert 0.3 < rates["fixed hand-over"] < 0.7
    for row in tables["against"]:
        assert row["won"] == round(128 * (1 - rates[row["against"]])) == 128 - row["tied"]
        assert row["gain"]["mean"] == pytest.approx(row["won"] / 128)

    paired, unpaired, whole = (row["simulator steps"] for row in tables["budgets"])
    # Up to one scene more: an episode of three steps, or one for each of three families.
    assert 0 <= unpaired - paired <= 3
    assert 0 <= whole - paired <= 9
    assert len(tables["allocation"]) == 4
    with Path("out/tables/endings.csv").open(encoding="utf-8-sig") as file:
        assert [int(row["raised"]) > 0 for row in csv.DictReader(file)] == [False, False, True]
    assert "RuntimeError: jammed" in Path("out/report.html").read_text(encoding="utf-8")
    assert page_faults("out/report.html") == []


@pytest.mark.integration
def test_the_shipped_study_makes_every_comparison():
    sizes = SMALL | {"training_seeds": 1, "roots": 4, "training_steps": 20, "cloning_steps": 300}
    result = run_study("policy-routing", **sizes, demonstrations=64, scenes="validation")
    tables = result.document["tables"]
    assert [row["against"] for row in tables["against"]] == [
        "modular only",
        "end-to-end only",
        "fixed hand-over",
        "one choice per episode",
        "untrained coordinator",
        "unpaired coordinator",
    ]
    assert [row["continuations"] for row in tables["ucb_against_uniform"]] == [5, 10, 20, 50]
    assert tables["choices"][1]["calls of end-to-end"] == 0
    assert "not training noise" in result.outcome.notes[1]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"families": ["end-to-end", "modulr"]}, "Did you mean 'modular'"),
        ({"families": ["modular", f"{LOCK}:jam"]}, "must name a wamprobe_jax.routing.Family"),
        ({"hand_over": {"propose": "end-to-end"}}, "not allowed in the phase 'propose'"),
        ({"weights": {"success": 0.5}}, "sum to 1"),
        ({"problem": f"{LOCK}:PROBLEM"}, "only on pick-and-place"),
        ({"problem": "mjx-gasp"}, "Did you mean 'mjx-grasp'"),
        ({"writer": "agent", "run_blocks": True}, "on a manipulation problem"),
        ({"writer": "agent", "blocks_path": "blocks.json"}, "not both"),
        ({"model": ["copy-last"]}, "list it under `families`"),
        ({"families": ["modular", {"model": "oracle", "phase": []}]}, "Did you mean 'phases'"),
        ({"problem": "gym:MountainCar-v0"}, "needs its milestones"),
        (
            {"problem": f"{LOCK}:PROBLEM", "families": [f"{LOCK}:ZERO", f"{LOCK}:ONE"]},
            "set hand_over",
        ),
        ({"training_scenes": 9, "roots": 8}, "needs a root"),
    ],
)
def test_bad_settings_are_refused_before_any_training(changes, message):
    with pytest.raises(InputError, match=message):
        run_study("policy-routing", **changes, progress=lambda *_: pytest.fail("it trained"))


WRITER = """
import json, sys
request = json.load(sys.stdin)
with open("asked.txt", "a") as asked:
    print(request["family"], request["phase"], file=asked)
blocks = {
    ("modular", "perceive"): f"open({sys.argv[1]!r}, 'a'); perceive({request['item']!r})",
    ("modular", "propose"): "propose(estimate, 'pregrasp')",
    ("modular", "pre-manipulate"): "plan(proposal)",
    ("modular", "perform"): "policy()",
    ("end-to-end", "perceive"): "policy(",
    ("end-to-end", "pre-manipulate"): "raise ValueError('<b>=no</b>')",
}
print(blocks.get((request["family"], request["phase"]), "pass"))
"""


@pytest.mark.integration
def test_an_outside_writers_blocks_run_on_request_and_are_replayed_without_it(cli, tmp_path):
    Path("writer.py").write_text(WRITER)
    config = {
        "hypothesis": "Faulty blocks are failed edges.",
        "problem": "mjx-grasp",
        **{"episodes": 4, "training_seeds": 1, "roots": 2, "continuations": 2, "bootstrap": 200},
        **{"training_steps": 20, "demonstrations": 2, "cloning_steps": 20},
    }
    Path("mine.yaml").write_text(yaml.safe_dump(config))
    ran, study = tmp_path / "ran", ["study", "policy-routing", "--config=mine.yaml"]
    writer = "--writer=" + shlex.join([sys.executable, "writer.py", str(ran)])
    code, _, error = cli(*study, writer, "--output=out")
    assert (code, "--run-blocks" in error, Path("asked.txt").exists()) == (2, True, False)

    code, _, error = cli(*study, writer, "--run-blocks", "--output=out")
    assert code == 0, error
    assert len(Path("asked.txt").read_text().splitlines()) == 5 + 4
    tables = json.loads(Path("out/study.json").read_text())["tables"]
    errors = {(row["family"], row["phase"]): row["first error"] for row in tables["errors"]}
    assert "other family's call" in errors["modular", "perform"]
    assert "SyntaxError" in errors["end-to-end", "perceive"]
    assert "<b>=no" in errors["end-to-end", "pre-manipulate"]
    assert "<b>=no" not in Path("out/report.html").read_text(encoding="utf-8")
    paired, unpaired, _ = tables["budgets"]
    assert paired["scenes"] == unpaired["scenes"] == 1 < unpaired["scene visits"]
    assert 0 <= unpaired["simulator steps"] - paired["simulator steps"] < 50

    Path("writer.py").unlink()
    ran.unlink()
    replay = [*study, "--blocks-path=out/blocks.json", "--output=again"]
    assert (cli(*replay)[0], ran.exists()) == (2, False)
    assert (cli(*replay, "--run-blocks")[0], ran.exists()) == (0, True)
    assert json.loads(Path("again/study.json").read_text())["tables"] == tables


def test_four_scenes_cannot_make_a_gain_significant():
    settings = SimpleNamespace(training_seeds=1, seed=0, bootstrap=200, confidence=0.95)
    gain, p = _gain(settings, np.ones((1, 4), int))
    # Two of 16 sign patterns are as extreme. A share 1 - 0.025 ** (1 / 4) could all be losses.
    assert p == 2 / 16
    assert gain["ci"] == pytest.approx([1 - 2 * (1 - 0.025**0.25), 1], abs=1e-5)


def test_bad_stored_blocks_are_refused_before_the_folder_is_touched(tmp_path):
    path = tmp_path / "blocks.json"
    path.write_text('{"schema_version": 1, "task": "mjx-grasp", "blocks": {"modulr": {}}}')
    keys = {"problem": "mjx-grasp", "blocks_path": path, "run_blocks": True}
    with pytest.raises(InputError, match="Did you mean 'modular'"):
        run_study("policy-routing", output=tmp_path / "out", **keys)
    assert not (tmp_path / "out").exists()
