"""The branches of a BranchRule: around a policy's actions, at random, or the user's own."""

import dataclasses
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from wamprobe_jax.core.errors import InputError, unknown_name
from wamprobe_jax.core.layout import ActionSpec
from wamprobe_jax.core.suite import EXPERT, FAMILIES, NO_OP, Array
from wamprobe_jax.core.task import Task
from wamprobe_jax.placement import fetched
from wamprobe_jax.simulation.draws import uniform
from wamprobe_jax.simulation.simulator import BranchRule, Simulator, Starts

DEFAULT_SPREAD = 0.3
_DRAWN = ("perturbed", "random_valid")
_RANDOM = FAMILIES.index("random_valid")


def branch_function(simulator: Simulator) -> Callable[..., Array] | None:
    """The user's function that gives this simulator's branches, if it has one."""
    rule = getattr(simulator, "branch_rule", None)
    return getattr(rule, "function", None)


def rule_of(simulator: Simulator, spread: float | None) -> BranchRule | None:
    """A simulator's BranchRule under the run's `spread`, or None if it takes an arm's families."""
    rule, action = getattr(simulator, "branch_rule", None), simulator.task.layout.action
    if spread is not None:
        if rule and rule.function:
            raise InputError(f"{simulator.task.name} has its own branches, so it takes no spread.")
        return dataclasses.replace(rule or BranchRule(), spread=spread)
    fits_families = not action.choices and action.no_op is not None
    return rule or (None if fits_families else BranchRule(DEFAULT_SPREAD))


def rule_schedule(
    rule: BranchRule, action: ActionSpec, branches: int, horizon: int, chosen: Sequence[str] | None
) -> tuple[str, ...]:
    """The family of each branch. Random actions are nobody's, so then none is the `expert`."""
    if rule.function:
        if chosen:
            raise InputError("The environment has its own branches, so it takes no families.")
        return ("other",) * branches
    if action.choices and (most := math.prod(action.choices) ** min(horizon, 64)) < branches:
        raise InputError(
            f"At a horizon of {horizon}, {action.name!r} has only {most} different branches, and "
            f"not {branches}. Lower branches, or raise the horizon."
        )
    fixed = ["expert"] if rule.spread else []
    fixed += [] if action.no_op is None else ["no_op"]
    possible = _DRAWN if rule.spread else _DRAWN[1:]
    for name in chosen or ():
        if name not in (*fixed, *possible):
            raise unknown_name("branch family of this environment", name, (*fixed, *possible))
    drawn = [name for name in possible if name in (chosen or ())] or possible[:1]
    return tuple(itertools.islice(itertools.chain(fixed, itertools.cycle(drawn)), branches))


def _continuous(
    spec: ActionSpec, draws: Array, is_random: Array, reference: Array, spread: Array
) -> Array:
    """Continuous actions: the reference perturbed, or uniform where `is_random`.

    Half of a perturbation is held through the branch, since fresh draws alone average out.
    """
    low, high = np.array([spec.low, spec.high], np.float32)[:, None, None, None]
    held, fresh = draws[:, :, :1], draws[:, :, 1:]
    perturbed = reference + spread * (high - low) / 2 * (held + fresh - 1)
    return jnp.where(is_random, low + (high - low) * fresh, perturbed).clip(low, high)


def _codes(choices: tuple[int, ...], branches: int, horizon: int) -> tuple[np.ndarray, np.ndarray]:
    """Each branch's number as [K, H, A] digits, one for each choice, and the [H, A] in use."""
    bases, left = np.tile(choices, horizon), np.arange(branches)
    digits, in_use = np.zeros((branches, len(bases)), np.int32), np.zeros(len(bases), bool)
    for place, base in enumerate(bases):
        if not left.any():
            break
        left, digits[:, place] = np.divmod(left, base)
        in_use[place] = True
    return digits.reshape(branches, horizon, -1), in_use.reshape(horizon, -1)


def _discrete(
    spec: ActionSpec, draws: Array, is_random: Array, reference: Array, spread: Array
) -> Array:
    """Discrete actions around the reference.

    The first choices spell the branch's number, so that branches part as early as they can.

    Each later one is drawn afresh with the probability `spread`.
    """
    counts, fresh = np.array(spec.choices, np.int32)[None, None, None], draws[:, :, 1:]
    digits, in_use = _codes(spec.choices, *fresh.shape[1:3])
    # One turn for the context, or a branch's first choice would always be a neighbouring number.
    turn = (draws[:, :1, :1] * (counts - 1)).astype(np.int32)
    offsets = jnp.where(digits[None] == 0, 0, 1 + (digits[None] - 1 + turn) % (counts - 1))
    chance = jnp.where(is_random, 1, jnp.minimum(spread, 1))
    # A draw under the chance is still uniform, once divided by it.
    drawn = jnp.minimum((fresh / chance * counts).astype(np.int32), counts - 1)
    later = jnp.where(fresh < chance, drawn, reference)
    return jnp.where(in_use[None, None], (reference + offsets) % counts, later)


def actions_around(
    spec: ActionSpec, keys: Array, families: Array, reference: Array, no_op: Array, spread: Array
) -> Array:
    """[N, K, H, A] actions, from [N, 2] keys, [K] families, [N, H, A] actions and [N, A] no-ops.

    A `perturbed` axis moves by at most `spread` times half its range.
    """
    (count, horizon, size), branches = reference.shape, jnp.arange(len(families))
    draws = jax.vmap(lambda words: uniform(words, branches, (horizon + 1) * size))(keys)
    draws = draws.reshape(count, len(families), horizon + 1, size)
    family, reference = families[None, :, None, None], reference[:, None].astype(spec.dtype)
    draw = _discrete if spec.choices else _continuous
    actions = draw(spec, draws, family == _RANDOM, reference, spread)
    actions = jnp.where(family == NO_OP, no_op[:, None, None], actions)
    return jnp.where(family == EXPERT, reference, actions).astype(spec.dtype)


def users_actions(
    function: Callable[..., Any], task: Task, keys: np.ndarray, starts: Starts, branches: int
) -> np.ndarray:
    """[N, K, H, A] from the user's function, which sees one context at a time."""
    spec = task.layout.action
    history, references = fetched((starts.history, starts.expert_actions))
    shape, by_context = (branches, *references.shape[1:]), []
    for key, seen, reference in zip(keys, history, references, strict=True):
        actions = np.asarray(
            function(np.random.default_rng(key), seen[-1].copy(), reference.copy(), branches)
        )
        actions = actions[..., None] if actions.ndim == 2 and spec.size == 1 else actions
        if actions.shape != shape:
            raise InputError(
                f"The branch function must return [branches, horizon, action] = {shape}, "
                f"not {actions.shape}."
            )
        by_context.append(actions)
    given = np.stack(by_context)
    low, high = np.array([spec.low, spec.high], np.float32)
    is_inside = ((given.astype(np.float32) >= low) & (given.astype(np.float32) <= high)).all()
    if not is_inside or (spec.choices and (given % 1).any()):
        numbers = "whole numbers" if spec.choices else "numbers"
        raise InputError(
            f"The branch function must return {numbers} from {spec.low} to {spec.high}, and gave "
            f"{given.min():g} to {given.max():g}."
        )
    return given.astype(spec.dtype)
