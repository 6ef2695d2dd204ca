"""The actions that a model was trained on, and how a benchmark's become those."""

from collections.abc import Mapping
from dataclasses import MISSING, dataclass, fields
from typing import Any, NamedTuple

import numpy as np

from wamprobe_jax.core.errors import InputError, unknown_name
from wamprobe_jax.core.layout import ActionSpec
from wamprobe_jax.core.model import Capabilities

Numbers = float | tuple[float, ...]
RECORD = "action_space"
"""The key of a model's ActionSpace in its provenance's `preprocessing`."""
UNSTATED: Mapping[str, Any] = {"unit": "native", "frame": "unknown", "control": "unknown"}
"""What an outside environment's actions mean, which none of them says."""
_WHERE_TO_LOOK = " A benchmark's own are in wp.suite(BENCHMARK, contexts=1).task.layout.action."


def numbered_axes(size: int) -> tuple[str, ...]:
    """The names of an outside environment's action axes."""
    return tuple(f"a{axis}" for axis in range(size))


def declared(kind: Any, given: Any, what: str) -> Any:
    """A `kind` dataclass from itself, or from a mapping as in a config."""
    if isinstance(given, kind):
        return given
    if not isinstance(given, Mapping):
        raise InputError(f"{what} must be a mapping or a {kind.__name__}, not {given!r}.")
    known = {field.name: field.default is MISSING for field in fields(kind)}
    for key in given:
        if key not in known:
            raise unknown_name(f"key of {what}", key, known)
    if missing := [name for name, is_needed in known.items() if is_needed and name not in given]:
        hint = _WHERE_TO_LOOK if kind in (ActionSpace, Conversion) else ""
        raise InputError(f"{what} must give {' and '.join(missing)}.{hint}")
    return kind(**given)


def finite_numbers(value: Any, shape: tuple[int, ...], what: str) -> np.ndarray:
    """`value` in this shape. One number stands for a whole vector."""
    try:
        array = np.asarray(value, np.float64)
    except (TypeError, ValueError):
        array = np.array(np.nan)
    fits = array.shape == shape or (array.ndim == 0 and len(shape) == 1)
    if not fits or not np.isfinite(array).all():
        size = " by ".join(map(str, shape))
        raise InputError(f"{what} must be {size} finite numbers, not {repr(value)[:80]}.")
    return np.broadcast_to(array, shape)


def _names(axes: Any) -> tuple[str, ...]:
    is_text = isinstance(axes, list | tuple) and all(isinstance(axis, str) for axis in axes)
    if not is_text or not axes or len(set(axes)) < len(axes):
        raise InputError(f"An action's axes must be a list of different names, not {axes!r}.")
    return tuple(axes)


def _arrays_to_lists(record: Any) -> None:
    """Turn a dataclass's arrays into lists, in place.

    Statistics often come as JAX or torch arrays, which cannot be recorded or hashed.
    """
    for name, value in vars(record).items():
        if hasattr(value, "tolist"):
            object.__setattr__(record, name, value.tolist())


class Affine(NamedTuple):
    """`matrix @ action + offset`, on the last axis of NumPy or JAX arrays."""

    matrix: Any
    offset: Any

    def __call__(self, actions: Any) -> Any:
        batch = (None,) * (actions.ndim - 1)
        # Not a matrix product, which a GPU rounds to 10 bits by default.
        products = actions[..., None, :] * self.matrix.astype(np.float32)[batch]
        return products.sum(-1) + self.offset.astype(np.float32)[batch]

    def inverse(self) -> "Affine | None":
        """The inverse map, or None if two actions map to one."""
        if np.linalg.matrix_rank(self.matrix) < self.matrix.shape[1]:
            return None
        back = np.linalg.pinv(self.matrix)
        return Affine(back, -back @ self.offset)


@dataclass(frozen=True)
class Conversion:
    """From a benchmark's actions in this `unit` and `frame`: `scale * (matrix @ a) + offset`.

    `axes` names the benchmark's axes in the order of the matrix's columns, if they are not the
    model's. `control="unknown"` vouches for data that does not say how it is controlled.
    """

    unit: str
    frame: str
    axes: tuple[str, ...] | None = None
    control: str | None = None
    matrix: tuple[tuple[float, ...], ...] | None = None
    scale: Numbers = 1.0
    offset: Numbers = 0.0

    def __post_init__(self) -> None:
        _arrays_to_lists(self)


