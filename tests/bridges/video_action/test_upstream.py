"""Tiny StarWAMs and a tiny FastWAM, with random weights, from the real upstream code.

Each is saved in upstream's own formats and loaded by the adapter. Only the widths of the
autoencoder and the text encoder, which upstream fixes in code, are patched.
"""

import functools
import hashlib
import importlib
import json
import os
import runpy
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import yaml

import wamprobe_jax as wp
from wamprobe_jax.bridges import fastwam, starwam
from wamprobe_jax.bridges.libero.environment import PYTHON_VARIABLE
from wamprobe_jax.bridges.remote.client import connect
from wamprobe_jax.bridges.video_action import conventions

pytestmark = pytest.mark.integration
torch = pytest.importorskip("torch")
SIDE, WIDTH, TEXT = 32, 16, 32
T5 = {"dim": WIDTH, "dim_attn": WIDTH, "dim_ffn": WIDTH, "num_heads": 2}
KINDS = ("mot", "shared_dit", "fastwam")


def checkout(variable, source="."):
    if not os.environ.get(variable):
        pytest.skip(f"{variable} does not name a checkout of the upstream project")
    folder = Path(os.environ[variable]).resolve()
    return folder, str((folder / source).resolve())


def save_tokenizer(folder):
    tokenizers, transformers = map(pytest.importorskip, ("tokenizers", "transformers"))
    words = ["<pad>", "<unk>", "turn", "on", "the", "stove", "pick", "up", "soup"]
    inner = tokenizers.Tokenizer(
        tokenizers.models.WordLevel({word: n for n, word in enumerate(words)}, "<unk>")
    )
    inner.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    whole = transformers.PreTrainedTokenizerFast(tokenizer_object=inner, pad_token="<pad>")
    whole.save_pretrained(folder)


def shaken(network):
    """Untrained gates and heads are zero, and would hide every input."""
    with torch.no_grad():
        for weight in network.parameters():
            weight.add_(0.05 * torch.randn_like(weight))
    return network


def written(path, document):
    path.write_text(json.dumps(document) if path.suffix == ".json" else yaml.safe_dump(document))
    return path


def tiny_starwam(kind, folder, patch, ranges):
    root, source = checkout("WAMPROBE_STARWAM_CHECKOUT")
    patch.syspath_prepend(source)
    wan = importlib.import_module("starwam.backbone.wan22")
    vae, t5 = wan.WanVAE_, wan.umt5_xxl
    narrow = {"dim": 4, "dec_dim": 4}
    patch.setattr(wan, "WanVAE_", lambda **sizes: vae(**sizes | narrow))
    patch.setattr(wan, "umt5_xxl", functools.partial(t5, **T5, vocab_size=16, encoder_layers=1))
    sizes = {"dim": 24, "ffn_dim": 32, "num_heads": 2, "num_layers": 2, "freq_dim": 16}
    written(folder / "config.json", {**sizes, "text_dim": WIDTH, "in_dim": 48})
    small = wan.WanVAE_(z_dim=48, temperal_downsample=[False, True, True])
    torch.save(small.state_dict(), folder / "Wan2.2_VAE.pth")
    encoder = wan.umt5_xxl(encoder_only=True)
    torch.save(encoder.state_dict(), folder / "models_t5_umt5-xxl-enc-bf16.pth")
    save_tokenizer(folder / "google/umt5-xxl")

    recipe = yaml.safe_load((root / starwam.MOT_RECIPE.replace("_mot_", f"_{kind}_")).read_text())
    recipe["backbone"]["pretrained_model_id"] = str(folder)
    recipe["framework"] |= {"action_expert_hidden_dim": 16, "action_expert_init_from": None}
    recipe["data"] |= {"video_size": [SIDE, SIDE], "text_len": TEXT}
    recipe_path = written(folder / "recipe.yaml", recipe)
    config = importlib.import_module("starwam.config").load_config(recipe_path)
    network = shaken(sys.modules["starwam"].build_framework(config, dtype=torch.float32))
    importlib.import_module("starwam.utils.checkpoint").save_checkpoint(network, str(folder), 0)
    stats = {
        name: {"min": low, "max": high, "mean": low, "std": high}
        for name, (low, high) in ranges.items()
    }
    options = {
        "upstream_path": root,
        "checkpoint_path": folder / "checkpoint-0.pt",
        "stats_path": written(folder / "stats.json", stats),
        "backbone_path": folder,
        "recipe_path": recipe_path,
    }
    return starwam.StarWAM, options, network


