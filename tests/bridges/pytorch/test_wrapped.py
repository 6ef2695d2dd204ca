"""Modules inside wrappers, and answers that are not one tensor, against sums in NumPy."""

import functools

import numpy as np
import pytest

import wamprobe_jax as wp
from wamprobe_jax.core.layout import ActionSpec, Field, Layout
from wamprobe_jax.core.task import Task

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore:`torch.jit")

TASK = Task("plane", Layout((Field("effector", 2),), ActionSpec("p", ("x", "y"), (-1, -1), (1, 1))))
STATES, PAST, ACTIONS = (
    np.random.default_rng(0).integers(-8, 8, shape).astype(np.float32) / 8
    for shape in ((3, 2, 2), (3, 1, 2), (3, 4, 5, 2))
)
SUMS = STATES[:, -1, None, None] + ACTIONS.cumsum(2)
BEFORE = np.concatenate([np.repeat(PAST[:, None], 4, 1), ACTIONS[:, :, :-1]], axis=2)
LAGGED = SUMS + BEFORE.cumsum(2)


def predictions(module, options=None, **form):
    seen, seeds = wp.Observation(STATES, past_actions=PAST), np.zeros((3, 1), np.uint32)
    request = wp.Request(TASK, np.arange(3), np.arange(4), seen, ACTIONS, 5, seeds, options or {})
    model = wp.from_torch(module, **form)
    try:
        return model.predict_future(request)
    finally:
        model.close()


def predict(module, options=None, **form):
    return np.asarray(predictions(module, options, **form).future)[:, 0]


class Lagged(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.dropout = torch.nn.Dropout(0.5)

    def forward(self, states, action, past_actions: torch.Tensor | None = None, gain: float = 1.0):
        push = action if past_actions is None else action + past_actions[:, -1]
        return states[:, -1] + gain * self.dropout(push)


class Plain(torch.nn.Module):
    def forward(self, states, action):
        return states[:, -1] + action


class Passing(torch.nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.members = torch.nn.ModuleList([inner])

    def forward(self, *arguments, **options):
        return sum(member(*arguments, **options) for member in self.members)


class Holder:
    def __init__(self, inner):
        self.inner = inner

    def __call__(self, *arguments, **options):
        return self.inner.forward(*arguments, **options)


def decorated(function):
    def call(*arguments, **options):
        return function(*arguments, **options)

    return call


def subclassed(module):
    class Logged(type(module)):
        @decorated
        def forward(self, *arguments, **options):
            return super().forward(*arguments, **options)

    return Logged()


def with_decorated_forward(module):
    return type("Decorated", (type(module),), {"forward": decorated(type(module).forward)})()


def distributed(module):
    if not torch.distributed.is_initialized():
        from torch.testing._internal.distributed.fake_pg import FakeStore

        torch.distributed.init_process_group("fake", rank=0, world_size=1, store=FakeStore())
    module.weight = torch.nn.Parameter(torch.ones(1))
    return torch.nn.parallel.DistributedDataParallel(module)


WRAPPERS = {
    "DataParallel": torch.nn.DataParallel,
    "averaged": torch.optim.swa_utils.AveragedModel,
    "script": torch.jit.script,
    "frozen": lambda module: torch.jit.freeze(torch.jit.script(module.eval())),
    "partial": functools.partial,
    "forward": lambda module: torch.nn.DataParallel(module).forward,
    "__call__": lambda module: module.__call__,
    "no_grad": lambda module: torch.no_grad()(module.forward),
    "decorators": lambda module: decorated(decorated(module)),
    "wraps": lambda module: functools.wraps(module.forward)(decorated(module)),
    "only *args": lambda module: lambda *arguments: module(*arguments),
    "a module": Passing,
    "an object": Holder,
    "a subclass": subclassed,
    "its forward": with_decorated_forward,
    "nested": lambda module: functools.partial(Passing(torch.nn.DataParallel(module))),
}
SLOW = {
    "compile": lambda module: torch.compile(module, backend="eager"),
    "compiled function": lambda module: torch.compile(decorated(module), backend="eager"),
    "DistributedDataParallel": distributed,
    "both": lambda module: torch.compile(distributed(module), backend="eager"),
}


@pytest.fixture(autouse=True)
def _no_process_group_is_left():
    yield
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()


@pytest.mark.parametrize(
    "name", [*WRAPPERS, *(pytest.param(name, marks=pytest.mark.integration) for name in SLOW)]
)
def test_a_wrapper_changes_nothing_that_a_module_is_given(name):
    wrap = (WRAPPERS | SLOW)[name]
    np.testing.assert_array_equal(predict(wrap(Lagged()), history=2), LAGGED)
    np.testing.assert_array_equal(predict(wrap(Plain()), history=2), SUMS)


@pytest.mark.parametrize("name", ["DataParallel", "script", "partial", "no_grad", "wraps"])
def test_sampling_options_reach_a_wrapped_module_and_are_checked(name):
    module = WRAPPERS[name](Lagged())
    doubled = 2 * LAGGED - STATES[:, -1, None, None]
    np.testing.assert_array_equal(predict(module, {"gain": 2.0}, history=2), doubled)
    with pytest.raises(wp.InputError, match="Did you mean 'gain'"):
        predict(module, {"gian": 2.0}, history=2)


def test_other_ways_to_ask_for_past_actions():
    net = Lagged().eval()
    traced = torch.jit.trace(net, tuple(map(torch.tensor, (STATES, PAST[:, 0], PAST))))
    for module in (
        traced,
        lambda *inputs, past_actions=None: net(*inputs, past_actions),
        lambda states, action, **more: net(states, action, more.get("past_actions")),
        functools.partial(lambda own, s, a, past_actions=None: own(s, a, past_actions), net),
    ):
        np.testing.assert_array_equal(predict(module, history=2), LAGGED)
    bound = functools.partial(net, past_actions=None)
    np.testing.assert_array_equal(predict(bound, history=2), SUMS)


def test_a_wrapper_that_could_not_pass_past_actions_on_is_refused():
    def step(states, action, *, past_actions=None):
        return states[:, -1]

    with pytest.raises(wp.InputError, match="passes on no keywords"):
        wp.from_torch(lambda *inputs: step(*inputs), history=2)


def test_a_wrapped_latent_module_keeps_its_encoder_whose_latent_is_picked_by_key():
    class Latent(torch.nn.Module):
        def encode(self, state):
            return {"posterior": torch.distributions.Normal(state, 1)}

        def forward(self, latent, action):
            return latent + action

    module, key = torch.nn.DataParallel(Latent()), ("posterior", "mean")
    np.testing.assert_array_equal(predict(module, future="latents", encoder_output=key), SUMS)
    with pytest.raises(wp.InputError, match="encoder_output='posterior'"):
        predict(module, future="latents")


@pytest.mark.parametrize(
    ("pack", "output"),
    [
        (lambda x: {"loss": -x, "next": x}, "next"),
        (lambda x: (-x, x), 1),
        (lambda x: torch.stack([x, x - 1]).max(0), "values"),
        (lambda x: torch.distributions.Normal(x, 1), "mean"),
        (lambda x: [{"next": torch.distributions.Laplace(x, 1)}], (0, "next", "mode")),
    ],
)
def test_the_prediction_is_picked_by_its_key_and_never_guessed(pack, output):
    np.testing.assert_array_equal(predict(lambda s, a: pack(s + a), output=output), SUMS)
    with pytest.raises(wp.InputError, match="Say which part is the prediction, as in output="):
        predict(lambda s, a: pack(s + a))


def test_keys_name_a_reward_and_a_seeded_draw_too():
    def step(state, action):
        return {"next": torch.distributions.Normal(state + action, 1), "r": action[:, 0]}

    keys = wp.Transition(("next", "sample"), reward="r")
    first, again = predictions(step, output=keys), predictions(step, output=keys)
    np.testing.assert_array_equal(first.rewards[:, 0], ACTIONS[..., 0])
    np.testing.assert_array_equal(first.future, again.future)
    noise = np.asarray(first.future)[:, 0] - SUMS
    assert noise.std() > 0.5
    np.testing.assert_allclose(noise[:, 0], noise[:, 1], atol=1e-5)


def test_booleans_are_not_a_future():
    with pytest.raises(wp.InputError, match=r"real numbers, not torch\.bool"):
        predict(lambda state, action: state > 0)
