"""Upstream's own LeWM and TD-MPC2, trained briefly, through the bridge and called directly."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import wamprobe_jax as wp
from wamprobe_jax.bridges.stable_worldmodel import lewm, tdmpc2
from wamprobe_jax.bridges.stable_worldmodel.upstream import upstream

pytestmark = pytest.mark.integration
CONFIGS = Path(__file__).parents[3] / "configs" / "models"
ACTIONS = {"axes": ["x", "y"], "unit": "normalised", "frame": "world"}
# The direct calls use other batch sizes, and so sum in another order. Batch norm magnifies that.
ROUNDING = {"rtol": 0, "atol": 1e-4}


@pytest.fixture(scope="module")
def trained(tmp_path_factory, example):
    root = tmp_path_factory.mktemp("checkout")
    shutil.copytree(CONFIGS, root / "configs" / "models")
    return root, example["main"](root / "runs" / "checkpoints")


@pytest.fixture(scope="module")
def suite():
    return wp.suite("blockpush", contexts=32)


@pytest.fixture(autouse=True)
def _no_gradients(trained):
    with torch.no_grad():
        yield


def imagenet(frames):
    mean, std = np.float32([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])
    return torch.tensor((np.float32(frames) / 255 - mean) / std).movedim(-1, -3).contiguous()


def evaluated(root, name, suite):
    """Its metrics, and the arrays that the run stored, in the suite's order."""
    config, output = root / "configs" / "models" / f"{name}.yaml", root / name
    result = wp.evaluate(config, "blockpush", contexts=32, metrics="cda,spearman", output=output)
    found = result.summary["results"]["blockpush"][name]
    assert not found["failures"]
    parts = [dict(np.load(path)) for path in output.glob("predictions/**/part-*.npz")]
    ids = np.concatenate([part["context_ids"] for part in parts]).tolist()
    rows = [ids.index(own) for own in suite.contexts.ids]
    names = parts[0].keys() & {"future", "true_future", "scores"}
    return found, {key: np.concatenate([part[key] for part in parts])[rows] for key in names}


def request(suite, observation, horizon=12):
    ids, seeds = suite.contexts.ids, np.zeros((len(suite), 1), np.uint32)
    actions = suite.actions[:, :, :horizon]
    return wp.Request(suite.task, ids, np.arange(8), observation, actions, horizon, seeds)


def lewm_by_hand(module, frames, actions):
    """[N, K, F, L] from [N, T, ...] frames and [N, K, 2 * (T - 1 + F), 2] actions."""
    blocks = module.action_encoder(torch.tensor(actions / 0.5).flatten(0, 1).reshape(256, -1, 4))
    latents = module.encode({"pixels": imagenet(frames)})["emb"].repeat_interleave(8, 0)
    for end in range(frames.shape[1], blocks.shape[1] + 1):
        after = module.predict(latents[:, -3:], blocks[:, :end][:, -3:])
        latents = torch.cat([latents, after[:, -1:]], 1)
    return latents[:, frames.shape[1] :].unflatten(0, (32, 8))


def test_lewm_gives_the_latents_of_a_direct_call(trained, suite):
    root, modules = trained
    found, arrays = evaluated(root, "lewm", suite)
    start = suite.history_frames("front", (32, 32))[:, -1:]
    expected = lewm_by_hand(modules["lewm"], start, suite.actions)
    np.testing.assert_allclose(arrays["future"][:, 0], expected, **ROUNDING)
    futures = imagenet(suite.future_frames("front", (32, 32), range(2, 13, 2)))
    encoded = modules["lewm"].encode({"pixels": futures.flatten(0, 1)})["emb"]
    np.testing.assert_allclose(arrays["true_future"], encoded.unflatten(0, (32, 8)), **ROUNDING)
    # Untrained, it ignores the action, and any mix-up of actions would pass.
    assert expected.std(1).mean() > 0.01
    assert found["scores_from"] == "goal"


def test_lewm_takes_a_history_one_frame_skip_apart(trained, suite):
    root, modules = trained
    options = {"actions": ACTIONS | {"mean": 0, "std": 0.5}, "frames": 2}
    model = lewm.load(checkpoint_path=root / "runs/checkpoints/lewm", device="cpu", **options)
    frames, past = suite.history_frames("front", (32, 32))[:, -3:], suite.past_actions[:, -2:]
    assert past.any()
    seen = wp.Observation(past_actions=past, frames={"front": frames})
    found = model.predict_future(request(suite, seen, horizon=5)).future
    actions = np.concatenate([past[:, None].repeat(8, 1), suite.actions[:, :, :4]], 2)
    expected = lewm_by_hand(modules["lewm"], frames[:, [0, 2]], actions)
    np.testing.assert_allclose(np.asarray(found)[:, 0], expected, **ROUNDING)
    # At one batch size, upstream's own rollout gives the same bits.
    info = {"pixels": imagenet(frames[:, [0, 2]])[:, None].expand(-1, 8, -1, -1, -1, -1)}
    direct = modules["lewm"].rollout(info, torch.tensor(2 * actions).reshape(32, 8, 3, 4))
    np.testing.assert_array_equal(np.asarray(found)[:, 0], direct["predicted_emb"][:, :, 2:])


