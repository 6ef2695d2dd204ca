"""The shipped routing problems on real physics: `mjx-grasp`, and two of LIBERO's tasks."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from wamprobe_jax.bridges.libero import experts
from wamprobe_jax.bridges.libero.tasks import BOWL_RIM
from wamprobe_jax.core.errors import unknown_name
from wamprobe_jax.core.task import Criterion
from wamprobe_jax.routing.camera import WristCamera
from wamprobe_jax.routing.problem import Fields, Problem
from wamprobe_jax.routing.skills import NOTES, Arm, Demonstrations, Manipulation
from wamprobe_jax.routing.states import scenes

_GRASP_DEMONSTRATION_STEPS = 32
_SHAKE = 0.1
"""The noise on a demonstration's motion, so that it also shows how to recover."""


def offsets(item: str, target: str, grasp: tuple[float, ...], seen: Fields) -> jax.Array:
    """`[2, 3]`: from the hand to where it would hold the item, and from the item to the target."""
    goal = jnp.pad(seen[target], (0, 3 - len(seen[target])))
    return jnp.stack([seen[item] + np.array(grasp) - seen["effector"], goal - seen[item]])


def _features(
    item: str, target: str, grasp: tuple[float, ...], seen: Fields, notes: Fields
) -> jax.Array:
    """Distances and not places, so that one training scene can say something of another."""
    ways = offsets(item, target, grasp, seen)
    across, up = jnp.linalg.norm(ways[:, :2], axis=1), ways[:, 2]
    return jnp.concatenate([across, up, jnp.abs(seen["fingers"]).sum(keepdims=True)])


def _manipulation(
    simulator: Any,
    item: str,
    target: str,
    grasp: tuple[float, float, float],
    *,
    lifted: str,
    camera: tuple[float, float],
    max_steps: int,
    success: Criterion | None = None,
    **settings: Any,
) -> Manipulation:
    """`lifted` is a formula that holds while the item is in the air."""
    reach = f"{item} + {list(grasp)} - effector"
    over = settings["heights"]["pregrasp"] + 0.02
    problem = Problem(
        simulator,
        # A family that writes no estimate has found the item once its hand is there.
        perceived=(
            f"distance([estimate[0], estimate[1], estimate[2]], {item}) < 0.01 "
            f"or norm({reach}) < 0.02"
        ),
        manipulated=f"{lifted} and norm({reach}) < 0.04",
        notes=NOTES,
        max_steps=max_steps,
        features=functools.partial(_features, item, target, grasp),
        success=success,
        phase_ends={
            "pre-manipulate": f"norm({reach}) < {over}",
            "perform": f"{lifted} and norm({reach}) < 0.04",
        },
        camera=WristCamera((item, target), *camera),
    )
    return Manipulation(problem, item=item, target=target, grasp=grasp, **settings)


def _shaken_expert(problem: Problem, count: int) -> Demonstrations:
    """The scene's own expert, with noise on the motion that is taken but not on its label."""
    simulator, rng = problem.simulator, np.random.default_rng(0)
    starts = scenes(problem, "train", count, 0, "demonstrations")
    state, truth, is_open, steps = starts.state, starts.truth, np.ones(count, bool), []
    for _ in range(_GRASP_DEMONSTRATION_STEPS):
        action = simulator.expert_actions(state, 1)
        steps.append((truth, action[:, 0], is_open))
        shake = np.pad(_SHAKE * rng.standard_normal((count, 1, 3)), ((0, 0), (0, 0), (0, 1)))
        moved = simulator.advance(state, action + shake)
        state, truth = moved.state, moved.states[:, 0]
        has_succeeded = problem.layout.evaluate(problem.criterion.condition, truth, np)
        is_open = is_open & ~has_succeeded & np.isfinite(truth).all(1)
    return Demonstrations(*(np.stack(part, 1) for part in zip(*steps, strict=True)))


def _mjx_grasp() -> Manipulation:
    from wamprobe_jax.mjx_branches import built_in

    # Blocks run on the host, so MJX would gain nothing, and C gives any machine the same physics.
    from_reset = built_in("grasp", backend="c").scene.description.start.model_dump()
    simulator = built_in("grasp", backend="c", start=from_reset | {"steps": [0, 0]}, history=1)
    assert simulator.task.success is not None
    return _manipulation(
        simulator,
        "block",
        "goal",
        (0.0, 0.0, 0.0),
        lifted="block.z > 0.045",
        camera=(0.15, 0.02),
        max_steps=50,
        success=dataclasses.replace(simulator.task.success, when="any"),
        arm=Arm(metres=0.045, pace=0.6667, tolerance=0.004, plan_steps=15, grip_steps=2),
        heights={"pregrasp": 0.06, "grasp": 0.0, "lift": 0.05, "carry": 0.07, "place": 0.022},
        policy_steps=16,
        demonstrate=_shaken_expert,
    )


def _libero_expert(problem: Problem, count: int) -> Demonstrations:
    runs = problem.simulator.episodes("train", range(count), 1)
    longest = max(len(run["action"]) for run in runs)

    def padded(steps: np.ndarray) -> np.ndarray:
        return np.pad(steps, ((0, longest - len(steps)), (0, 0)), "edge")

    return Demonstrations(
        np.stack([padded(problem.simulator.states(run)) for run in runs]),
        np.stack([padded(run["action"]) for run in runs]),
        np.stack([np.arange(longest) <= run["end"] for run in runs]),
    )


def _libero(
    task: str,
    item: str,
    target: str,
    grasp: tuple[float, float, float],
    lifted: str,
    carry: float,
    place: float,
    **options: Any,
) -> Manipulation:
    from wamprobe_jax.bridges.libero.simulator import simulators

    (simulator,) = simulators(tasks=task, **options)
    return _manipulation(
        simulator,
        item,
        target,
        grasp,
        lifted=lifted,
        camera=(0.03, 0.005),
        max_steps=300,
        arm=Arm(
            metres=1 / 30,
            pace=0.9,
            tolerance=0.007,
            plan_steps=70,
            grip_steps=12,
            turn=experts.turn_upright,
        ),
        heights={"pregrasp": 0.07, "grasp": 0.0, "lift": 0.07, "carry": carry, "place": place},
        policy_steps=80,
        demonstrate=_libero_expert,
    )


MANIPULATIONS: dict[str, Callable[..., Manipulation]] = {
    "mjx-grasp": _mjx_grasp,
    "libero-soup-in-basket": functools.partial(
        _libero, "soup-in-basket", "soup", "basket", (0.0, 0.0, 0.012), "soup.z > 0.08", 0.23, 0.12
    ),
    "libero-bowl-on-plate": functools.partial(
        _libero, "bowl-on-plate", "bowl", "plate", BOWL_RIM, "bowl.z > 0.93", 0.07, 0.005
    ),
}


def manipulation_task(name: str, **options: Any) -> Manipulation:
    """A shipped problem. LIBERO's take the options of its benchmark, such as `python_path`."""
    if name not in MANIPULATIONS:
        raise unknown_name("manipulation problem", name, MANIPULATIONS)
    return MANIPULATIONS[name](**options)