def tiny_fastwam(folder, patch, ranges):
    root, source = checkout("WAMPROBE_FASTWAM_CHECKOUT", "src")
    patch.syspath_prepend(source)
    _, files = map(pytest.importorskip, ("fastwam.runtime", "safetensors.torch"))
    loader = importlib.import_module("fastwam.models.wan22.helpers.loader")
    vae = importlib.import_module("fastwam.models.wan22.wan_video_vae")
    patch.setattr(vae, "VideoVAE38_", functools.partial(vae.VideoVAE38_, dec_dim=4))
    parts = {
        "wan_video_vae": (fastwam.AUTOENCODER, functools.partial(vae.WanVideoVAE38, dim=4)),
        "wan_video_text_encoder": (
            fastwam.TEXT_ENCODER,
            functools.partial(loader.WanTextEncoder, **T5, vocab=16, num_layers=1),
        ),
    }
    registry = []
    for name, (file, build) in parts.items():
        (folder / file).parent.mkdir(parents=True, exist_ok=True)
        files.save_file(build().state_dict(), folder / file)
        known = loader.hash_model_file(str(folder / file))
        registry.append({"model_hash": known, "model_name": name, "model_class": build})
    patch.setattr(loader, "WAN22_MODEL_REGISTRY", registry)
    save_tokenizer(folder / fastwam.TOKENIZER)

    model, data = (
        yaml.safe_load((root / file).read_text())
        for file in (fastwam.MODEL_CONFIG, fastwam.DATA_CONFIG)
    )
    sizes = {"hidden_dim": 24, "ffn_dim": 32, "num_heads": 2, "attn_head_dim": 12, "num_layers": 2}
    for expert in ("video_dit_config", "action_dit_config"):
        model[expert] |= {**sizes, "text_dim": WIDTH, "freq_dim": 16}
    data["train"] |= {"video_size": [SIDE, 2 * SIDE], "context_len": TEXT}

    # Upstream's own way from these files to a network.
    hydra, omegaconf = map(importlib.import_module, ("hydra.utils", "omegaconf"))
    evaluation = yaml.safe_load((root / "configs/sim_libero.yaml").read_text())["model"]
    settings = {**model, **evaluation, "tokenizer_max_len": TEXT}
    whole = omegaconf.OmegaConf.create({"model": settings, "data": data})
    with pytest.MonkeyPatch.context() as local:
        local.setenv("DIFFSYNTH_MODEL_BASE_PATH", str(folder))
        local.setenv("DIFFSYNTH_SKIP_DOWNLOAD", "true")
        network = hydra.instantiate(whole.model, model_dtype=torch.float32, device="cpu")
    shaken(network.mot)
    network.save_checkpoint(folder / "policy.pt")
    stats = {
        name: {"default": {"global_min": low, "global_max": high}}
        for name, (low, high) in ranges.items()
    }
    options = {
        "upstream_path": root,
        "checkpoint_path": folder / "policy.pt",
        "stats_path": written(folder / "stats.json", stats),
        "backbone_path": folder,
        "model_config_path": written(folder / "model.yaml", model),
        "data_config_path": written(folder / "data.yaml", data),
    }
    return fastwam.FastWAM, options, network


@pytest.fixture(scope="module", params=KINDS)
def tiny(request, tmp_path_factory, ranges):
    """The adapter's class, its options, and the network that its checkpoint was saved from."""
    folder, kind = tmp_path_factory.mktemp(request.param), request.param
    torch.manual_seed(0)
    with pytest.MonkeyPatch.context() as patch:
        build = tiny_fastwam if kind == "fastwam" else functools.partial(tiny_starwam, kind)
        adapter, options, network = build(folder, patch, ranges)
        yield adapter, options, network.eval()


def called_directly(model, network, asked, **extra):
    """Upstream's normalised [32, 7] actions and [9, height, 2 width, 3] video in [0, 255]."""
    arguments = model.arguments(model.inputs(asked)[0]) | {"num_video_frames": 9, **extra}
    if model.name == "fastwam":
        output = network.infer_joint(prompt=None, **arguments)
        return output["action"].numpy(), np.stack(output["video"])
    output = network.infer_joint(**arguments)
    return output["action"][0].numpy(), (output["video"][0].permute(1, 2, 3, 0).numpy() + 1) * 127.5


def test_the_adapter_gives_what_the_saved_network_does(tiny, libero_request):
    adapter, options, network = tiny
    model, asked = adapter(**options), libero_request(SIDE, seeds=[[7]], horizon=32)
    actions, video = called_directly(model, network, asked)
    recipe = model.recipe
    expected = conventions.libero_actions(actions, recipe.action, clip=recipe.clips_actions)
    np.testing.assert_array_equal(model.predict_action(asked).actions[0, 0], expected)
    future = model.predict_future(asked).future[0, 0, 0]
    np.testing.assert_allclose(future, video[:, :, SIDE - 1 :: -1], atol=0.501)
    assert future.std() > 1


