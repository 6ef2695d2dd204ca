"""Each form of module that `from_torch` wraps, against sums that NumPy works out."""

import dataclasses
import random

import numpy as np
import pytest

import wamprobe_jax as wp
from wamprobe_jax.core.layout import ActionSpec, Field, Layout
from wamprobe_jax.core.task import Task
from wamprobe_jax.evaluation.loading import as_model

torch = pytest.importorskip("torch")

TASK = Task("plane", Layout((Field("effector", 2),), ActionSpec("p", ("x", "y"), (-1, -1), (1, 1))))
DRAW = np.random.default_rng(0)
# Eighths add up exactly, even in bfloat16.
STATES, PAST, ACTIONS = (
    DRAW.integers(-8, 8, shape).astype(np.float32) / 8
    for shape in ((3, 2, 2), (3, 1, 2), (3, 4, 5, 2))
)
FRAMES = DRAW.integers(256, size=(3, 2, 6, 8, 3), dtype=np.uint8)
SUMS = STATES[:, -1, None, None] + ACTIONS.cumsum(2)


def request(samples=1, options=None, **seen):
    observation = wp.Observation(**{"states": STATES, "past_actions": PAST, **seen})
    seeds = np.arange(3 * samples, dtype=np.uint32).reshape(3, samples)
    ids = np.array(list("abc"))
    return wp.Request(TASK, ids, np.arange(4), observation, ACTIONS, 5, seeds, options or {})


def predict(module, asked=None, **form):
    model = wp.from_torch(module, **form)
    try:
        return np.asarray(model.predict_future(asked or request()).future)
    finally:
        model.close()


class Adder(torch.nn.Module):
    """It answers in one buffer, which it clears first, and wipes both of its inputs."""

    def __init__(self):
        super().__init__()
        self.register_buffer("out", torch.zeros(12, 2))

    def forward(self, state, action):
        self.out.zero_().add_(state).add_(action)
        state.zero_(), action.zero_()
        return self.out


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64])
def test_a_module_may_reuse_its_output_and_edit_its_inputs(dtype):
    model, asked = wp.from_torch(Adder().to(dtype)), request(samples=2)
    first = model.predict_future(asked).future
    model.predict_future(dataclasses.replace(asked, actions=0 * ACTIONS))
    model.close()
    np.testing.assert_array_equal(first, np.stack([SUMS, SUMS], 1), strict=True)
    np.testing.assert_array_equal(STATES[:, -1, None, None] + ACTIONS.cumsum(2), SUMS)


