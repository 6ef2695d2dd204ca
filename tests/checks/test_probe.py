"""Each check against a model that keeps its claim, and one that breaks it."""

import dataclasses
import itertools
from pathlib import Path

import numpy as np
import pytest

import wamprobe_jax as wp
from wamprobe_jax.checks import probe
from wamprobe_jax.core.errors import MissingExtraError
from wamprobe_jax.core.model import Proposal
from wamprobe_jax.testing import check_model, probe_model

ORDERS = {"batch order", "batch composition", "branch order"}


def seeded(request):
    """[N, S, 1, 1, 1] noise, drawn as a model should."""
    return np.sin(request.seeds)[:, :, None, None, None]


def by_place(future, axis):
    return np.indices(future.shape)[axis] / 10


class Toy(wp.Model):
    """Each output is made of the start and the summed actions. A keyword alters one."""

    def __init__(self, declared=None, **faults):
        self.capabilities, self.faults = wp.Capabilities("toy", **declared or {}), faults
        self.sizes = []

    def _output(self, name, given, array):
        return np.asarray(self.faults.get(name, lambda _, array: array)(given, array))

    def _moved(self, request):
        self.sizes.append(len(request.context_ids))
        moved = request.observation.states[:, None, None, -1:] + np.zeros(
            (*request.seeds.shape, *request.actions.shape[1:3], 1)
        )
        if self.capabilities.takes_actions:
            moved[..., :2] += 0.075 * request.actions.cumsum(2)[:, None]
        return moved

    def predict_future(self, request):
        future = self._moved(request)
        if self.capabilities.future == "pixels":
            shade = 0.5 + 0.4 * np.tanh(future.sum(-1))
            future = shade[..., None, None, None] + np.zeros((1, 1, 1, 1, 8, 8, 3))
        future = self._output("future", request, future)
        variance = self._output("variance", request, np.ones_like(future))
        return wp.Predictions(request.context_ids, request.branch_ids, future, variance=variance)

    def score_actions(self, request):
        scores = self._output("scores", request, self._moved(request).sum((3, 4)))
        return wp.Scores(request.context_ids, request.branch_ids, scores)

    def predict_action(self, request):
        actions = self._output("proposal", request, self._moved(request)[:, :, 0, :, :2])
        return Proposal(request.context_ids, actions)

    def encode(self, observation):
        return self._output("encoding", observation, observation.states)

    def features(self, request):
        return self._output("features", request, request.observation.states[:, -1])


RANDOM = {"stochastic": True}
BATCHED = {"stochastic": True, "seeding": "batch"}
PIXELS = {"future": "pixels", "resolution": (8, 8)}
LATENTS = {"future": "latents"}
SCORER = {"future": "none", "scores_actions": True}
POLICY = {"future": "none", "proposes_actions": True, "takes_actions": False}
WAM = {"proposes_actions": True, "takes_actions": False}


def noisy(request, future):
    return future + seeded(request)


def from_the_first_row(request, future):
    return future + seeded(request)[:1] * (1 + by_place(future, 0))


def blind(request, array):
    """The start alone, in the array's shape."""
    start = request.observation.states[:, -1, 0].reshape(-1, *[1] * (array.ndim - 1))
    return np.broadcast_to(start, array.shape)


def centred(_, array):
    return array - array.mean(0, keepdims=True) / 10


def as_bytes(request, frames):
    """One level off when a context comes alone, as rounding may be."""
    return (255 * frames).astype(np.uint8) + np.uint8(len(frames) == 1)


def statuses(model, benchmark="pointmass", **settings):
    found = probe_model(model, benchmark, **settings)
    return [{f.check for f in found if f.status == status} for status in ("broken", "skipped")]


@pytest.mark.parametrize(
    ("declared", "faults", "skipped"),
    [
        ({"gives_variance": True, "exposes_features": True, "scores_actions": True}, {}, set()),
        (RANDOM, {"future": noisy}, set()),
        (BATCHED, {"future": from_the_first_row}, {"batch order", "batch composition"}),
        (PIXELS, {}, set()),
        (PIXELS, {"future": as_bytes}, set()),
        (LATENTS, {}, set()),
        (SCORER, {}, set()),
        (POLICY, {}, {"action", "branch order"}),
        (WAM, {}, {"branch order"}),
    ],
)
def test_honest_models_pass(declared, faults, skipped):
    assert statuses(Toy(declared, **faults)) == [set(), skipped]


