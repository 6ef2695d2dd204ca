"""`lander-rssm` and its actor against PyTorch's own layers.

Set WAMPROBE_LANDER to a folder with the published world_model.pt and actor_mf.pt to test those too.
"""

import os
from pathlib import Path

import numpy as np
import pytest

import wamprobe_jax as wp
from wamprobe_jax.bridges.lander import actor, rssm
from wamprobe_jax.runtime.config import resolve
from wamprobe_jax.storage.episodes import read_episodes

torch = pytest.importorskip("torch")
nn = torch.nn
CONFIGS = Path(__file__).parents[2] / "configs"
PUBLISHED = os.environ.get("WAMPROBE_LANDER")
published = pytest.mark.skipif(not PUBLISHED, reason="WAMPROBE_LANDER names no folder.")
N, T, K, H = 2, 5, 3, 4


def network(inputs, *outputs):
    blocks = [(nn.Linear(size, 256), nn.LayerNorm(256), nn.SiLU()) for size in (inputs, 256)]
    return nn.Sequential(*blocks[0], *blocks[1], *(nn.Linear(256, size) for size in outputs))


def world_model():
    core = {"obs_encoder": network(8), "gru": nn.GRUCell(20, 256)}
    core |= {"prior_net": network(256, 32), "post_net": network(512, 32)}
    sizes = {"physics_head": 6, "contact_head": 2, "done_head": 1}
    heads = {name: nn.Linear(256, size) for name, size in sizes.items()}
    heads |= {"decoder_backbone": network(272), "reward_head": network(272, 1)}
    return nn.ModuleDict({"rssm": nn.ModuleDict(core), **heads})


def actor_network():
    hidden = [layer for size in (8, 256, 256) for layer in (nn.Linear(size, 256), nn.ReLU())]
    return nn.ModuleDict({"net": nn.Sequential(*hidden, nn.Linear(256, 4))})


@pytest.fixture(scope="module")
def random_weights(tmp_path_factory):
    folder = tmp_path_factory.mktemp("lander")
    with torch.random.fork_rng():
        torch.manual_seed(0)
        for name, module in {"world_model": world_model(), "actor_mf": actor_network()}.items():
            # The noise moves the layer norms off their ones and zeros.
            noisy = {k: x + 0.03 * torch.randn_like(x) for k, x in module.state_dict().items()}
            torch.save(noisy, folder / f"{name}.pt")
    return folder


@pytest.fixture(params=["random", pytest.param("published", marks=published)])
def folder(request):
    is_random = request.param == "random"
    return request.getfixturevalue("random_weights") if is_random else Path(PUBLISHED)


def loaded(module, path):
    module.load_state_dict(torch.load(path, map_location="cpu", weights_only=True))
    return module.double().requires_grad_(False)


def imagined(net, states, past, actions):
    """[H, 10] for one branch, in float64: each next state, reward and chance of an end."""
    core, choices = net["rssm"], torch.eye(4).double()
    hidden, latent, rows = torch.zeros(256).double(), torch.zeros(16).double(), []
    for action, state in zip([0 * choices[0], *choices[past]], torch.tensor(states), strict=True):
        hidden = core["gru"](torch.cat([latent, action]), hidden)
        latent = core["post_net"](torch.cat([hidden, core["obs_encoder"](state.double())]))[:16]
    for action in choices[actions]:
        hidden = core["gru"](torch.cat([latent, action]), hidden)
        latent = core["prior_net"](hidden)[:16]
        decoded = net["decoder_backbone"](both := torch.cat([hidden, latent]))
        legs, end = (net[name](decoded).sigmoid() for name in ("contact_head", "done_head"))
        rows.append(torch.cat([net["physics_head"](decoded), legs, net["reward_head"](both), end]))
    return torch.stack(rows).numpy()


@pytest.mark.integration
def test_states_rewards_and_ends_are_those_of_torchs_layers(folder):
    random, path = np.random.default_rng(0), folder / "world_model.pt"
    states = np.float32(0.3 * random.normal(size=(N, T, 8)))
    past, actions = (random.integers(4, size=s, dtype=np.int32) for s in ((N, T - 1), (N, K, H)))
    seen, seeds = wp.Observation(states, None, past[..., None]), np.zeros((N, 1), np.uint32)
    request = wp.Request(None, np.arange(N), np.arange(K), seen, actions[..., None], H, seeds)
    given, net = rssm.load(path).predict_future(request), loaded(world_model(), path)
    found = np.concatenate(
        [given.future, given.rewards[..., None], given.terminated[..., None]], -1
    )
    wanted = [[imagined(net, states[n], past[n], own) for own in actions[n]] for n in range(N)]
    # Rewards reach 100, where float32 holds about 1e-5.
    np.testing.assert_allclose(found[:, 0], wanted, atol=1e-4, rtol=1e-5)


