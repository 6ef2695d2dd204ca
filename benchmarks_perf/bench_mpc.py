"""Closed-loop planning, beside WAMProbe's closed-loop study and stable-worldmodel's CEM.

    python benchmarks_perf/bench_mpc.py

It needs wamprobe, torch and stable-worldmodel. A candidate step is one predicted step of one
candidate.
"""

import contextlib
import functools
import io
import sys
import types
from unittest import mock

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import torch
from timing import Ratio, hardware_line, print_ratios, print_table, time_once, time_rounds
from wamprobe import closed_loop

import wamprobe_jax as wp
from wamprobe_jax.bridges.stable_worldmodel.upstream import upstream
from wamprobe_jax.control.config import Planner
from wamprobe_jax.planning import planners
from wamprobe_jax.toysim.pointmass import PointMass

EPISODES, STEPS = 2048, 30
STARTS, WIDTH = 64, 64
# Draws that are independent at each step, and unit spread, are what the other solver uses.
CEM = Planner(kind="cem", candidates=128, horizon=8, knots=8, iterations=6, spread=1, execute=8)
LAYOUT = PointMass.task.layout


def peer_rate() -> float:
    """Only the episodes that plan are timed, and none of its offline scoring or statistics."""
    spent = {"steps": 0, "seconds": 0.0}

    def counted(select, benchmark_at, actions_at):
        def call(*arguments, **options):
            spent["steps"] += len(arguments[actions_at]) * arguments[benchmark_at].horizon
            seconds, chosen = time_once(lambda: select(*arguments, **options))
            spent["seconds"] += seconds
            return chosen

        return call

    with mock.patch.multiple(
        closed_loop,
        _select_predicted_future=counted(closed_loop._select_predicted_future, 1, 3),
        _select_simulator_future=counted(closed_loop._select_simulator_future, 0, 2),
    ):
        study = closed_loop.run_closed_loop_study(
            benchmark_names=("blockpush",), contexts=48, resamples=10
        )
    returns = {p.controller_id: p.return_summary.mean for p in study.benchmarks[0].profiles}
    assert returns["oracle-simulator"] > returns["action-agnostic"]
    return spent["steps"] / spent["seconds"]


def our_rate() -> float:
    """The whole call, with its starts and statistics. `random` is timed, but not counted."""
    run = functools.partial(wp.mpc, "oracle", "blockpush", episodes=EPISODES, references="random")
    timing = time_rounds({"ours": run}, rounds=3)["ours"]
    summary = timing.result.summary
    assert summary["results"]["blockpush"]["oracle"]["metrics"]["success"]["mean"] > 0.9
    planner = summary["settings"]["planner"]
    decisions = EPISODES * STEPS / planner["execute"]
    steps = decisions * planner["iterations"] * planner["candidates"] * planner["horizon"]
    return steps / timing.seconds


def cost(xp, weights, start, goal, actions):
    """[N, K] summed distance to the goal, under one small network that either library can run."""
    first, second = weights
    state, total = xp.broadcast_to(start, (*actions.shape[:2], 2)), 0
    for step in range(actions.shape[2]):
        action = xp.clip(actions[:, :, step], -1, 1)
        state = (
            state + 0.05 * action + xp.tanh(xp.concatenate([state, action], -1) @ first) @ second
        )
        total = total + xp.sqrt(((state - goal) ** 2).sum(-1))
    return total


def their_cem(weights, start, goal, batch: int):
    tensors = [torch.from_numpy(w) for w in weights]
    model = types.SimpleNamespace(
        get_cost=lambda i, a: cost(torch, tensors, i["start"], i["goal"], a)
    )
    elites = round(CEM.elite_share * CEM.candidates)
    solver = upstream("solver").CEMSolver(model, batch, CEM.candidates, 1, CEM.iterations, elites)
    config = types.SimpleNamespace(horizon=CEM.horizon, action_block=1)
    solver.configure(
        action_space=gymnasium.spaces.Box(-1, 1, (STARTS, 2)), n_envs=STARTS, config=config
    )

    def solve() -> np.ndarray:
        with contextlib.redirect_stdout(io.StringIO()):
            info = {"start": torch.from_numpy(start), "goal": torch.from_numpy(goal)}
            return solver.solve(info)["actions"].numpy()

    return solve


def our_cem(score):
    keys = np.arange(2 * STARTS, dtype=np.uint32).reshape(STARTS, 2) * np.uint32(0x9E3779B1)
    planner = CEM.model_copy(update={"reach": 1 / LAYOUT.action.usual_range})
    now, mean = np.zeros((STARTS, LAYOUT.size), np.float32), np.zeros((STARTS, 8, 2), np.float32)
    return lambda decision: (
        planners.plan(
            planner, LAYOUT, score, now=now, mean=mean, keys=keys, decision=decision
        ).actions
    )


def compare_cem() -> list[Ratio]:
    random = np.random.default_rng(0)
    weights = [
        random.normal(0, s, n).astype(np.float32) for s, n in ((1, (4, WIDTH)), (1e-3, (WIDTH, 2)))
    ]
    start, goal = random.uniform(0.2, 0.8, (2, STARTS, 2)).astype(np.float32)
    ends = start[:, None], goal[:, None]
    on_torch = [torch.from_numpy(w) for w in weights], *map(torch.from_numpy, ends)

    def torch_score(actions, _):
        with torch.inference_mode():
            return -cost(torch, *on_torch, torch.tensor(actions)).numpy()

    calls = {
        "ours, the model in JAX": jax.jit(our_cem(lambda a, _: -cost(jnp, weights, *ends, a))),
        "ours, the model in torch": our_cem(torch_score),
    }
    calls = {name: functools.partial(call, np.int32(0)) for name, call in calls.items()}
    calls["CEMSolver, all starts at once"] = their_cem(weights, start, goal, STARTS)
    calls["CEMSolver, its default batch of 1"] = their_cem(weights, start, goal, 1)
    timings = time_rounds(calls, rounds=9)
    costs = {
        name: cost(np, weights, *ends, np.asarray(timing.result)[:, None]).mean()
        for name, timing in timings.items()
    }
    still = cost(np, weights, *ends, np.zeros((STARTS, 1, 8, 2))).mean()
    rows = [
        (name, f"{1000 * timings[name].seconds:.1f}", f"{mean_cost:.3f}")
        for name, mean_cost in costs.items()
    ]
    print_table(
        ("CEM", "ms", "Mean cost of the plan"), [*rows, ("holding still", "", f"{still:.3f}")]
    )
    # The draws differ, so the plans agree in quality and not in value.
    gains = [still - mean_cost for mean_cost in costs.values()]
    assert min(gains) > 0.9 * max(gains)
    ours, theirs = list(timings)[:2], list(timings)[2]
    return [
        Ratio(f"CEM: {name}", theirs, timings[name].seconds, timings[theirs].seconds)
        for name in ours
    ]


def main() -> int:
    print(hardware_line(("jax", "torch", "wamprobe", "stable-worldmodel")), end="\n\n")
    theirs, ours = peer_rate(), our_rate()
    rates = [("wamprobe-jax mpc", f"{ours:,.0f}"), ("wamprobe closed-loop-study", f"{theirs:,.0f}")]
    print_table(("On blockpush, warm", "Candidate steps a second"), rates)
    work = ("A million candidate steps", "wamprobe closed-loop-study")
    return 0 if print_ratios([Ratio(*work, 1e6 / ours, 1e6 / theirs, 100), *compare_cem()]) else 1


if __name__ == "__main__":
    sys.exit(main())
