"""The truth that comes with a user's predictions, as a benchmark."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from wamprobe_jax.core import limits
from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.hashing import digest
from wamprobe_jax.core.layout import ActionSpec, Field, Layout
from wamprobe_jax.core.suite import FAMILIES, OTHER, Array, BenchmarkInfo, Contexts, Suite
from wamprobe_jax.core.task import Task
from wamprobe_jax.evaluation.saved import array_checks
from wamprobe_jax.storage.user_arrays import Rows, as_ids

NAME = "arrays"
_CHUNK_VALUES = 2**23
TRUTH_SIDE = (
    *("truth", "initial", "actions", "returns", "valid", "families", "episodes"),
    *("rewards", "terminated", "choices"),
)
_MAX_CHOICES = 4096
# Past this, float32 would round away differences that float64 inputs still hold.
LARGE_OFFSET = 1e3


def origins(values: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """[N, D] points to measure [N, K, H, D] values from. No distance or ranking depends on them."""
    first = values[np.arange(len(values)), valid[:, :, 0].argmax(1), 0]
    first = np.nan_to_num(first.astype(np.float64), posinf=0, neginf=0)
    return np.where(np.abs(first) > LARGE_OFFSET, first, 0)


def may_move(truth: Rows) -> bool:
    """Whether `origins` could be other than 0 for any of these [N, K, H, D] values."""
    return any((np.abs(block[:, :, 0]) > LARGE_OFFSET).any() for block in truth.blocks())


def moved(values: np.ndarray, origin: np.ndarray) -> np.ndarray:
    """[N, ..., D] values from those origins, in float32."""
    if origin.any():
        values = values - np.expand_dims(origin, tuple(range(1, values.ndim - 1)))
    with np.errstate(over="ignore"):
        return values.astype(np.float32, copy=False)


def moved_scores(scores: np.ndarray, valid: np.ndarray) -> np.ndarray:
    """[N, S, K] scores or returns in float32, moved only if that would blur their order."""
    if scores.dtype.itemsize <= 4 and scores.dtype.kind == "f":
        return scores.astype(np.float32)
    return moved(scores[..., None], origins(scores[:, 0, :, None, None], valid))[..., 0]


def _is_one_choice(arrays: Mapping[str, Rows]) -> bool:
    """Whether the actions are [N, K, H] whole numbers, as a discrete environment takes them."""
    actions = arrays.get("actions")
    return actions is not None and len(actions.shape) == 3 and actions.dtype.kind in "iub"


def choices_of(arrays: Mapping[str, Rows]) -> tuple[int, ...]:
    """How many values each axis of a discrete action takes, or nothing for a continuous one."""
    if "choices" not in arrays:
        if not _is_one_choice(arrays):
            return ()
        counts = [max(2, *(int(block.max()) + 1 for block in arrays["actions"].blocks()))]
    elif "actions" not in arrays:
        raise InputError("choices describes actions, and there are none.")
    else:
        width = math.prod(arrays["actions"].shape[3:])
        array_checks.check_shape("choices", arrays["choices"].shape, {"A": width})
        counts = arrays["choices"].whole().tolist()
    for count in counts:
        limits.check_range("The choices of a discrete action", count, 2, _MAX_CHOICES)
    return tuple(counts)


def check_shapes(arrays: Mapping[str, Rows], future: str) -> None:
    """Refuse a truth, or an array beside it, of the wrong shape."""
    shape = arrays["truth"].shape
    tail = ("height", "width", "channels") if future == "pixels" else ("D",)
    hint = array_checks.LATENTS_HINT if future == "states" and len(shape) > 4 else ""
    array_checks.check_shape("truth", shape, dict.fromkeys(("N", "K", "H", *tail)), hint)
    limits.check_range("The number of branches", shape[1], 1, limits.MAX_BRANCHES)
    limits.check_range("The horizon", shape[2], 1, limits.MAX_HORIZON)
    limits.check_range(
        "Branches times horizon", shape[1] * shape[2], 1, limits.MAX_STEPS_PER_CONTEXT
    )
    n, k, h = ({axis: size} for axis, size in zip("NKH", shape, strict=False))
    expected: dict[str, Mapping[str, int | None]] = {
        "initial": n | dict(zip(tail, shape[3:], strict=True)),
        "actions": n | k | h | {"A": None},
        "returns": n | k,
        "valid": n | k | h,
        "families": k if "families" in arrays and len(arrays["families"].shape) == 1 else n | k,
        "episodes": n,
        "truth_ids": n,
    }
    steps = arrays["actions"].shape if "actions" in arrays else ()
    if len(steps) in (3, 4):
        horizon = h if steps[2] % shape[2] else {"H": steps[2]}
        expected["actions"] = n | k | horizon | ({} if _is_one_choice(arrays) else {"A": None})
    for name, axes in expected.items():
        if name in arrays:
            array_checks.check_shape(name, arrays[name].shape, axes)


def _task(arrays: Mapping[str, Rows], future: str) -> Task:
    """A task with one unnamed field, as wide as the arrays."""
    _, _, frames, size, *_ = arrays["truth"].shape
    # Several actions to a frame count as one wider action.
    width = math.prod(arrays["actions"].shape[2:]) // frames if "actions" in arrays else 0
    axes = tuple(f"axis_{axis}" for axis in range(width))
    action = ActionSpec("unknown", axes, (-1.0,) * width, (1.0,) * width, control="unknown")
    if choices := choices_of(arrays):
        choices *= width // len(choices)
        high = tuple(count - 1.0 for count in choices)
        action = replace(action, low=(0.0,) * width, high=high, no_op=None, choices=choices)
    field = Field("state", size if future == "states" else 1, kind="scalar", unit="state units")
    return Task(NAME, Layout((field,), action, unit="state units"), tolerance=0.0)


def _family_codes(names: np.ndarray) -> np.ndarray:
    if names.dtype.kind not in "US":
        raise InputError(f"families must be names, such as {FAMILIES[:3]}, not {names.dtype}.")
    distinct, inverse = np.unique(names.astype(str), return_inverse=True)
    codes = [FAMILIES.index(name) if name in FAMILIES else OTHER for name in distinct]
    return np.array(codes, np.int8)[inverse].reshape(names.shape)


def truth_ids(arrays: Mapping[str, Rows]) -> np.ndarray:
    """The [N] ids of the truth's rows. By default they are the rows' numbers."""
    count = arrays["truth"].shape[0]
    if named := next((name for name in ("truth_ids", "context_ids") if name in arrays), None):
        array_checks.check_shape(named, arrays[named].shape, {"N": count})
        return array_checks.unique_ids(named, arrays[named])
    return np.arange(count).astype(f"U{len(str(count))}")


def valid_steps(arrays: Mapping[str, Rows], rows: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """[rows, K, H]: `valid`, up to each branch's true end."""
    valid = np.ones((len(rows), *arrays["truth"].shape[1:3]), bool)
    if "valid" in arrays:
        valid = arrays["valid"][rows].astype(bool)
        if (gaps := (valid[:, :, 1:] & ~valid[:, :, :-1]).any((1, 2))).any():
            raise InputError(
                f"valid has a gap in context {ids[gaps][0]}: a branch may only end early."
            )
    if "terminated" in arrays:
        ends = arrays["terminated"][rows] != 0
        valid &= ends.cumsum(2) == ends
    return valid