@dataclass(frozen=True)
class ActionSpace:
    """What a model's actions mean. Axes are matched by name, and all else must be equal.

    After any `conversion`, actions are z-scored with `mean` and `std`, or mapped from `low` and
    `high` to [-1, 1]. Nothing is clipped.

    >>> benchmark = ActionSpec("planar", ("x", "y"), (-1, -1), (1, 1))
    >>> ActionSpace(("y", "x"), unit="mm", frame="world").mismatch(benchmark)[:59]
    "its actions' unit is 'mm', and the task's is 'normalised': "
    >>> to_mm = Conversion(unit="normalised", frame="world", scale=75)
    >>> space = ActionSpace(("y", "x"), "mm", "world", conversion=to_mm, mean=0, std=25)
    >>> space.converter(benchmark)(np.float32([1, 0]))
    array([0., 3.], dtype=float32)
    """

    axes: tuple[str, ...]
    unit: str
    frame: str
    control: str = "delta"
    mean: Numbers | None = None
    std: Numbers | None = None
    low: Numbers | None = None
    high: Numbers | None = None
    conversion: Conversion | None = None

    def __post_init__(self) -> None:
        _arrays_to_lists(self)
        object.__setattr__(self, "axes", _names(self.axes))
        if self.control not in ("delta", "absolute", "unknown"):
            raise unknown_name("control", self.control, ("delta", "absolute", "unknown"))
        self._normalisation()
        if self.conversion is not None:
            conversion = declared(Conversion, self.conversion, "The actions' conversion")
            object.__setattr__(self, "conversion", conversion)
            if conversion.control not in (None, "unknown", self.control):
                raise InputError(
                    f"No fixed conversion turns {conversion.control!r} control into "
                    f"{self.control!r}: that depends on the state, so the model must do it."
                )
            self._conversion(conversion)

    def _vector(self, value: Any, what: str) -> np.ndarray:
        return finite_numbers(value, (len(self.axes),), f"The actions' {what}")

    def _normalisation(self) -> tuple[np.ndarray, np.ndarray]:
        """What is subtracted, and what then divides."""
        given = [key for key in ("mean", "std", "low", "high") if getattr(self, key) is not None]
        if given not in ([], ["mean", "std"], ["low", "high"]):
            raise InputError(f"Normalise actions by mean and std, or low and high, not {given}.")
        if not given:
            return np.zeros(len(self.axes)), np.ones(len(self.axes))
        centre, spread = (self._vector(getattr(self, key), key) for key in given)
        if given == ["low", "high"]:
            centre, spread = (centre + spread) / 2, (spread - centre) / 2
        if (spread <= 0).any():
            raise InputError("Each action axis needs a std above 0, or a high above its low.")
        return centre, spread

    def _conversion(self, conversion: Conversion) -> Affine:
        shape = len(self.axes), len(_names(conversion.axes or self.axes))
        given = np.eye(shape[0]) if conversion.matrix is None else conversion.matrix
        matrix = finite_numbers(given, shape, "The actions' matrix")
        scale = self._vector(conversion.scale, "scale")
        return Affine(scale[:, None] * matrix, self._vector(conversion.offset, "offset"))

    def _difference(self, spec: ActionSpec, source: Conversion) -> str | None:
        """How the task's actions differ from those that `source` starts from."""
        axes = source.axes or self.axes
        if sorted(axes) != sorted(spec.axes):
            return f"axes are {list(axes)}, and the task's are {list(spec.axes)}"
        for name, expected, actual in (
            ("control", source.control or self.control, spec.control),
            ("unit", source.unit, spec.unit),
            ("frame", source.frame, spec.frame),
        ):
            if expected != actual:
                return f"{name} is {expected!r}, and the task's is {actual!r}"
        return None

    def _source(self, spec: ActionSpec) -> Conversion | None:
        """The conversion that starts from this task's actions, if any does.

        The declared conversion comes first, as it may flip a sign within one unit.
        """
        sources = (self.conversion, Conversion(self.unit, self.frame))
        return next((s for s in sources if s and not self._difference(spec, s)), None)

    def mismatch(self, spec: ActionSpec) -> str | None:
        """Why a task's actions cannot become these, or None if they can."""
        if self._source(spec):
            return None
        if self.conversion:
            return f"its conversion's {self._difference(spec, self.conversion)}"
        difference = self._difference(spec, Conversion(self.unit, self.frame))
        example = {"unit": spec.unit, "frame": spec.frame}
        return f"its actions' {difference}: declare a `conversion` from {example} if there is one"

    def converter(self, spec: ActionSpec) -> Affine:
        """The map from a task's actions to the model's inputs."""
        source = self._source(spec)
        if source is None:
            raise InputError(f"The model cannot take {spec.name}: {self.mismatch(spec)}.")
        (matrix, offset), (centre, spread) = self._conversion(source), self._normalisation()
        columns = [(source.axes or self.axes).index(axis) for axis in spec.axes]
        return Affine(matrix[:, columns] / spread[:, None], (offset - centre) / spread)


def _with_unstated(keys: Mapping[str, Any], axes: Any) -> dict[str, Any]:
    """`keys` over UNSTATED, if these axes are an environment's and a unit or frame is missing."""
    is_numbered = {*_names(axes)} == {*numbered_axes(len(axes))}
    return {**UNSTATED, **keys} if is_numbered and not {"unit", "frame"} <= {*keys} else {**keys}


def declared_space(given: Any, what: str, size: int | None = None) -> ActionSpace:
    """An ActionSpace from itself, or from a mapping, which may leave out an environment's keys.

    With no `axes`, there are as many as a list of statistics has numbers, or else `size`.

    >>> space = declared_space({"low": 0, "high": [512, 512]}, "actions")
    >>> space.axes, space.unit, space.frame, space.control
    (('a0', 'a1'), 'native', 'unknown', 'unknown')
    """
    if not isinstance(given, Mapping):
        return declared(ActionSpace, given, what)
    if "axes" not in given:
        values: list[Any] = [given.get(key) for key in ("mean", "std", "low", "high")]
        lists = [v for v in values if isinstance(v, list | tuple) or getattr(v, "ndim", 0) > 0]
        size = len(lists[0]) if lists else size
        if not size:  # Refused: for a misspelt key if there is one, and else for its axes.
            return declared(ActionSpace, {**UNSTATED, **given}, what)
        given = {"axes": numbered_axes(size), **UNSTATED, **given}
    keys = _with_unstated(given, given["axes"])
    if isinstance(conversion := keys.get("conversion"), Mapping):
        keys["conversion"] = _with_unstated(conversion, conversion.get("axes") or keys["axes"])
    return declared(ActionSpace, keys, what)


def action_mismatch(capabilities: Capabilities, spec: ActionSpec) -> str | None:
    """Why a model cannot take these actions, from its manifest alone."""
    record = capabilities.provenance.preprocessing.get(RECORD)
    is_ours = isinstance(record, Mapping) and record.keys() == {f.name for f in fields(ActionSpace)}
    return ActionSpace(**record).mismatch(spec) if is_ours else None  # type: ignore[arg-type]