def test_the_released_configuration_ignores_a_given_action_but_not_its_other_inputs(
    tiny, libero_request
):
    adapter, options, network = tiny
    model, asked = adapter(**options), libero_request(SIDE, seeds=[[7]])
    usual = called_directly(model, network, asked)
    for value in (-1.0, 1.0):
        given = called_directly(model, network, asked, action=torch.full((1, 32, 7), value))
        np.testing.assert_array_equal(given[0], usual[0])
        np.testing.assert_array_equal(given[1], usual[1])
    others = {
        "seed": 8,
        "proprio": torch.ones(1, 8),
        "input_image": torch.zeros(1, 3, SIDE, 2 * SIDE),
        "context": model.embed("pick up soup")[0].float(),
    }
    for name, value in others.items():
        changed = called_directly(model, network, asked, **{name: value})
        assert (changed[0] != usual[0]).any(), name
        assert (changed[1] != usual[1]).any(), name


def test_the_action_alone(tiny, libero_request):
    adapter, options, _ = tiny
    asked = libero_request(SIDE, seeds=[[7]], horizon=32)
    joint, alone = (adapter(**options, video=video) for video in (True, False))
    assert joint.network is alone.network
    first, second = (model.predict_action(asked).actions for model in (joint, alone))
    # StarWAM's MoT draws the video's noise first, so a seed gives its two modes other actions.
    is_mot = hasattr(joint.network, "mot") and adapter is starwam.StarWAM
    assert np.allclose(first, second, atol=1e-4) != is_mot


def test_inputs_and_actions_equal_those_of_upstreams_own_rollout(tiny, libero_request):
    adapter, options, _ = tiny
    model, asked = adapter(**options), libero_request(SIDE, seeds=[[7]])
    (ours,), seen, layout = model.inputs(asked), asked.observation, asked.task.layout
    state, root = seen.states[0, -1], options["upstream_path"]
    normalised = np.random.default_rng(0).normal(size=(32, 7)).astype(np.float32)
    actions = conventions.libero_actions(
        normalised, model.recipe.action, clip=model.recipe.clips_actions
    )
    if adapter is fastwam.FastWAM:
        # Its rollout script needs LIBERO in the same process, so only its normaliser is compared.
        module = pytest.importorskip("fastwam.datasets.lerobot.utils.normalizer")
        stats = module.load_dataset_stats_from_json(options["stats_path"])
        meta = {name: [{"key": "default"}] for name in stats}
        theirs = module.LinearNormalizer(meta, False, "min/max", None, stats).normalizers
        raw = torch.tensor(conventions.proprioception(layout, state[None]))
        proprio = theirs["state"]["default"].forward(raw)
        expected = theirs["action"]["default"].backward(torch.tensor(normalised)).numpy()
        expected[:, -1] = np.sign(1 - 2 * expected[:, -1])
    else:
        script = runpy.run_path(str(root / "examples/libero/rollout.py"))
        config = script["load_config"](options["recipe_path"])
        stats = script["load_lerobot_stats"](options["stats_path"])
        robosuite = {
            "agentview_image": seen.frames["agentview"][0, -1, ::-1],
            "robot0_eye_in_hand_image": seen.frames["wrist"][0, -1, ::-1],
            "robot0_eef_pos": state[layout.columns("effector")],
            "robot0_eef_quat": np.roll(state[layout.columns("effector_rotation")], -1),
            "robot0_gripper_qpos": state[layout.columns("fingers")],
        }
        image = script["_obs_to_image"](robosuite, config)[0]
        np.testing.assert_allclose(ours.image, image, atol=1e-6)
        raw = script["_extract_proprio"](robosuite, 8)
        proprio = script["_normalize_state"](raw, config, stats["state"])
        expected = script["_denormalize_action"](torch.tensor(normalised), config, stats["action"])
        assert ours.prompt == script["format_text_prompt"](seen.instructions[0])
    np.testing.assert_allclose(ours.proprio, proprio, atol=1e-4)
    np.testing.assert_allclose(actions, expected, atol=1e-5)


