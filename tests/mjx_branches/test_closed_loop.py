import numpy as np
import pytest

import wamprobe_jax as wp
from wamprobe_jax.storage.episodes import read_episodes

PLANNER = {"kind": "shooting", "candidates": 8, "horizon": 4, "execute": 2}


def play(options, folder, backend="c"):
    env = {"source": "mjcf", "name": "cart", "options": options}
    sizes = {"episodes": 4, "steps": 8, "references": "behaviour", "backend": backend}
    result = wp.mpc("oracle", env, planner=PLANNER, **sizes, output=folder)
    stored = {model: own for _, model, own in read_episodes(folder / "episodes")}
    return result.summary["results"]["cart"], stored


@pytest.mark.integration
def test_both_back_ends_play_the_same_episodes_and_mjx_compiles_them_whole(cart_options, tmp_path):
    action = {
        "axes": {"push": {"expert": "0.5 - cart - speed"}},
        "actuators": {"motor": "4 * push"},
    }
    options = cart_options(action=action)
    (on_c, c), (on_mjx, mjx) = (play(options, tmp_path / name, name) for name in ("c", "mjx"))
    assert [own["oracle"]["efficiency"]["compiled"] for own in (on_c, on_mjx)] == [False, True]
    for name in c:
        np.testing.assert_allclose(mjx[name].states, c[name].states, atol=1e-4)
    # 4 N on 2 kg, for a tenth of a second.
    speeds = np.diff(c["oracle"].states[..., 1], axis=1)
    np.testing.assert_allclose(speeds, 0.2 * c["oracle"].actions[..., 0], atol=1e-5)
    assert on_c["oracle"]["metrics"]["utility_gain"]["mean"] > 0
    assert "success" in on_c["oracle"]["skipped"]


def test_an_unstable_episode_is_a_named_failure_and_no_result(cart_options, tmp_path):
    action = {"axes": {"push": {}}, "actuators": {"motor": "1e13 * max(push, 0)"}}
    found, stored = play(cart_options(action=action), tmp_path / "run")
    unstable = stored["random"].unstable
    assert unstable.any()
    failed = [failure["context_id"] for failure in found["random"]["failures"]]
    assert failed == stored["random"].ids[unstable].tolist()
    assert found["random"]["metrics"]["return"]["n"] == (~unstable).sum()
    assert found["oracle"]["nan_scores"] > 0
    # The oracle sees a blow-up coming, and meets one only when every candidate leads to it.
    rows = wp.Result.load(tmp_path / "run").per_context.to_pylist()
    with_a_choice = [row for row in rows if row["model"] == "oracle" and not row["blind_decisions"]]
    assert {row["status"] for row in with_a_choice} == {"scored"}