@pytest.mark.parametrize(
    ("declared", "output", "fault", "broken"),
    [
        ({}, "future", blind, {"action"}),
        (PIXELS, "future", blind, {"action"}),
        (LATENTS, "future", blind, {"action"}),
        ({"scores_actions": True}, "scores", blind, {"action"}),
        # Branches differ, but by their place and not by their actions.
        ({}, "future", lambda r, x: blind(r, x) + by_place(x, 2), {"action", "branch order"}),
        (RANDOM, "future", lambda r, x: noisy(r, blind(r, x)), {"action"}),
        (WAM, "future", lambda r, x: x + r.actions[:, None, :, :, :1], {"action"}),
        ({}, "future", noisy, {"seed"}),
        (RANDOM, "future", lambda r, x: x + by_place(x, 1), {"seed"}),
        (RANDOM, "future", lambda r, x: x + seeded(r)[:, :1], {"seed"}),
        (POLICY, "proposal", lambda r, x: x + seeded(r)[..., 0], {"seed"}),
        (RANDOM, "future", from_the_first_row, {"batch order", "batch composition"}),
        (SCORER, "scores", lambda r, x: x[::-1], {"batch order", "batch composition"}),
        ({}, "future", centred, {"batch composition"}),
        (POLICY, "proposal", centred, {"batch composition"}),
        (LATENTS, "encoding", centred, {"batch composition"}),
        ({"exposes_features": True}, "features", centred, {"batch composition"}),
        ({}, "future", lambda r, x: x.squeeze()[:, None], {"batch composition"}),
        (RANDOM, "future", lambda r, x: x + seeded(r) * by_place(x, 2), {"branch order"}),
        (SCORER, "scores", lambda r, x: np.sort(x, 2), {"action", "branch order"}),
    ],
)
def test_a_broken_claim_is_the_only_one_blamed(declared, output, fault, broken):
    assert statuses(Toy(declared, **{output: fault}))[0] == broken


@pytest.mark.parametrize(
    ("declared", "output", "fault", "reason"),
    [
        ({}, "future", lambda r, x: x[..., :1], "must have the shape"),
        ({}, "future", lambda r, x: x * np.nan, "NaN"),
        ({}, "future", lambda r, x: 1 / 0, "raised ZeroDivisionError"),
        ({"gives_variance": True}, "variance", lambda r, x: -x, "negative"),
        (PIXELS, "future", lambda r, x: np.moveaxis(x, -1, -3), "RGB"),
        (PIXELS, "future", lambda r, x: 255 * x, "not 0 to 1"),
        (LATENTS, "encoding", lambda r, x: x[..., :1], "but encodes 1"),
        (SCORER, "scores", lambda r, x: x[:, 0], "must have the shape"),
        (POLICY, "proposal", lambda r, x: x[:, :, :1], "must have the shape"),
    ],
)
def test_wrong_shapes_and_values_end_the_probe(declared, output, fault, reason):
    first, *rest = probe_model(Toy(declared, **{output: fault}))
    assert (first.check, first.status) == ("shapes", "broken")
    assert reason in first.detail
    assert {found.status for found in rest} == {"skipped"}


def test_noise_of_its_own_is_not_taken_for_an_effect():
    random, calls = np.random.default_rng(0), itertools.count()
    unseeded = Toy(RANDOM, future=lambda r, x: blind(r, x) + random.normal(size=x.shape))
    assert statuses(unseeded) == [{"repeatable"}, {"seed", "action", *ORDERS}]
    stateful = Toy(future=lambda r, x: x + next(calls) / 1000)
    assert statuses(stateful) == [{"repeatable"}, {"seed", *ORDERS}]