def test_a_text_cache_stands_in_for_the_encoder(tiny, libero_request, tmp_path):
    adapter, options, network = tiny
    model, asked = adapter(**options), libero_request(SIDE, seeds=[[7]])
    task, prompt = str(asked.observation.instructions[0]), model.inputs(asked)[0].prompt
    if adapter is starwam.StarWAM:
        data, (context, mask) = sys.modules["starwam.data.lerobot"], model.embed(prompt)
        path = data.text_cache_path(tmp_path, task, TEXT)
        data.save_text_cache(path, context[0], mask[0], prompt, task)
    else:
        # FastWAM's cache holds the encoder's raw output, with its padding not yet zeroed.
        ids, mask = network.tokenizer(prompt, return_mask=True, add_special_tokens=True)
        context = network.text_encoder(ids, mask.bool()).detach()
        name = f"{hashlib.sha256(prompt.encode()).hexdigest()}.t5_len{TEXT}.wan22ti2v5b.pt"
        torch.save({"context": context[0], "mask": mask[0]}, tmp_path / name)
    cached = adapter(**options, text_cache_path=tmp_path)
    assert getattr(cached.network, "backbone", cached.network).text_encoder is None
    expected = model.predict_action(asked).actions
    np.testing.assert_array_equal(cached.predict_action(asked).actions, expected)


def test_a_checkpoint_with_a_weight_missing_is_refused(tiny, libero_request, tmp_path):
    adapter, options, _ = tiny
    content = torch.load(options["checkpoint_path"], weights_only=True)
    part = "mot" if "mot" in content else "model_state_dict"
    content[part] = {k: v for k, v in content[part].items() if "blocks.1.ffn.0.bias" not in k}
    torch.save(content, tmp_path / "cut.pt")
    model = adapter(**options | {"checkpoint_path": tmp_path / "cut.pt"})
    with pytest.raises(wp.InputError, match=r"it lacks \S*ffn\.0\.bias"):
        model.predict_action(libero_request(SIDE))


SERVED = """
import sys
sys.modules["jax"] = None
sys.path.insert(0, {root!r})
import functools, starwam.backbone.wan22 as wan
vae = wan.WanVAE_
wan.WanVAE_ = lambda **sizes: vae(**sizes | dict(dim=4, dec_dim=4))
wan.umt5_xxl = functools.partial(wan.umt5_xxl, **{t5!r}, vocab_size=16, encoder_layers=1)
from wamprobe_jax.bridges.remote.__main__ import main
main(sys.argv[1:])
"""


@pytest.mark.parametrize("tiny", ["mot"], indirect=True)
def test_a_server_that_cannot_import_jax_gives_the_same_answers(tiny, libero_request):
    adapter, options, _ = tiny
    script = SERVED.format(root=str(options["upstream_path"]), t5=T5)
    command = [sys.executable, "-c", script, "--model", "wamprobe_jax.bridges.starwam:StarWAM"]
    command += ["--options", json.dumps(options, default=str), "--port", "0"]
    local, asked = adapter(**options), libero_request(SIDE, seeds=[[7, 8]])
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            served = connect(server.stdout.readline().split()[-1])
            for method, name in (("predict_action", "actions"), ("predict_future", "future")):
                here, there = (vars(getattr(model, method)(asked)) for model in (local, served))
                np.testing.assert_array_equal(there[name], here[name])
            assert served.fingerprint(asked.task)
            served.close()
        finally:
            server.terminate()


def test_four_libero_contexts_end_to_end(tiny, cli):
    if not os.environ.get(PYTHON_VARIABLE):
        pytest.skip(f"{PYTHON_VARIABLE} is not set")
    adapter, options, network = tiny
    if hasattr(network, "shared_dit"):
        pytest.skip("one StarWAM is enough to pay for LIBERO's rendering")
    entry = {
        "source": f"{adapter.__module__}:{adapter.__name__}",
        "options": {key: str(value) for key, value in options.items()},
        "sampling": {"steps": 2},
    }
    scene = {"source": "libero", "options": {"tasks": ["turn-on-stove"], "processes": 1}}
    config = {"benchmark": scene, "contexts": 4, "branches": 2, "horizon": 8}
    config |= {"model": [entry, "expert-policy"], "metrics": "default,efficiency"}
    code, out, err = cli("run", "--config", written(Path("run.yaml"), config), "--output", "run")
    assert code == 0, err
    assert "ignore any action given" in out
    result = wp.Result.load("run")
    found, expert = result.summary["results"]["libero"].values()
    for name in ("action_error", "chunk_continuity", "executed_return", "own_action_consistency"):
        assert found["metrics"][name]["n"] == 4
    assert found["skipped"]["cda"] == "the model takes no candidate actions"
    assert found["efficiency"]["sampling_steps"] == 2
    # Random weights are far from the expert, and their noise is further from the scene than rest.
    assert found["metrics"]["action_error"]["mean"] > 0.5
    assert found["metrics"]["own_action_gain"]["mean"] < 0
    # The restored context repeats the expert's branch exactly.
    assert expert["metrics"]["own_action_consistency"]["mean"] == 0
    assert expert["metrics"]["own_action_gain"]["mean"] > 0
    assert result.metadata["models"]["libero"][adapter.name]["upstream_commit"] == adapter.commit
    assert wp.score("run").per_context.to_pylist() == result.per_context.to_pylist()
