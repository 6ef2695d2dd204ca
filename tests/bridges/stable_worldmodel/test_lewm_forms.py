"""The folders that upstream's trainers and the hub hold, with the same weights in each."""

import json

import numpy as np
import pytest
import torch
import yaml

import wamprobe_jax as wp
from wamprobe_jax.bridges.environments.description import action_spec
from wamprobe_jax.bridges.stable_worldmodel import building, lewm
from wamprobe_jax.evaluation.loading import load_model
from wamprobe_jax.runtime.config import ModelConfig

h5py = pytest.importorskip("h5py")
pytest.importorskip("transformers")
DATA = {"dataset": {"name": "tworoom.h5", "frameskip": 2}}
ACTIONS = {"mean": [2, 0], "std": [1, 2]}
SPEC = action_spec("TwoRoom-v1", low=[-1, -1], high=[1, 1])


@pytest.fixture(scope="module")
def module(example):
    return building.build(example["LEWM"]).eval()


@pytest.fixture
def folder(tmp_path, module, monkeypatch):
    """In upstream's home, beside a dataset whose actions have the statistics ACTIONS."""
    monkeypatch.setenv("STABLEWM_HOME", str(tmp_path))
    (tmp_path / "datasets").mkdir()
    with h5py.File(tmp_path / "datasets" / "tworoom.h5", "w") as file:
        file["action"] = np.array([[1, -2], [2, 0], [np.nan, np.nan], [3, 2]])
    (made := tmp_path / "checkpoints" / "lewm").mkdir(parents=True)
    torch.save(module.state_dict(), made / "weights_epoch_10.pt")
    return made


def named(name):
    return load_model(ModelConfig(source=f"lewm:{name}")).model


def le_wm(config):
    text = json.dumps(config).replace("stable_worldmodel.wm.lewm.LeWM", "jepa.JEPA")
    text = text.replace("stable_worldmodel.wm.lewm.", "").replace(".Predictor", ".ARPredictor")
    return json.loads(text)


def sizes_alone(config):
    left_out = ("_target_", "norm_fn", "use_mask_token")
    parts = {name: part for name, part in config.items() if isinstance(part, dict)}
    return {n: {k: v for k, v in part.items() if k not in left_out} for n, part in parts.items()}


def unresolved(config):
    encoder = config["encoder"] | {"image_size": "${wm.side}"}
    whole = {"wm": {"side": "${side}", "steps": "${eval:'1 + 3'}"}, "side": 32, "data": DATA}
    return whole | {"model": config | {"encoder": encoder}}


FORMS = {
    "stable-worldmodel": lambda own: {"config.json": {"model": own, "data": DATA, "seed": 1}},
    "le-wm": lambda own: {"config.json": le_wm(own), "config.yaml": unresolved(le_wm(own))},
    "sizes-alone": lambda own: {"config.json": sizes_alone(own), "config.yaml": {"data": DATA}},
    "yaml-alone": lambda own: {"config.yaml": unresolved(own)},
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_loads_with_no_options(folder, example, module, form):
    for name, content in FORMS[form](example["LEWM"]).items():
        (folder / name).write_text((json.dumps if "json" in name else yaml.safe_dump)(content))
    (folder / "weights_epoch_9.pt").touch()  # Text would sort it last.
    model = named(folder)
    assert model.capabilities.trained_on == ("swm:TwoRoom-v1",)
    assert model.capabilities.actions_per_frame == 2
    assert model.space.converter(SPEC)(np.float32([3, 4])).tolist() == [1, 2]
    frames = np.random.default_rng(0).integers(256, size=(1, 1, 32, 32, 3), dtype=np.uint8)
    pixels = (frames / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    expected = module.encode({"pixels": torch.tensor(pixels).movedim(-1, 2)})["emb"].detach()
    found = model.encode(wp.Observation(frames={"render": frames}))
    np.testing.assert_allclose(found, expected, atol=1e-5)  # float32's rounding.


def test_what_does_not_fit_is_named(folder, example):
    def opened(**whole):
        (folder / "config.json").write_text(json.dumps({"model": example["LEWM"], **whole}))
        return named(folder)

    wider = example["LEWM"] | {"action_encoder": {"input_dim": 10, "emb_dim": 32}}
    five = {"dataset": DATA["dataset"] | {"frameskip": 5}}
    with pytest.raises(
        wp.InputError, match=r"patch_embed.weight is \(10, 4, 1\), not \(10, 10, 1\)"
    ):
        opened(model=wider, data=five).model.fingerprint(None)
    (folder.parents[1] / "datasets" / "pusht.lance").mkdir()
    for whole, message in [
        ({}, "`dataset_path`"),
        ({"data": {"dataset": {"name": "gone.h5"}}}, "names 'gone.h5'"),
        ({"data": {"dataset": {"name": "pusht.lance"}}}, "a folder, such as a Lance table"),
        ({"data": five}, "4 action numbers for each frame, which is not 5 actions"),
        ({"model": {"encoder": "${eval:'1'}"}}, "no plain value"),
        ({"model": {"encoder": "${a}"}, "a": "${a}"}, "refers deeper"),
    ]:
        with pytest.raises(wp.InputError, match=message):
            opened(**whole)
    with pytest.raises(wp.InputError, match="may not run code"):
        opened(model=example["LEWM"] | {"_target_": "jepa.Other"}, data=DATA).model.fingerprint(
            None
        )


def test_a_published_name_brings_its_environment_and_statistics(folder, example, monkeypatch):
    constants = pytest.importorskip("huggingface_hub.constants")
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(folder / "hub"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    repository, commit = folder / "hub" / "models--quentinll--lewm-reacher", "a" * 40
    (snapshot := repository / "snapshots" / commit).mkdir(parents=True)
    (repository / "refs").mkdir()
    (repository / "refs" / "main").write_text(commit)
    (snapshot / "config.json").write_text(json.dumps(example["LEWM"]))
    (folder / "weights_epoch_10.pt").rename(snapshot / "weights.pt")
    for model in map(named, ("quentinll/lewm-reacher", snapshot)):
        assert model.capabilities.trained_on == ("swm:ReacherDMControl-v0",)
        assert model.space.std == pytest.approx([3**-0.5] * 2, abs=1e-4)
        assert model.model.fingerprint(None)
    dataset = folder.parents[1] / "datasets" / "tworoom.h5"
    assert lewm.load(hub_name="quentinll/lewm-reacher", dataset_path=dataset).space.std == [1, 2]
    assert lewm.load(hub_name="quentinll/lewm-reacher", actions=ACTIONS).space.axes == ("a0", "a1")
