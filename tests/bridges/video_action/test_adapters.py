"""Our side of the StarWAM and FastWAM adapters, around networks that only record their calls."""

import dataclasses
import json
import os
import subprocess
import sys
import types
from pathlib import Path

import numpy as np
import pytest
import yaml
from PIL import Image

import wamprobe_jax as wp
from wamprobe_jax.bridges import fastwam, starwam
from wamprobe_jax.bridges.video_action import upstream
from wamprobe_jax.bridges.weights import load_whole, read_tensors
from wamprobe_jax.evaluation.trained_on import colours_of
from wamprobe_jax.runtime.config import resolve

torch = pytest.importorskip("torch")
SIDE = 32
ROOT = Path(__file__).parents[3]
# Every normalised action: past the range on x, and with the gripper opening, then closing.
CHUNK = np.float32([[2, 0, -1, 1, 0, 0, 0.2 if step < 4 else -0.2] for step in range(32)])


def nested(flat):
    document = {}
    for dotted, value in flat.items():
        *parents, leaf = dotted.split(".")
        inner = document
        for key in parents:
            inner = inner.setdefault(key, {})
        inner[leaf] = value
    return yaml.safe_dump(document)


class Network(torch.nn.Module):
    """Its video is the input image, with each frame's number in the green of every pixel."""

    def __init__(self, kind):
        super().__init__()
        self.kind, self.calls, self.backbone, self.has_encoder = kind, [], self, True

    def __setattr__(self, name, value):
        object.__setattr__(self, name, value)

    def has_text_encoder(self):
        return self.has_encoder

    def encode_prompt(self, prompt):
        self.prompt = prompt
        return torch.zeros(1, 4, 2), torch.ones(1, 4, dtype=torch.bool)

    def encode_text(self, prompts):
        return self.encode_prompt(*prompts)

    def infer_action(self, **arguments):
        self.calls.append(arguments)
        chunk = torch.tensor(CHUNK)
        return chunk[None] if self.kind == "starwam" else {"action": chunk}

    def infer_joint(self, **arguments):
        self.calls.append(arguments)
        count = arguments["num_video_frames"]
        video = arguments["input_image"][:, :, None].repeat(1, 1, count, 1, 1)
        video[0, 1] = torch.arange(count)[:, None, None] / 127.5 - 1
        if self.kind == "starwam":
            return {"video": video, "action": torch.tensor(CHUNK)[None]}
        frames = ((video[0].permute(1, 2, 3, 0) + 1) * 127.5).round().byte().numpy()
        return {"video": list(map(Image.fromarray, frames)), "action": torch.tensor(CHUNK)}


@pytest.fixture(params=["starwam", "fastwam"])
def setup(request, tmp_path, ranges, monkeypatch):
    """`make(changed settings, **options)` builds the adapter, and `loads` lists its networks."""
    kind, loads = request.param, []
    options = {"upstream_path": tmp_path, "backbone_path": tmp_path, "check_commit": False}
    options |= {"checkpoint_path": tmp_path / "policy.pt", "stats_path": tmp_path / "stats.json"}
    if kind == "starwam":
        adapter, empty = starwam.StarWAM, [*starwam._BACKBONE.values(), *starwam._TEXT.values()]
        stats = {name: {"min": low, "max": high} for name, (low, high) in ranges.items()}
        sizes = {"framework.chunk_size": 32, "inference.num_inference_steps": 8}
        sizes |= {"data.num_frames": 33, "data.action_freq_ratio": 4, "data.text_len": 4}
        needed = {key: allowed[0] for key, allowed in starwam._NEEDED.items()}
        documents = {starwam.MOT_RECIPE: {**needed, **sizes, "data.video_size": [SIDE, SIDE]}}
    else:
        adapter = fastwam.FastWAM
        empty = [fastwam.AUTOENCODER, fastwam.TEXT_ENCODER, fastwam.TOKENIZER]
        stats = {
            name: {"default": {"global_min": low, "global_max": high}}
            for name, (low, high) in ranges.items()
        }
        sizes = {"train.num_frames": 33, "train.action_video_freq_ratio": 4}
        sizes |= {"train.context_len": 4, "train.video_size": [SIDE, 2 * SIDE]}
        documents = {
            fastwam.MODEL_CONFIG: fastwam._MODEL_NEEDS,
            fastwam.DATA_CONFIG: fastwam._DATA_NEEDS | sizes,
        }
    for name in [*empty, *documents, "policy.pt"]:
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    options["stats_path"].write_text(json.dumps(stats))
    monkeypatch.setattr(adapter, "load", lambda self: loads.append(Network(kind)) or loads[-1])

    def make(changes=(), **changed):
        for name, flat in documents.items():
            own = {key: value for key, value in dict(changes).items() if key in flat}
            (tmp_path / name).write_text(nested(flat | own))
        return adapter(**options | changed)

    return types.SimpleNamespace(kind=kind, make=make, loads=loads, options=options)