def test_lewm_opens_weights_that_transformers_4_named(trained, suite, tmp_path):
    from safetensors.torch import load_file

    root, modules = trained
    # `save_pretrained` still writes the old names.
    modules["lewm"].encoder.save_pretrained(tmp_path / "vit")
    old = {f"encoder.{k}": v for k, v in load_file(tmp_path / "vit/model.safetensors").items()}
    assert "encoder.encoder.layer.0.attention.attention.query.weight" in old
    rest = {k: v for k, v in modules["lewm"].state_dict().items() if not k.startswith("encoder.")}
    torch.save(old | rest, tmp_path / "weights.pt")
    shutil.copy(root / "runs/checkpoints/lewm/config.json", tmp_path)
    model = lewm.load(checkpoint_path=tmp_path, actions=ACTIONS | {"mean": 0, "std": 1})
    frames = suite.history_frames("front", (32, 32))
    expected = modules["lewm"].encode({"pixels": imagenet(frames)})["emb"]
    found = model.encode(wp.Observation(frames={"front": frames}))
    np.testing.assert_allclose(found, expected, **ROUNDING)


def tdmpc2_by_hand(module, inputs, actions):
    latent, latents = module.encode(inputs)[:, None].expand(-1, 8, -1), []
    for action in torch.tensor(actions).unbind(2):
        latents.append(latent := module(latent, action)[0])
    return torch.stack(latents, 2)


def test_tdmpc2_gives_the_latents_and_costs_of_a_direct_call(trained, suite):
    root, modules = trained
    found, arrays = evaluated(root, "tdmpc2", suite)
    module, start = modules["tdmpc2"], {"state": torch.tensor(suite.initial - 0.5) / 0.25}
    expected = tdmpc2_by_hand(module, start, suite.actions)
    np.testing.assert_allclose(arrays["future"][:, 0], expected, **ROUNDING)
    encoded = module.encode({"state": torch.tensor(suite.futures - 0.5) / 0.25})
    np.testing.assert_allclose(arrays["true_future"], encoded, **ROUNDING)
    costs = module.get_cost(start, torch.tensor(suite.actions))
    np.testing.assert_allclose(arrays["scores"][:, 0], -costs, rtol=1e-6)
    # Untrained, every cost ties.
    assert costs.std(1).mean() > 1e-4
    assert found["scores_from"] == "model"
    assert found["metrics"]["cda"]["ci"][0] > 0


def test_tdmpc2_reads_pixels_with_part_of_the_state(suite, tmp_path, example):
    model = example["TDMPC2"] | {"encoding": {"pixels": 16, "arm": 8}}
    config = {"action_dim": 2, "image_size": 64, "extra_dims": {"arm": 2}, "wm": model}
    module = upstream("wm.tdmpc2").TDMPC2(tdmpc2.Settings(config)).eval()
    torch.save(module.state_dict(), tmp_path / "weights.pt")
    (tmp_path / "config.json").write_text(json.dumps(config))
    options = {
        "checkpoint_path": tmp_path,
        "observations": {"arm": {"columns": [1, 0], "mean": [0, 1], "std": 2}},
    }
    frames = suite.history_frames("front", (64, 64))[:, -1:]
    asked = request(suite, wp.Observation(suite.history[:, -1:], frames={"front": frames}))
    arm = torch.tensor(suite.initial[:, [1, 0]] - [[0, 1]]) / 2
    expected = tdmpc2_by_hand(module, {"pixels": imagenet(frames[:, 0]), "arm": arm}, suite.actions)
    found = tdmpc2.load(actions=ACTIONS, **options).predict_future(asked).future
    np.testing.assert_allclose(np.asarray(found)[:, 0], expected, **ROUNDING)
    with pytest.raises(wp.UnsupportedCapabilityError, match=r"actions in \[-1, 1\]"):
        tdmpc2.load(actions=ACTIONS | {"mean": 0, "std": 0.1}, **options).predict_future(asked)
