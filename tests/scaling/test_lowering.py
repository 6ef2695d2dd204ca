"""Programs lower for CUDA and TPU with no such device, and hold nothing that one would lack."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import wamprobe_jax as wp
from wamprobe_jax import metrics, stats
from wamprobe_jax.control import episodes
from wamprobe_jax.placement import is_traced
from wamprobe_jax.programs import Program
from wamprobe_jax.simulation.rollout import WorldSimulator
from wamprobe_jax.toysim.blockpush import BlockPush

KEY, VALUES = np.zeros(2, np.uint32), np.zeros((40, 2), np.float32)
FUTURES, ACTIONS = np.zeros((5, 4, 3, 6), np.float32), np.zeros((5, 4, 3, 2), np.float32)
SCORES, FRAMES = np.zeros((5, 4), np.float32), np.zeros((2, 16, 16, 3), np.float32)


def check_lowering(function, *arguments):
    """Export refuses what a platform cannot lower, and any call back to the host."""
    exported = jax.export.export(jax.jit(function), platforms=("cuda", "tpu"))(*arguments)
    text = exported.mlir_module()
    assert not re.search(r"[<x]f64>", text), "float64"
    # By default an H100 rounds a product's factors to 10 bits, and a TPU to 7.
    products = re.findall(r"stablehlo\.(?:dot_general|convolution).*f32>", text)
    assert all("HIGHEST" in product for product in products), "a rounded product"
    return text


def starts_of(simulator):
    keys = np.zeros((5, 2), np.uint32)
    return simulator.starts(keys, "test", np.arange(5), 3).state


def test_the_check_fails_on_float64_a_rounded_product_and_a_host_callback():
    def widened(x):
        with jax.enable_x64(True):
            return x.astype(jnp.float64).sum().astype(jnp.float32)

    with pytest.raises(AssertionError, match="float64"):
        check_lowering(widened, VALUES)
    with pytest.raises(AssertionError, match="a rounded product"):
        check_lowering(lambda x: x.T @ x, VALUES)
    with pytest.raises((NotImplementedError, ValueError), match="callback"):
        check_lowering(lambda x: jax.pure_callback(np.sort, VALUES, x), VALUES)


def test_the_main_kernels_and_statistics():
    def product(first, second):
        return jnp.vdot(first, second, precision="highest")

    def everything(key, values, futures, actions, scores, frames):
        return (
            metrics.ade(futures, futures),
            metrics.direction_cosine(futures, futures),
            metrics.spearman(scores, scores),
            metrics.ssim(frames, frames, data_range=1.0),
            metrics.action_dependence_null(key, futures, actions, permutations=99),
            stats.paired_test(key, values, values, resamples=99),
            stats.permutation_test(key, product, values, values, resamples=99, kind="pairings"),
        )

    check_lowering(
        lambda *x: jax.tree.leaves(everything(*x)), KEY, VALUES, FUTURES, ACTIONS, SCORES, FRAMES
    )


def test_the_toy_rollout():
    simulator = WorldSimulator(BlockPush())
    text = check_lowering(lambda x: simulator.rollout(starts_of(simulator), x).states, ACTIONS)
    assert "stablehlo.while" in text


def check_call(function, arguments):
    """The arrays among the arguments are traced, and the rest are fixed."""
    leaves, structure = jax.tree.flatten(arguments)
    places = [n for n, leaf in enumerate(leaves) if isinstance(leaf, jax.Array | np.ndarray)]

    def flat(*arrays):
        given = dict(enumerate(leaves)) | dict(zip(places, arrays, strict=True))
        return jax.tree.leaves(function(jax.tree.unflatten(structure, given.values())))

    check_lowering(flat, *(leaves[n] for n in places))


@pytest.mark.integration
def test_every_stage_of_a_run(monkeypatch):
    calls, call = {}, Program.__call__

    def recording(program, *arrays, **static):
        if not is_traced(arrays):
            calls[program.function] = arrays, static
        return call(program, *arrays, **static)

    with monkeypatch.context() as patch:
        patch.setattr(Program, "__call__", recording)
        wp.evaluate("noisy-linear", "blockpush", contexts=8, metrics="all", bootstrap=99)
    assert {stage.__name__ for stage in calls} >= {"simulate_world", "describe", "_edited", "score"}
    for stage, (arrays, static) in calls.items():
        check_call(lambda own, stage=stage, static=static: stage(*own, **static), arrays)


@pytest.mark.integration
def test_a_compiled_episode(monkeypatch):
    players = []

    def stop(player):
        players.append(player)
        raise InterruptedError

    monkeypatch.setattr(episodes.Player, "play", stop)
    with pytest.raises(InterruptedError):
        wp.mpc(wp.from_jax(lambda state, action: state + action.sum()), "blockpush", episodes=2)
    (player,) = players
    assert player.is_compiled
    inputs = (player._model, player._first, player._schedule)
    check_call(lambda own: episodes._loop(player._setup, *own), inputs)


@pytest.mark.integration
def test_an_mjx_step():
    pytest.importorskip("mujoco.mjx")
    from wamprobe_jax.mjx_branches.benchmarks import built_in

    c, mjx = built_in("push", "c"), built_in("push", "mjx")
    state = mjx.restore(c.snapshot(starts_of(c)))
    check_call(lambda own: mjx.rollout(*own), (state, ACTIONS[:, :, :1]))
