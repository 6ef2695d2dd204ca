"""Checks the arrays of rewards, ends and choices, whose names a file may use for other things."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping

import numpy as np

from wamprobe_jax.core.errors import InputError
from wamprobe_jax.evaluation.saved import array_benchmark, array_checks
from wamprobe_jax.evaluation.saved.array_outputs import STEP_OUTPUTS
from wamprobe_jax.storage.user_arrays import Rows

log = logging.getLogger(__name__)
TRUE_NAMES = ("terminated", "rewards", "choices")
"""In the order of their checks, since `terminated` masks the others."""
_BLOCK_STEPS = 2**20


def usable(
    arrays: Mapping[str, Rows],
    names: Iterable[str],
    check: Callable[[str, Mapping[str, Rows]], None],
    *,
    from_file: bool,
) -> dict[str, Rows]:
    """Check each of `names`. A file's misfit is left out with a warning, and a keyword refused."""
    waiting = {name: arrays[name] for name in names if name in arrays}
    kept = {name: rows for name, rows in arrays.items() if name not in waiting}
    for name, rows in waiting.items():
        try:
            if rows.dtype.kind in "US":
                raise InputError(f"{name} must hold numbers, not text.")
            check(name, kept | {name: rows})
            kept[name] = rows
        except InputError as error:
            if not from_file:
                raise
            log.warning("The array %r is not used: %s", name, error)
    return kept


def refuse_truth(name: str, arrays: Mapping[str, Rows]) -> None:
    """Refuse true rewards, ends or choices beside a benchmark, which has its own."""
    hint = f" A model's own go in predicted_{name}." if name in STEP_OUTPUTS.values() else ""
    raise InputError(f"{name} cannot be used with --benchmark.{hint}")


def _blocks(count: int, steps: int) -> Iterator[np.ndarray]:
    size = max(1, _BLOCK_STEPS // steps)
    return (np.arange(start, min(start + size, count)) for start in range(0, count, size))


def check_truth(name: str, arrays: Mapping[str, Rows]) -> None:
    """Check the shape and every value of one of `TRUE_NAMES`. The other shapes must be sound."""
    count, branches, horizon = arrays["truth"].shape[:3]
    ids = array_benchmark.truth_ids(arrays)
    if name == "choices":
        choices = array_benchmark.choices_of(arrays)
    else:
        array_checks.check_shape(
            name, arrays[name].shape, {"N": count, "K": branches, "H": horizon}
        )
    for rows in _blocks(count, branches * horizon):
        valid = array_benchmark.valid_steps(arrays, rows, ids[rows])
        if name == "choices":
            actions = arrays["actions"][rows].reshape(*valid.shape, -1)
            every = choices * (actions.shape[3] // len(choices))
            array_benchmark.check_choices(actions, every, valid, ids[rows])
        elif name == "rewards":
            array_benchmark.known(name, arrays[name][rows], valid, ids[rows])
        elif not np.isin(arrays[name][rows][valid], (0, 1)).all():
            raise InputError(
                "terminated holds the true ends, as true or false. A model's probabilities go "
                "in predicted_terminated."
            )


def check_predicted(
    name: str, arrays: Mapping[str, Rows], *, axes: Mapping[str, int | None], steps: tuple[int, ...]
) -> None:
    """Check one of `STEP_OUTPUTS`. NaN in some contexts is left to fail those alone."""
    rows = arrays[name]
    names = "NSKH" if len(rows.shape) == 4 else "NKH"
    array_checks.check_shape(name, rows.shape, {axis: axes[axis] for axis in names})
    if len(set(np.diff(steps, prepend=0))) > 1:
        raise InputError(f"Predicted rewards and ends need evenly spaced steps, not {steps}.")
    # Later steps may be padding. A first one is so only in a missing branch.
    first = np.concatenate([block[..., -len(steps)] for block in rows.blocks()])
    first = first[np.isfinite(first)]
    if not first.size:
        raise InputError(f"{name} must hold finite numbers.")
    is_chance = (first >= 0) & (first <= 1)
    is_padded = "valid" in arrays and not all(x[..., 0].all() for x in arrays["valid"].blocks())
    if name == "predicted_terminated" and not (is_chance.any() if is_padded else is_chance.all()):
        raise InputError(f"{name} must hold probabilities, and not logits.")
