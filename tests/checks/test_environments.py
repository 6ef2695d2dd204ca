"""`validate`, `doctor` and the probe on simulators with their own rewards and ends."""

from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest

import wamprobe_jax as wp
from wamprobe_jax.bridges.environments.base import Survey
from wamprobe_jax.checks.validation import validate_benchmark
from wamprobe_jax.core.errors import InputError
from wamprobe_jax.testing import check_model, probe_model

EPISODIC = Path(__file__).parent.parent / "episodic.py"
SMALL = {"branches": 4, "horizon": 8}


def broken(model, benchmark):
    found = probe_model(model, benchmark, **SMALL)
    return {own.check: own.detail for own in found if own.status == "broken"}


def test_the_probe_covers_rewards_and_ends_up_to_the_true_end(episodic):
    def changed(change):
        return lambda state, action: change(episodic.true_step(state, action), state)

    walk = episodic.Walk(discrete=True)
    lost = changed(lambda t, s: t._replace(reward=jnp.where(abs(s[0]) >= 3, jnp.nan, t.reward)))
    found = check_model(lost, walk, **SMALL)
    assert "rewards [4, 1, 4, 8], terminated [4, 1, 4, 8]" in found[0].detail
    logits = changed(lambda t, s: t._replace(terminated=10.0 * t.terminated - 5))
    assert "not a logit" in broken(logits, walk)["shapes"]


def test_a_nan_is_found_where_every_branch_is_cut_short(episodic):
    suite = wp.suite(episodic.Walk(discrete=True), contexts=4, **SMALL)
    suite.valid[:, :, -1] = False
    assert "NaN" in broken(lambda state, action: state * jnp.nan, suite)["shapes"]


@pytest.mark.integration
def test_doctor_puts_the_remedy_for_ranking_first(cli):
    Path("m.py").write_text("def step(state, action):\n    return state + action[0]\n")
    code, out, _ = cli("doctor", f"--benchmark={EPISODIC}:Walk", "--model=m.py:step")
    skipped = [line for line in out.splitlines() if "skipped" in line]
    assert (code, "wp.Transition" in skipped[0], "spearman" in skipped[0]) == (0, True, True)
    assert "action-only on walk" in cli("doctor", f"--benchmark={EPISODIC}:Walk")[1]


@pytest.mark.integration
def test_frames_alone_are_validated_and_probed(episodic):
    class Seen(episodic.Walk):
        """It shows x as a grey level, and has no state."""

        cameras = {"front": (8, 8)}  # noqa: RUF012
        survey = Survey({}, {"choices": [3]}, np.zeros((2, 0)), np.zeros(2), np.zeros(2))

        def starts(self, keys, split, indices, horizon):
            full = super().starts(keys % 3 << 30, split, indices, horizon)
            return full._replace(history=full.history[..., :0], visible=full.visible[..., :0])

        def rollout(self, state, actions):
            full = super().rollout(state, actions)
            return full._replace(states=full.states[..., :0], poses=np.nan_to_num(full.poses))

        def render(self, poses, camera, size):
            grey = np.uint8(128 + 30 * np.asarray(poses)[..., 0])
            return np.broadcast_to(grey[..., None, None, None], (*grey.shape, *size, 3))

    findings = validate_benchmark(Seen(discrete=True), contexts=32, **SMALL)
    assert (findings.faults, len(findings.passed)) == ([], 4)
    assert any("Repeated starts in the 32 contexts" in said for said in findings.warnings)
    assert broken("pixel-oracle", Seen(discrete=True)) == {}
    assert list(broken("pixel-copy-last", Seen(discrete=True))) == ["action"]


@pytest.mark.integration
def test_gymnasium_with_a_policy(cli):
    pytest.importorskip("gymnasium")
    Path("p.py").write_text("def act(seen):\n    return int(seen[2] + seen[3] / 2 > 0)\n")
    flags = "gym:CartPole-v1", "--policy=p.py:act"
    # In two steps the pole of a good policy never falls, so every branch earns 2.
    code, out, _ = cli(
        "benchmark", "validate", *flags, "--horizon=2", "--branches=4", "--contexts=8"
    )
    assert (code, out.splitlines()[-1]) == (0, "No faults, 1 warning.")
    assert "Constant returns in the 8 contexts of CartPole-v1: in 8 of them" in out
    code, out, _ = cli("doctor", "--model=oracle", "--probe", "--benchmark", *flags)
    assert (code, "rewards [4, 1, 8, 12]" in out) == (0, True)


def test_stored_data_takes_no_flag_that_draws_branches():
    with pytest.raises(InputError, match="Leave out --horizon"):
        validate_benchmark("libero-cf-mini", horizon=2)