def test_the_manifest_needs_no_weights(setup):
    declared = setup.make().capabilities
    assert (declared.takes_actions, declared.proposes_actions) == (False, True)
    assert (declared.cameras, declared.resolution) == (("agentview", "wrist"), (SIDE, SIDE))
    assert declared.frame_steps(declared.max_horizon) == (4, 8, 12, 16, 20, 24, 28, 32)
    assert not setup.loads


def test_it_declares_libero_and_its_colours(setup):
    assert setup.make().capabilities.trained_on == ("libero",)
    assert colours_of(setup.make().capabilities) is None
    assert colours_of(setup.make(colours="linear").capabilities) == "linear"
    with pytest.raises(wp.InputError, match="Unknown kind of colours"):
        setup.make(colours="bright")


def test_what_the_network_is_given(setup, libero_request):
    asked = libero_request(SIDE, steps=3)
    setup.make().predict_action(asked)
    (network,) = setup.loads
    assert [call["seed"] for call in network.calls] == [1, 2, 3, 4]
    call, frames = network.calls[2], asked.observation.frames
    assert call["input_image"].shape == (1, 3, SIDE, 2 * SIDE)
    for camera, column in (("agentview", SIDE - 1), ("wrist", 2 * SIDE - 1)):
        corner = frames[camera][1, 0, 5, 0] / 127.5 - 1
        np.testing.assert_allclose(call["input_image"][0, :, 5, column], corner, atol=1e-6)
    # 200 degrees stays 200, and does not become -160.
    turn = (np.radians(200) - 2.5) / 1.5
    np.testing.assert_allclose(call["proprio"], [[0.5, -1, 0, turn, 0, 0, 1, 0]], atol=1e-6)
    assert network.prompt.endswith("executing the following instruction: turn on the stove")
    sizes = ("action_horizon", "num_video_frames", "num_inference_steps")
    assert [call[name] for name in sizes] == [32, 9, 3]
    assert call["context_mask"].dtype == torch.bool
    assert "action" not in call
    if setup.kind == "fastwam":
        assert (call["prompt"], call["test_action_with_infer_action"]) == (None, False)


@pytest.mark.parametrize("video", [True, False])
def test_actions_come_back_in_liberos_units(setup, libero_request, video):
    model = setup.make(video=video)
    actions = model.predict_action(libero_request(SIDE)).actions
    assert actions.shape == (2, 2, 8, 7)
    # Only StarWAM clips before it scales.
    x = 1 if setup.kind == "starwam" else 2
    np.testing.assert_allclose(actions[1, 1, 0], [x, -0.25, -0.5, 0.25, 0, 0, -1], atol=1e-6)
    assert actions[0, 0, :, 6].tolist() == [-1] * 4 + [1] * 4
    assert model.capabilities.future == ("pixels" if video else "none")


def test_the_video_is_our_first_camera_from_the_same_inference(setup, libero_request):
    model, asked = setup.make(), libero_request(SIDE)
    model.predict_action(asked)
    output = model.predict_future(asked)
    assert (len(setup.loads[0].calls), output.steps) == (4, (0, 4, 8))
    assert output.future.shape == (2, 2, 1, 3, SIDE, SIDE, 3)
    seen = asked.observation.frames["agentview"][1, 0]
    np.testing.assert_array_equal(output.future[1, 0, 0, 2, ..., ::2], seen[..., ::2])
    assert output.future[0, 0, 0, :, 0, 0, 1].tolist() == [0, 1, 2]

    model.predict_action(asked)
    model.predict_future(dataclasses.replace(asked, seeds=asked.seeds + 10))
    assert [call["seed"] for call in setup.loads[0].calls[8:]] == [11, 12, 13, 14]


def test_a_broken_gripper_output_is_not_rounded_to_a_valid_one(setup, libero_request, monkeypatch):
    monkeypatch.setitem(globals(), "CHUNK", np.where(np.arange(7) == 6, np.nan, CHUNK))
    assert np.isnan(setup.make().predict_action(libero_request(SIDE)).actions[..., 6]).all()


def test_entries_share_weights_until_a_file_changes(setup, monkeypatch):
    assert setup.make().fingerprint(None) is None
    monkeypatch.setattr(upstream, "clean_commit", lambda checkout: "abc")
    first, second = setup.make(), setup.make(video=False)
    before = first.fingerprint(None)
    assert first.network is second.network
    setup.options["checkpoint_path"].write_bytes(b"retrained")
    assert setup.make().fingerprint(None) not in (before, None)
    assert setup.make().network is not first.network


def test_only_an_unedited_checkout_of_its_own_has_a_commit(tmp_path):
    def git(*arguments):
        settings = ["-c", "user.name=test", "-c", "user.email=test@example.invalid"]
        command = ["git", "-C", tmp_path, *settings, "-c", "commit.gpgsign=false", *arguments]
        return subprocess.check_output(command, text=True).strip()

    (tmp_path / "model.py").touch()
    for step in (["init"], ["add", "model.py"], ["commit", "-m", "Start"]):
        git(*step)
    (tmp_path / "unpacked").mkdir()
    assert upstream.clean_commit(tmp_path) == git("rev-parse", "HEAD")
    assert upstream.clean_commit(tmp_path / "unpacked") is None
    (tmp_path / "model.py").write_text("edited = True")
    assert upstream.clean_commit(tmp_path) is None


