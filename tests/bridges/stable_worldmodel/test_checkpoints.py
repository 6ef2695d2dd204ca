"""Opening checkpoints: what is known before the weights load, and what is refused."""

import doctest
import json
import sys

import pytest
import torch

import wamprobe_jax as wp
from wamprobe_jax.bridges.stable_worldmodel import building, lewm, tdmpc2, upstream
from wamprobe_jax.core.errors import MissingExtraError
from wamprobe_jax.toysim.pointmass import PointMass

ACTIONS = {"axes": ["x", "y"], "unit": "normalised", "frame": "world"}
Z_SCORED = ACTIONS | {"mean": 0, "std": 1}
OPTIONS = {"actions": ACTIONS, "observations": {"state": {"mean": 0, "std": 1}}}
TASK = PointMass().task


@pytest.fixture
def folder(tmp_path, example):
    """An untrained TD-MPC2, with a bare config."""
    config = {"action_dim": 2, "extra_dims": {"state": 50}, "wm": example["TDMPC2"]}
    module = upstream.upstream("wm.tdmpc2").TDMPC2(tdmpc2.Settings(config))
    torch.save(module.state_dict(), tmp_path / "weights.pt")
    (tmp_path / "config.json").write_text(json.dumps(config))
    return tmp_path


def fingerprint(**options):
    model = tdmpc2.load(**OPTIONS | options)
    try:
        return model.fingerprint(TASK)
    finally:
        model.close()


def test_the_docstrings_examples():
    assert doctest.testmod(building) == (0, 1)


def test_doctor_finds_a_mismatch_with_no_readable_weights(folder, cli):
    (folder / "weights.pt").write_bytes(b"")
    options = OPTIONS | {"checkpoint_path": "."}
    entry = {"source": f"{tdmpc2.__name__}:load", "options": options}
    (folder / "model.yaml").write_text(json.dumps(entry))
    code, out, _ = cli("doctor", "--benchmark=pointmass", f"--model={folder}/model.yaml")
    assert code == 3
    assert "its state size is 50" in out


def test_doctor_finds_actions_in_another_unit(folder, cli, example):
    (folder / "config.json").write_text(json.dumps(example["LEWM"]))
    options = {"checkpoint_path": ".", "actions": Z_SCORED | {"unit": "mm"}}
    entry = {"source": f"{lewm.__name__}:load", "options": options}
    (folder / "model.yaml").write_text(json.dumps(entry))
    code, out, _ = cli("doctor", "--benchmark=pointmass", f"--model={folder}/model.yaml")
    assert code == 3
    assert "unit is 'mm', and the task's is 'normalised'" in out


def test_a_lewm_manifest_follows_from_its_config(folder, example):
    (folder / "config.json").write_text(json.dumps(example["LEWM"]))
    found = lewm.load(checkpoint_path=folder, actions=Z_SCORED, frames=3).capabilities
    assert (found.actions_per_frame, found.history, found.resolution) == (2, 5, (32, 32))
    for options, message in [
        ({}, "Give the option `actions`"),
        ({"actions": ACTIONS}, "mean and std"),
        ({"actions": Z_SCORED | {"axes": list("xyz")}}, "not a whole number of actions"),
        ({"actions": Z_SCORED, "frames": 4}, "from 1 to 3"),
    ]:
        with pytest.raises(wp.InputError, match=message):
            lewm.load(checkpoint_path=folder, **options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"observations": None}, r"vector inputs \['state'\]"),
        ({"observations": {"state": {"mean": [0, 0], "std": 1}}}, "50 finite numbers"),
        ({"observations": {"state": {"mean": 0, "std": 1, "columns": [0]}}}, "50 column numbers"),
        ({"actions": ACTIONS | {"axes": ["x"]}}, "takes actions of 2 numbers"),
        ({"hub_name": "a/b"}, "either checkpoint_path"),
        ({"device": "cuda:99"}, "finds no device"),
    ],
)
def test_bad_options_are_named(folder, options, message):
    with pytest.raises(wp.InputError, match=message):
        fingerprint(checkpoint_path=folder, **options)


def test_the_wrong_kind_of_checkpoint_or_several_are_named(folder):
    with pytest.raises(wp.InputError, match="this kind of model"):
        lewm.load(checkpoint_path=folder, actions=Z_SCORED)
    (folder / "older.pt").touch()
    with pytest.raises(wp.InputError, match="several checkpoints"):
        fingerprint(checkpoint_path=folder)
    assert fingerprint(checkpoint_path=folder / "weights.pt")


def test_weights_must_fit_exactly_and_decide_the_fingerprint(folder):
    file, before = folder / "weights.pt", fingerprint(checkpoint_path=folder)
    weights = torch.load(file)
    torch.save(weights | {"scale.value": torch.ones(1)}, file)
    assert fingerprint(checkpoint_path=folder) != before
    for saved, message in [
        ({k: v for k, v in weights.items() if k != "scale.value"}, "lacks scale.value"),
        (weights | {"spare": torch.ones(1)}, "has no spare"),
        (weights | {"scale.value": torch.ones(2)}, r"is \(2,\), not \(1,\)"),
        ({"state_dict": weights}, "nothing around it"),
        (torch.nn.Linear(1, 1), "holds more than tensors"),
    ]:
        torch.save(saved, file)
        with pytest.raises(wp.InputError, match=message):
            fingerprint(checkpoint_path=folder)
    file.write_bytes(file.read_bytes()[:500])
    with pytest.raises(wp.InputError, match="is damaged"):
        fingerprint(checkpoint_path=folder)


def test_a_config_cannot_name_a_function_to_run(tmp_path, example):
    made = tmp_path / "made"
    with pytest.raises(wp.InputError, match="may not run code"):
        building.build(example["LEWM"] | {"encoder": {"_target_": "os.mkdir", "path": str(made)}})
    assert not made.exists()
    with pytest.raises(wp.InputError, match="Unknown ViT setting"):
        building.build(example["LEWM"]["encoder"] | {"attn_implementation": "eager"})


def test_a_hub_name_needs_only_its_config_at_first(folder, monkeypatch):
    constants = pytest.importorskip("huggingface_hub.constants")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(folder / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    repository, commit = folder / "hub" / "models--lab--tiny", "a" * 40
    (snapshot := repository / "snapshots" / commit).mkdir(parents=True)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(commit)
    expected = fingerprint(checkpoint_path=folder)
    (folder / "config.json").rename(snapshot / "config.json")
    assert tdmpc2.load(hub_name="lab/tiny", **OPTIONS).capabilities.state_size == 50
    with pytest.raises(wp.InputError, match=r"Cannot download weights\.pt of lab/tiny"):
        fingerprint(hub_name="lab/tiny")
    (folder / "weights.pt").rename(snapshot / "weights.pt")
    assert fingerprint(hub_name="lab/tiny") == expected


def test_only_the_pinned_release_is_imported_and_it_leaves_no_trace(monkeypatch):
    before = {name for name in sys.modules if name.startswith(upstream.PACKAGE)}
    assert upstream.upstream.__wrapped__("wm.lewm").LeWM
    assert {name for name in sys.modules if name.startswith(upstream.PACKAGE)} == before
    monkeypatch.setattr(upstream, "VERSION", "0.0.1")
    with pytest.raises(MissingExtraError, match=r"0\.0\.1, not 0\.1\.1"):
        upstream.upstream.__wrapped__("wm.lewm")