def test_the_actor_takes_the_likeliest_choice(folder):
    observations = np.float32(np.random.default_rng(0).normal(size=(64, 8)))
    net = loaded(actor_network(), folder / "actor_mf.pt")["net"]
    wanted = net(torch.tensor(observations).double()).argmax(1).tolist()
    assert list(map(actor.load(folder / "actor_mf.pt"), observations)) == wanted
    assert len(set(wanted)) > 1


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"done_head.bias": None}, "it lacks done_head.bias"),
        ({"rssm.gru_layers.0.bias_ih": torch.zeros(768)}, "the model has no rssm.gru_layers.0"),
        ({"rssm.gru.weight_hh": torch.zeros(384, 128)}, r"hh is \(384, 128\), not \(768, 256\)"),
        ({"done_head.bias": torch.tensor([np.nan])}, "done_head.bias in .* must hold finite"),
        ({"done_head.bias": Path("code")}, "more than tensors and plain data"),
    ],
    ids=["missing", "extra", "shape", "nan", "object"],
)
def test_a_checkpoint_that_does_not_fit_is_refused(random_weights, tmp_path, changes, message):
    tensors = torch.load(random_weights / "world_model.pt", weights_only=True) | changes
    torch.save({k: x for k, x in tensors.items() if x is not None}, tmp_path / "changed.pt")
    with pytest.raises(wp.InputError, match=message):
        rssm.load(tmp_path / "changed.pt")


def test_the_wrong_file_is_named(random_weights):
    with pytest.raises(wp.InputError, match=r"holds a world model.*published as actor_mf\.pt"):
        actor.load(random_weights / "world_model.pt")
    with pytest.raises(wp.InputError, match=r"holds the model-free actor.*reads the world models"):
        rssm.load(random_weights / "actor_mf.pt")
    with pytest.raises(wp.InputError, match="needs a checkpoint file, and there is none"):
        rssm.load(random_weights)
    with pytest.raises(wp.InputError, match="lander-rssm needs the option checkpoint_path"):
        wp.evaluate("lander-rssm", "pointmass")
    with pytest.raises(wp.InputError, match="lander-actor:FILE"):
        wp.from_gymnasium("LunarLander-v3", policy=random_weights / "actor_mf.pt")


def test_a_config_finds_the_actor_beside_itself(tmp_path):
    (tmp_path / "env.yaml").write_text("source: gym:LunarLander-v3\npolicy: lander-actor:a.pt\n")
    [benchmark] = resolve(benchmark=str(tmp_path / "env.yaml")).benchmark
    assert benchmark.policy == f"lander-actor:{tmp_path.resolve() / 'a.pt'}"


def entry(folder):
    return {"source": "lander-rssm", "options": {"checkpoint_path": str(folder / "world_model.pt")}}


@pytest.mark.integration
def test_the_shipped_setup_plays_from_the_published_seeds(random_weights, tmp_path):
    pytest.importorskip("Box2D")
    import gymnasium

    sizes = {"episodes": 2, "steps": 3, "candidates": 8, "horizon": 3, "references": "random"}
    env, folder = str(CONFIGS / "benchmarks" / "lander.yaml"), tmp_path / "run"
    result = wp.mpc(entry(random_weights), env, planner="lander", **sizes, output=folder)
    assert "trained on" not in str(result.summary["results"]["LunarLander-v3"])
    resets = [gymnasium.make("LunarLander-v3").reset(seed=12345 + i)[0] for i in (1, 2)]
    for _, _, episodes in read_episodes(folder / "episodes"):
        np.testing.assert_array_equal(episodes.states[:, 0], resets)


@published
@pytest.mark.integration
def test_the_released_model_follows_the_action_around_its_actor():
    pytest.importorskip("Box2D")
    policy, sizes = f"lander-actor:{PUBLISHED}/actor_mf.pt", {"contexts": 32, "horizon": 10}
    result = wp.evaluate(entry(Path(PUBLISHED)), "gym:LunarLander-v3", policy=policy, **sizes)
    metrics = result.summary["results"]["LunarLander-v3"]["lander-rssm"]["metrics"]
    assert metrics["cda"]["ci"][0] > 0.3
    assert metrics["spearman"]["ci"][0] > 0.3