@dataclass(frozen=True)
class ArrayBenchmark:
    """The truth in a user's arrays, read chunk by chunk."""

    arrays: Mapping[str, Rows]
    future: str
    ids: np.ndarray
    families: np.ndarray | None
    info: BenchmarkInfo

    @classmethod
    def of(cls, arrays: Mapping[str, Rows], future: str) -> "ArrayBenchmark":
        """From arrays that have passed `check_shapes`, and the checks of `episode_arrays`."""
        count, branches, horizon, *tail = arrays["truth"].shape
        ids = truth_ids(arrays)
        families = _family_codes(arrays["families"].whole()) if "families" in arrays else None
        given = {*arrays, "returns"} if "rewards" in arrays else set(arrays)
        names = ("actions", "returns", "families", "rewards", "terminated")
        holds = [name for name in names if name in given]
        if future == "states":
            holds += ["futures", *(["initial"] if "initial" in arrays else [])]
        hashes = {name: arrays[name].digest() for name in TRUTH_SIDE if name in arrays}
        info = BenchmarkInfo(
            name=NAME,
            identity=digest([future, hashes, Rows("ids", [ids]).digest()]),
            tasks=(_task(arrays, future),),
            contexts=count,
            branches=branches,
            horizon=horizon,
            history=1,
            holds=tuple(holds),
            families=() if families is None else tuple(FAMILIES[c] for c in np.unique(families)),
            cameras={"frames": (tail[0], tail[1])} if future == "pixels" else {},
        )
        all_families = None if families is None else np.broadcast_to(families, (count, branches))
        return cls(arrays, future, ids, all_families, info)

    def training(self, contexts: int) -> "ArrayBenchmark":
        raise InputError("Arrays have no training split.")

    def chunks(self, *, snapshots: bool = False) -> Iterator[Suite]:
        is_states = self.future == "states"
        values = math.prod(self.arrays["truth"].shape[1 : None if is_states else 3])
        size = int(np.clip(_CHUNK_VALUES // values, 1, 1024))
        for start in range(0, len(self.ids), size):
            yield self._suite(np.arange(start, min(start + size, len(self.ids))))

    def _suite(self, rows: np.ndarray) -> Suite:
        """Read these rows of the truth, check their values, and make a Suite of them."""
        info, arrays, ids = self.info, self.arrays, self.ids[rows]
        valid, fields = valid_steps(arrays, rows, ids), dict[str, Array]()
        if "terminated" in arrays:
            fields["terminated"] = (arrays["terminated"][rows] != 0) & valid
        if "futures" in info.holds:
            truth = arrays["truth"][rows]
            origin = origins(truth, valid)
            fields["futures"] = known("truth", moved(truth, origin), valid, ids)
            if "initial" in arrays:
                start = moved(arrays["initial"][rows], origin)
                fields["initial"] = known("initial", start, np.ones(len(rows), bool), ids)
        if "actions" in arrays:
            actions = arrays["actions"][rows].reshape(*valid.shape, -1)
            actions, spec = actions.astype(np.float32), info.tasks[0].layout.action
            if spec.choices:
                check_choices(actions, spec.choices, valid, ids)
            # Zeros after the true end would tell a ranking by actions which branches fail.
            is_kept = valid | (("terminated" in arrays) & np.isfinite(actions).all(3))
            fields["actions"] = known("actions", actions, is_kept, ids).astype(spec.dtype)
        returns = arrays["returns"][rows] if "returns" in arrays else None
        if "rewards" in arrays:
            rewards = known("rewards", arrays["rewards"][rows], valid, ids)
            fields["rewards"] = rewards.astype(np.float32)
            returns = rewards.sum(2, dtype=np.float64) if returns is None else returns
        if returns is not None:
            returns = moved_scores(returns[:, None], valid)[:, 0]
            fields["returns"] = known("returns", returns, valid[:, :, 0], ids)
        episodes = (
            as_ids(Rows("episodes", [arrays["episodes"][rows]])) if "episodes" in arrays else ids
        )
        blank = np.full(len(rows), "")
        return Suite(
            info.tasks[0],
            Contexts(ids, episodes, np.full(len(rows), "test"), blank, blank),
            valid,
            families=None if self.families is None else self.families[rows],
            **fields,
        )


def check_choices(
    actions: np.ndarray, choices: tuple[int, ...], valid: np.ndarray, ids: np.ndarray
) -> None:
    """Refuse a valid step whose discrete action is none of the choices."""
    is_choice = (actions == actions.round()) & (actions >= 0) & (actions < np.array(choices))
    if (broken := (valid & ~is_choice.all(3)).any((1, 2))).any():
        raise InputError(
            f"Discrete actions must be whole numbers from 0 and below {list(choices)}, and "
            f"those of context {ids[broken][0]} are not. Give amounts as [N, K, H, A], with no "
            "choices."
        )


def known(name: str, values: np.ndarray, valid: np.ndarray, ids: np.ndarray) -> np.ndarray:
    """Truth with its masked entries zeroed. Any other NaN is the data's fault."""
    if not valid.all():
        values = np.where(np.expand_dims(valid, tuple(range(valid.ndim, values.ndim))), values, 0)
    broken = ~np.isfinite(values).reshape(len(ids), -1).all(1)
    if broken.any():
        raise InputError(
            f"{name} is not finite in context {ids[broken][0]}. Mask missing steps with `valid`."
        )
    return values