def test_what_would_give_wrong_numbers_is_refused(setup, libero_request, tmp_path):
    changes = {
        "multiples of 32": {"data.video_size": [48, 48], "train.video_size": [48, 96]},
        r"4n \+ 1": {"data.action_freq_ratio": 16, "train.action_video_freq_ratio": 16},
        "This adapter needs": {
            "data.action_norm_mode": "zscore",
            "video_dit_config.action_conditioned": True,
        },
    }
    for message, changed in changes.items():
        with pytest.raises(wp.InputError, match=message):
            setup.make(changed)
    with pytest.raises(wp.InputError, match="is for commit"):
        setup.make(check_commit=True)
    with pytest.raises(wp.InputError, match="There is no checkpoint"):
        setup.make(checkpoint_path=tmp_path / "lost.pt")
    with pytest.raises(wp.InputError, match="steps must be a whole number"):
        setup.make().predict_action(libero_request(SIDE, steps=0))
    stats = setup.options["stats_path"]
    stats.write_text(stats.read_text().replace("-0.04", "NaN"))
    with pytest.raises(wp.InputError, match="8 finite numbers"):
        setup.make()


@pytest.mark.parametrize("setup", ["starwam"], indirect=True)
def test_starwams_random_text_embeddings_are_refused(setup, libero_request):
    model = setup.make()
    model.network.has_encoder = False
    with pytest.raises(wp.InputError, match="as random numbers"):
        model.predict_action(libero_request(SIDE))


def test_weights_load_whole_or_not_at_all():
    layer, path = torch.nn.Linear(1, 2), Path("policy.pt")
    module = torch.nn.ModuleDict({"a": layer, "alias": layer})
    whole = {"a.weight": torch.ones(2, 1), "alias.bias": torch.ones(2)}
    for tensors, message in (
        ({"a.weight": whole["a.weight"]}, "lacks a.bias; it lacks alias.bias"),
        (whole | {"b": torch.ones(1)}, "has no b"),
        (whole | {"a.bias": torch.ones(3)}, r"a.bias is \(3,\), not \(2,\)"),
    ):
        with pytest.raises(wp.InputError, match=message):
            load_whole(module, tensors, path)
    load_whole(
        module,
        starwam._weights({"module": {"_orig_mod.model." + k: v for k, v in whole.items()}}),
        path,
    )
    assert layer(torch.ones(1)).tolist() == [2, 2]


def test_no_file_is_unpickled_even_where_upstream_asks_for_that(tmp_path):
    path = tmp_path / "objects.pt"
    torch.save({"settings": types.SimpleNamespace()}, path)
    with pytest.raises(wp.InputError, match="more than tensors"):
        read_tensors(path)
    with upstream.loading(), pytest.raises(Exception, match="Weights only load failed"):
        torch.load(path, weights_only=False)
    assert "TORCH_FORCE_WEIGHTS_ONLY_LOAD" not in os.environ


def test_a_text_cache_must_hold_the_prompt_at_its_size(tmp_path):
    with pytest.raises(wp.InputError, match="no embedding of 'abc'"):
        upstream.cached_text(tmp_path, "abc", 4, 2)
    sha256_of_abc = "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad"
    content = {"context": torch.ones(4, 2), "mask": torch.ones(4)}
    torch.save(content, tmp_path / f"{sha256_of_abc}.t5_len4.wan22ti2v5b.pt")
    assert upstream.cached_text(tmp_path, "abc", 4, 2)[0].shape == (1, 4, 2)
    with pytest.raises(wp.InputError, match=r"a context of \(4, 3\)"):
        upstream.cached_text(tmp_path, "abc", 4, 3)


def test_the_shipped_configs_name_the_adapters_options():
    config = resolve(ROOT / "configs/video_action/sampling_steps.yaml")
    assert [model.sampling["steps"] for model in config.model] == [1, 2, 5, 10]
    for name, adapter in (("starwam", starwam.StarWAM), ("fastwam", fastwam.FastWAM)):
        (model,) = resolve(model=str(ROOT / f"configs/models/{name}.yaml")).model
        assert model.source == f"{adapter.__module__}:{adapter.__name__}"
        with pytest.raises(wp.InputError, match="There is no checkout"):
            adapter(**model.options | {"upstream_path": ROOT / "nowhere"})


def test_the_adapters_import_only_what_upstreams_environment_has():
    script = """
import sys
import wamprobe_jax.bridges.fastwam, wamprobe_jax.bridges.starwam
assert not {"jax", "torch", "pyarrow", "pydantic", "scipy"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script], check=True)