def test_it_runs_in_eval_mode_without_gradients_and_gets_its_modes_back():
    class Normed(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.norm, self.frozen = torch.nn.BatchNorm1d(2, eps=1e-30), torch.nn.Dropout().eval()

        def forward(self, state, action):
            assert not torch.is_grad_enabled()
            return state + self.norm(action)

    module = Normed()
    np.testing.assert_array_equal(predict(module)[:, 0], SUMS)
    assert module.norm.num_batches_tracked == 0
    assert (module.training, module.norm.training, module.frozen.training) == (True, True, False)


def test_samples_differ_branches_share_noise_and_a_seed_repeats():
    def noisy(state, actions):
        return state[:, None] + actions.cumsum(1) + torch.randn_like(actions)

    found = predict(noisy, request(samples=2), sequence=True, stochastic=True)
    noise = found - SUMS[:, None]
    np.testing.assert_allclose(noise, np.broadcast_to(noise[:, :, :1], noise.shape), atol=1e-6)
    assert abs(noise[:, 0] - noise[:, 1]).mean() > 0.5
    torch.rand(1)
    again = predict(noisy, request(samples=2), sequence=True, stochastic=True)
    np.testing.assert_array_equal(found, again)


def test_noise_from_a_generator_that_is_not_seeded_is_refused():
    source = random.Random(0)
    model = wp.from_torch(lambda state, action: state + source.random(), stochastic=True)
    with pytest.raises(wp.InputError, match="torch's own generator"):
        model.fingerprint(TASK)
    model.close()


def test_a_sequence_module_gets_its_sampling_options():
    def whole(state, actions, gain=0):
        return state[:, None] + gain * actions.cumsum(1)

    found = predict(whole, request(options={"gain": 1}), sequence=True)
    np.testing.assert_array_equal(found[:, 0], SUMS)
    with pytest.raises(wp.InputError, match="Did you mean 'gain'"):
        predict(whole, request(options={"gian": 1}), sequence=True)


def test_a_step_that_skips_frames_gets_its_actions_side_by_side():
    found = predict(lambda state, pair: state + pair[:, :2] + 2 * pair[:, 2:], actions_per_frame=2)
    steps = ACTIONS[:, :, 0:4:2] + 2 * ACTIONS[:, :, 1:4:2]
    np.testing.assert_array_equal(found[:, 0], STATES[:, -1, None, None] + steps.cumsum(2))


def test_a_history_slides_with_its_past_actions():
    def step(window, action, past_actions):
        after = window[:, 0] + past_actions[:, 0] + action
        window.zero_(), past_actions.zero_()
        return after

    states, actions = [STATES[:, None, 0], STATES[:, None, 1]], [PAST, *np.moveaxis(ACTIONS, 2, 0)]
    for time in range(5):
        states.append(states[time] + actions[time] + actions[time + 1])
    np.testing.assert_array_equal(predict(step, history=2)[:, 0], np.stack(states[2:], 2))


@pytest.mark.parametrize("sequence", [False, True])
def test_a_pixel_module_sees_channels_first_in_the_unit_range(sequence):
    def step(frame, action):
        assert frame.shape[1:] == (3, 6, 8)
        return frame.roll(1, -1)

    def whole(frame, actions):
        return torch.stack([frame.roll(time + 1, -1) for time in range(actions.shape[1])], 1)

    asked = request(states=None, frames={"front": FRAMES})
    found = predict(whole if sequence else step, asked, future="pixels", sequence=sequence)
    expected = np.stack([np.roll(FRAMES[:, -1], time + 1, 2) for time in range(5)], 1) / 255
    assert found.shape == (3, 1, 4, 5, 6, 8, 3)
    np.testing.assert_allclose(found[:, 0, 2], expected, rtol=1e-6)


def test_several_inputs_arrive_as_a_dict_with_a_row_for_each_branch():
    def whole(seen, actions):
        assert seen["language"] == list(np.repeat(["a", "b", "c"], 4))
        corner = seen["pixels"]["wrist"][:, 0, :1, :1] * 255
        return seen["state"][:, None] + actions.cumsum(1) + corner

    frames, words = {"front": 0 * FRAMES, "wrist": FRAMES}, np.array(list("abc"))
    form = {"inputs": ("state", "pixels", "language"), "cameras": tuple(frames), "sequence": True}
    found = predict(whole, request(frames=frames, instructions=words), **form)
    expected = SUMS + FRAMES[:, -1, :1, :1, :1]
    np.testing.assert_allclose(found[:, 0], expected, atol=1e-4)
    assert wp.from_torch(lambda seen, actions: actions, **form).fingerprint(TASK)


class Grid(torch.nn.Module):
    """Its latent is a 2 by 2 grid, of the state and of twice the state."""

    def encode(self, state):
        return torch.stack([state, 2 * state], 1)

    def forward(self, latent, action):
        return latent + self.encode(action)


def test_a_latent_module_predicts_what_it_encodes():
    model = wp.from_torch(Grid(), future="latents")
    expected = np.concatenate([SUMS, 2 * SUMS], -1)
    np.testing.assert_array_equal(model.predict_future(request()).future[:, 0], expected)
    np.testing.assert_array_equal(model.encode(wp.Observation(SUMS[:, 0])), expected[:, 0])
    model.close()


def test_a_separate_encoder_is_in_eval_mode_and_in_the_fingerprint():
    encoder = torch.nn.Sequential(torch.nn.Dropout(), torch.nn.Linear(2, 2))
    model = wp.from_torch(lambda latent, action: action, encoder=encoder)
    before = model.fingerprint(TASK)
    np.testing.assert_array_equal(*(model.encode(wp.Observation(STATES)) for _ in range(2)))
    encoder[1].bias.data += 1
    assert before not in (None, model.fingerprint(TASK))
    model.close()


def test_declared_actions_are_converted_before_the_module_sees_them():
    space = {"axes": ["y", "x"], "unit": "normalised", "frame": "world", "mean": 0, "std": 0.5}
    found = predict(lambda state, action: state + action.flip(1) / 2, actions=space)
    np.testing.assert_array_equal(found[:, 0], SUMS)


def test_a_builder_that_declares_no_history_may_wrap_a_module():
    def build():
        return wp.from_torch(Adder())

    build.capabilities = wp.Capabilities("mine", state_size=9, action_size=2, max_horizon=16)
    found = as_model(build, "build", {}).capabilities
    assert (found.name, found.history, found.max_horizon) == ("mine", 1, 16)
    build.capabilities = wp.Capabilities("mine", history=4)
    with pytest.raises(wp.InputError, match="declares history=4"):
        as_model(build, "build", {})


def test_a_sparse_buffer_is_in_the_fingerprint():
    class Graph(torch.nn.Module):
        def __init__(self, edges):
            super().__init__()
            self.register_buffer("edges", edges.to_sparse())

        def forward(self, state, action):
            return state + action

    prints = []
    for edges in (torch.eye(2), torch.eye(2), torch.eye(2).flip(0), 2 * torch.eye(2)):
        model = wp.from_torch(Graph(edges))
        prints.append(model.fingerprint(TASK))
        model.close()
    assert prints[0] == prints[1]
    assert len({None, *prints}) == 4


@pytest.mark.parametrize(
    ("form", "message"),
    [
        ({"future": "latents"}, "needs a method `encode`"),
        ({"future": "pixels", "encoder": abs}, "predicts latents, not pixels"),
        ({"inputs": ("state", "pixels")}, "sequence=True"),
        ({"history": 2, "actions_per_frame": 2}, "sequence=True"),
        ({"scores_actions": True}, "cannot provide scores_actions"),
        ({"sequence": True}, r"all states, of shape \[B, 5, 2\].*\(12, 2\)"),
        ({"encoder": lambda state: {"z": state}}, "encoder.*returned dict"),
    ],
)
def test_a_form_that_cannot_work_is_named(form, message):
    with pytest.raises(wp.InputError, match=message):
        predict(lambda state, action: state, **form)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")
def test_a_module_on_a_gpu_gives_the_same_answer_and_is_seeded_there():
    np.testing.assert_array_equal(predict(Adder().cuda())[:, 0], SUMS)
    noisy = torch.nn.Bilinear(2, 2, 2).cuda()
    noisy.register_forward_hook(lambda module, inputs, out: torch.rand_like(out))
    before = torch.cuda.get_rng_state()
    np.testing.assert_array_equal(*(predict(noisy, stochastic=True) for _ in range(2)))
    assert torch.equal(before, torch.cuda.get_rng_state())
