"""One training loop for any loss: compiled rounds of steps, with progress, saving and resuming."""

import contextlib
import math
import re
import time
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.limits import MAX_SEED, check_range
from wamprobe_jax.models.learned.trees import has_tree, read_tree, remove_tree, write_tree
from wamprobe_jax.simulation.rollout import as_key

Tree = Any
Progress = Callable[[int, int, float], None]
"""Gets the steps done, the steps in all, and the last round's mean loss."""
MAX_STEPS, MAX_BATCH = 100_000_000, 1_000_000
ROUND_STEPS = 50
SAVE_SECONDS = 20.0
_COOLING_SHARE = 0.3


class Fitted(NamedTuple):
    """The result of `fit`.

    `kept` holds the parameters at each step in `keep`, and `losses` each round's mean.
    """

    params: Tree
    extra: Tree
    kept: dict[int, Tree]
    losses: dict[int, float]
    untrained_loss: float
    """Of the first batch, also in a resumed run."""


class _State(NamedTuple):
    params: Tree
    optimizer: Tree
    extra: Tree


def adam(learning_rate: float, steps: int) -> optax.GradientTransformation:
    """Adam on clipped gradients, with a short warm-up and a cosine decay."""
    warm_up = min(100, steps // 10)
    schedule = optax.warmup_cosine_decay_schedule(
        learning_rate / 10, learning_rate, warm_up, steps, learning_rate / 100
    )
    return optax.chain(optax.clip_by_global_norm(1.0), optax.adam(schedule, b2=0.99))


class _Clock:
    """Fits rounds of steps into a time limit, which may be infinite."""

    def __init__(self, end: float) -> None:
        self._end, self._began, self._steps = end, time.monotonic(), 0

    def affordable(self, steps: int) -> int:
        """How many of these to take next. The first round is one step, which sets the pace."""
        if math.isinf(self._end):
            return steps
        now = time.monotonic()
        pace = (now - self._began) / max(self._steps, 1)
        # A share of the time left, so that a slow network still cools down in several rounds.
        fitting = int((self._end - now) / max(pace, 1e-9))
        steps = min(steps, math.ceil(fitting / 4), self._steps) if self._steps else 1
        self._steps += max(steps, 0)
        return max(steps, 0)

    def cooling(self) -> np.float32:
        """The factor on updates. It falls from 1 to 0 over the last part of the time."""
        whole, left = self._end - self._began, self._end - time.monotonic()
        if math.isinf(whole) or whole <= 0:
            return np.float32(1)
        return np.float32(np.clip(left / (_COOLING_SHARE * whole), 0, 1))


def saved_steps(folder: Path | None) -> list[Path]:
    """The folders of the steps that were saved whole, oldest first."""
    trees = filter(has_tree, folder.iterdir()) if folder and folder.is_dir() else ()
    return sorted((path for path in trees if path.name.isdecimal()), key=lambda p: int(p.name))


def _save(folder: Path, step: int, state: _State) -> None:
    older = saved_steps(folder)
    if folder / str(step) not in older:
        write_tree(folder / str(step), {"leaves": jax.tree.leaves(state)})
        for path in older:
            remove_tree(path)


def remove_saved_steps(folder: Path) -> None:
    """Remove what `fit` saved there, and the folder too if it holds nothing else."""
    numbers = (re.search(r"\d+", path.name) for path in folder.glob("*"))
    for name in {number[0] for number in numbers if number}:
        remove_tree(folder / name)
    with contextlib.suppress(OSError):
        folder.rmdir()


def _restored(path: Path, like: _State) -> _State:
    remedy = "Delete it to start again."
    leaves, (expected, structure) = read_tree(path, remedy)["leaves"], jax.tree.flatten(like)
    if list(map(np.shape, leaves)) != list(map(np.shape, expected)):
        raise InputError(f"{path} holds the training of another network. {remedy}")
    return jax.tree.unflatten(structure, leaves)


def fit(
    loss: Callable[..., jax.Array],
    params: Tree,
    data: Tree,
    *,
    steps: int,
    batch_size: int = 256,
    optimizer: optax.GradientTransformation | None = None,
    seed: int = 0,
    extra: Tree = None,
    update_extra: Callable[[Tree, Tree], Tree] | None = None,
    keep: Collection[int] = (),
    progress: Progress | None = None,
    folder: str | Path | None = None,
    max_seconds: float | None = None,
) -> Fitted:
    """Minimise `loss(params, batch, key)`. A step's batch and key follow from its number.

    Args:
        data: Arrays whose first axis is examples. A batch has the same structure, and arrays of
            equal length get the same random rows. It is split among the local devices.
        optimizer: By default `adam(3e-3, steps)`.
        extra: Arrays that are not trained, such as a target network. The loss then gets them as
            a fourth argument.
        update_extra: `(extra, params) -> extra`, in JAX, after every step.
        keep: Step counts, from 0, whose parameters to hand back. A resumed run lacks earlier ones.
        folder: Where to save, from time to time and on an interrupt, and to resume from. The
            caller sees to it that a folder serves one loss and one set of data.
        max_seconds: Stop by then, compiling included, even short of `steps`, but after one step
            at least. Updates shrink to nothing over the last 30% of the time that compiling
            leaves. The last key of `losses` is the number of steps that were taken.

    >>> def loss(centre, batch, key):
    ...     return jnp.square(batch - centre).mean()
    >>> fitted = fit(loss, jnp.zeros(()), jnp.full(9, 2.0), steps=200, optimizer=optax.sgd(0.1))
    >>> round(float(fitted.params), 3)
    2.0
    """
    check_range("steps", steps, 1, MAX_STEPS)
    check_range("batch_size", batch_size, 1, MAX_BATCH)
    check_range("seed", seed, 0, MAX_SEED)
    if max_seconds is not None and not max_seconds >= 0:
        raise InputError(f"max_seconds must be 0 or more, not {max_seconds!r}.")
    end = time.monotonic() + (math.inf if max_seconds is None else max_seconds)
    for count in keep:
        check_range("A step to keep", count, 0, steps)
    if not all(map(len, jax.tree.leaves(data))):
        raise InputError("There are no examples to train on.")
    optimizer = optimizer or adam(3e-3, steps)
    folder = None if folder is None else Path(folder)
    devices = jax.local_devices()[: math.gcd(batch_size, jax.local_device_count())]
    mesh = Mesh(np.array(devices), ("batch",))
    whole, split = (NamedSharding(mesh, PartitionSpec(*axes)) for axes in ((), ("batch",)))

    @jax.jit
    def run_round(
        state: _State, data: Tree, words: jax.Array, first: int, last: int, cooling: np.float32
    ) -> tuple[_State, jax.Array]:
        def step(number: jax.Array, carry: tuple[_State, jax.Array]) -> tuple[_State, jax.Array]:
            (params, moments, extra), total = carry
            rows_key, key = jax.random.split(jax.random.fold_in(as_key(words), number))
            draws = jax.random.bits(rows_key, (batch_size,), jnp.uint32)
            batch = jax.tree.map(lambda array: array[draws % len(array)], data)
            batch = jax.lax.with_sharding_constraint(batch, split)
            others = () if extra is None else (extra,)
            value, gradient = jax.value_and_grad(loss)(params, batch, key, *others)
            updates, moments = optimizer.update(gradient, moments, params)
            if max_seconds is not None:
                updates = jax.tree.map(lambda update: cooling * update, updates)
            params = optax.apply_updates(params, updates)
            extra = update_extra(extra, params) if update_extra else extra
            return _State(params, moments, extra), total + value

        total = jax.lax.with_sharding_constraint(jnp.zeros((), jnp.float32), whole)
        return jax.lax.fori_loop(first, last, step, (state, total))

    def placed(state: _State) -> _State:
        """Through the host, so that no weak type makes the second round compile again."""
        state = jax.tree.map(
            lambda x: np.asarray(x) if np.isscalar(x) else x, jax.device_get(state)
        )
        return jax.device_put(state, whole)

    first = state = placed(_State(params, jax.jit(optimizer.init)(params), extra))
    done, data, words = 0, jax.device_put(data, whole), np.array([0, seed], np.uint32)
    if saved := saved_steps(folder):
        done, state = int(saved[-1].name), placed(_restored(saved[-1], first))
    untrained_loss = float(run_round(first, data, words, 0, 1, np.float32(1))[1])
    clock, saved_at = _Clock(end), time.monotonic()
    kept, losses = {done: state.params} if done in keep else {}, {}
    try:
        while done < steps:
            stop = min(
                steps, (done // ROUND_STEPS + 1) * ROUND_STEPS, *(k for k in keep if k > done)
            )
            if (stop := done + clock.affordable(stop - done)) == done:
                break
            after, total = run_round(state, data, words, done, stop, clock.cooling())
            losses[stop] = float(total) / (stop - done)
            if not math.isfinite(losses[stop]):
                raise InputError(
                    f"The loss is not finite by step {stop:,}. Lower the learning rate, and "
                    "check the data for huge values."
                )
            done, state = stop, after
            if done in keep:
                kept[done] = state.params
            if folder and time.monotonic() - saved_at > SAVE_SECONDS:
                _save(folder, done, state)
                saved_at = time.monotonic()
            if progress:
                progress(done, steps, losses[done])
    except KeyboardInterrupt:
        if folder:
            _save(folder, done, state)
        raise
    if folder:
        _save(folder, done, state)
    return jax.device_get(Fitted(state.params, state.extra, kept, losses, untrained_loss))