def test_the_tolerance_and_the_batch_limit_are_respected():
    rough = Toy({"batch_limit": 3}, future=lambda r, x: x * (1 + len(x) / 1000))
    assert statuses(rough, probe_contexts=5)[0] == {"batch order", "batch composition"}
    assert max(rough.sizes) == 3
    assert statuses(rough, tolerance=0.01)[0] == set()


def test_without_branches_the_other_action_is_another_contexts(monkeypatch):
    suite = wp.suite("pointmass", contexts=4)
    last = {name: getattr(suite, name)[:, -1:] for name in ("valid", "actions", "futures")}
    monkeypatch.setattr(probe, "_first_contexts", lambda *_: [dataclasses.replace(suite, **last)])
    assert statuses(Toy()) == [set(), {"branch order"}]
    assert statuses(Toy(future=blind))[0] == {"action"}


def test_privileged_controls_are_judged_by_their_branches():
    assert statuses("oracle") == [set(), {"branch order"}]
    assert statuses("copy-last")[0] == {"action"}


def test_the_helper_raises_on_a_broken_claim_and_passes_on_other_trouble():
    with pytest.raises(AssertionError, match="action on pointmass: other actions leave"):
        check_model(Toy(future=blind))
    with pytest.raises(wp.UnsupportedCapabilityError, match="state size"):
        check_model(Toy({"state_size": 99}))

    class Trained(Toy):
        def fingerprint(self, task):
            raise wp.UnsupportedCapabilityError("It was trained on another layout.")

    with pytest.raises(wp.UnsupportedCapabilityError, match="another layout"):
        check_model(Trained())

    def lacking(request, future):
        raise MissingExtraError("This needs torch.")

    with pytest.raises(MissingExtraError):
        check_model(Toy(future=lacking))


def test_the_command_exits_with_1_on_a_broken_claim(cli):
    flags = ["doctor", "--benchmark=pointmass", "--probe"]
    code, out, _ = cli(*flags, "--model=oracle")
    assert (code, "holds   action" in out) == (0, True)
    code, out, _ = cli(*flags, "--model=copy-last", "--model=oracle")
    assert (code, out.count("broken  action")) == (1, 1)
    assert cli(*flags)[0] == cli(*flags, "--model=oracle", "--tolerance=nan")[0] == 2


HEAVY = """
import pathlib
import wamprobe_jax as wp

def load_weights():
    pathlib.Path("loaded").touch()

class Eager(wp.Model):
    capabilities = wp.Capabilities("eager", max_horizon=4)

    def __init__(self, size=1):
        load_weights()

class Adjustable(Eager):
    def __init__(self):
        self.capabilities = wp.Capabilities("adjustable")

def build(key=False):
    load_weights()
    return wp.from_jax(lambda state, action, *_: state.at[:2].add(action), key=key)

build.capabilities = wp.Capabilities("built", max_horizon=4)
"""


@pytest.mark.parametrize("name", ["Eager", "build"])
def test_doctor_finds_a_mismatch_before_any_weights_load(cli, name):
    Path("heavy.py").write_text(HEAVY)
    flags = ["doctor", "--benchmark=pointmass", f"--model=heavy.py:{name}"]
    code, out, _ = cli(*flags)
    assert (code, "4 steps at most" in out) == (3, True)
    assert cli(*flags, "--horizon=4")[0] == 0
    assert not Path("loaded").exists()
    assert cli("run", *flags[1:])[0] == 3
    assert Path("loaded").exists()


def test_a_declaration_that_would_mislead_is_not_trusted(cli):
    Path("heavy.py").write_text(HEAVY)
    flags = ["doctor", "--benchmark=pointmass"]
    code, out, _ = cli(*flags, "--model=heavy.py:Adjustable")
    assert (code, "adjustable on pointmass" in out) == (0, True)
    Path("typo.yaml").write_text("source: heavy.py:Eager\noptions: {sise: 2}")
    assert "Did you mean 'size'" in cli(*flags, "--model=typo.yaml")[2]
    Path("other.yaml").write_text("source: heavy.py:build\noptions: {key: true}")
    code, _, error = cli(*flags, "--probe", "--model=other.yaml")
    assert (code, "declares stochastic=False, but builds" in error) == (2, True)
