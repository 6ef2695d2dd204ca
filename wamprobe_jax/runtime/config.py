"""A run's settings. Flags, config keys and Python arguments share these names."""

from collections.abc import Mapping
from datetime import date
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainSerializer, model_validator
from pydantic.json_schema import SkipJsonSchema

from wamprobe_jax.catalog.benchmarks import BENCHMARKS
from wamprobe_jax.catalog.models import MODELS, POLICIES
from wamprobe_jax.core import limits
from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.hashing import plain
from wamprobe_jax.core.paths import expanded
from wamprobe_jax.storage.documents import checked, read_yaml

_CODE_KEYS = (
    "source",
    "tracker",
    "reward",
    "features",
    "extractor",
    "policy",
    "branch_actions",
    "get_state",
    "set_state",
    "python",
)
_PLURALS = {"action": "actions", "camera": "cameras"}
_PLAIN = (str, bytes, int, float, list, tuple, set, dict, date, Path, type(None))


def _not_a_flag(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError(f"a number is needed, not {str(value).lower()}")
    return value


def _names(value: Any) -> Any:
    """One name, names separated by commas, or a list of either."""
    items = [value] if isinstance(value, str) else value
    if not isinstance(items, list | tuple) or not all(isinstance(item, str) for item in items):
        return value
    return [name.strip() for item in items for name in item.split(",") if name.strip()]


def _columns(value: Any) -> Any:
    """A mapping of roles, or flags that spell one: `ROLE=KEY,KEY`, or `ROLE.NAME=KEY` within it.

    >>> _columns(["state=arm,grip", "action=ctrl", "cameras.front=image"])
    {'state': ['arm', 'grip'], 'actions': 'ctrl', 'cameras': {'front': 'image'}}
    """
    if isinstance(value, Mapping):
        return {_PLURALS.get(role, role): keys for role, keys in value.items()}
    if not isinstance(value, str | list | tuple):
        return value
    columns: dict[str, Any] = {}
    for flag in [value] if isinstance(value, str) else value:
        place, equals, text = str(flag).partition("=")
        if not equals or "=" in text:
            raise InputError(f"columns takes one ROLE=KEY, as in state=qpos, not {flag!r:.80}.")
        role, _, name = place.strip().partition(".")
        role, keys = _PLURALS.get(role, role), _names(text)
        owner = columns.setdefault(role, {}) if name else columns
        if not isinstance(owner, dict) or (name or role) in owner:
            raise InputError(f"columns names {role} twice. Separate its keys with commas.")
        owner[name or role] = keys if len(keys) > 1 else next(iter(keys), None)
    return columns


def _label(value: Any) -> str:
    return f"<{type(value).__name__} from Python>"


def _recorded(value: Any) -> Any:
    """A setting as a run's files hold it, where an object or an array has only a label."""
    if isinstance(value, dict):
        return {str(key): _recorded(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_recorded(item) for item in value]
    value = (
        plain(value) if isinstance(value, Path) or getattr(value, "shape", None) == () else value
    )
    return value if isinstance(value, str | int | float | None) else _label(value)


Anything = Annotated[Any, PlainSerializer(_recorded)]
Whole = Annotated[int, BeforeValidator(_not_a_flag)]
Names = Annotated[tuple[str, ...], BeforeValidator(_names)]
Columns = Annotated[dict[str, Anything], BeforeValidator(_columns)]
Precision = Literal["highest", "high", "medium"]
"""Float32 throughout, at least TF32, or at least bfloat16. These are PyTorch's names."""


class Section(BaseModel):
    """Settings that cannot change, and that refuse an unknown key."""

    # Built at first use: a command pays only for the settings that it reads.
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)


def refuse_two_counts(contexts: int | None, max_contexts: int | None) -> None:
    """Refuse settings that count their contexts in both ways."""
    if contexts is not None and max_contexts is not None:
        raise ValueError("give contexts (exact) or max_contexts (a cap), not both")


class Selection(Section):
    """Which contexts, branches and steps to use. None leaves the benchmark's own default."""

    schema_version: Literal[1] = 1
    contexts: Whole | None = Field(None, ge=1, le=limits.MAX_CONTEXTS)
    max_contexts: Whole | None = Field(None, ge=1, le=limits.MAX_CONTEXTS)
    branches: Whole | None = Field(None, ge=2, le=limits.MAX_BRANCHES)
    horizon: Whole | None = Field(None, ge=1, le=limits.MAX_HORIZON)
    split: Names | None = Field(None, min_length=1)
    families: Names | None = None
    seed: Whole = Field(0, ge=0, le=limits.MAX_SEED)
    backend: str | None = None
    spread: float | None = Field(None, gt=0, le=2)
    policy: Anything = None
    columns: Columns | None = None
    branching: Literal["families", "decisions"] | None = None
    continuation: Literal["auto", "oracle", "policy", "search"] | None = None

    @model_validator(mode="after")
    def _one_count(self) -> "Selection":
        refuse_two_counts(self.contexts, self.max_contexts)
        return self

    def for_training(self, contexts: int, *, exact: bool = False, **changes: Any) -> Self:
        """The same from the training split, with at most or exactly this many contexts."""
        counts = {"contexts": contexts if exact else None}
        counts["max_contexts"] = None if exact else contexts
        return self.model_copy(update={"split": ("train",), **counts, **changes})


class BenchmarkConfig(Selection):
    """`source` is a built-in name, a dataset, or `file.py:World`. `options` go to a world."""

    source: str
    name: str | None = Field(None, min_length=1)
    options: dict[str, Anything] = {}
    built: SkipJsonSchema[Any] = Field(None, exclude=True, repr=False)
    """The object that was given from Python, which `source` then only labels."""


class ModelConfig(Section):
    """`source` is a built-in name or `file.py:object`.

    `options` go to the function that builds the model, and `sampling` to every request.
    """

    model_config = ConfigDict(coerce_numbers_to_str=True)

    schema_version: Literal[1] = 1
    source: str
    name: str | None = None
    options: dict[str, Any] = {}
    sampling: dict[str, Any] = {}


class RunConfig(Selection):
    """docs/reference/settings.md describes each key."""

    benchmark: tuple[BenchmarkConfig, ...] = ()
    model: tuple[ModelConfig, ...] = ()
    metrics: Names = Field(("default",), min_length=1)
    primary: Names = ()
    samples: Whole = Field(3, ge=3, le=limits.MAX_SAMPLES)
    bootstrap: Whole = Field(2000, ge=1, le=limits.MAX_RESAMPLES)
    permutations: Whole = Field(2000, ge=1, le=limits.MAX_RESAMPLES)
    confidence: float = Field(0.95, gt=0, lt=1)
    interval: Literal["t", "percentile", "bca"] = "t"
    ranking: Literal["auto", "goal", "states"] = "auto"
    tracker: str | None = None
    reward: str | None = None
    features: str | None = None
    extractor: str | None = None
    matmul_precision: Precision | None = None
    batch_size: Whole | None = Field(None, ge=1)
    timeout: float | None = Field(None, gt=0)
    max_seconds: float | None = Field(None, gt=0)
    stop_when: Names | None = Field(None, min_length=1)
    output: Path | None = None
    overwrite: bool = False
    cache: Path | None = None
    save_predictions: bool | None = None
    save_branches: bool | None = None
    step: Whole | None = Field(None, ge=0)


def _given(settings: BaseModel) -> dict[str, Any]:
    """The keys that were set. Unlike `model_dump`, this leaves objects as they are."""
    return {key: value for key, value in settings if key in settings.model_fields_set}


def anchored(data: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """The settings with their paths to inputs taken from `folder`, that of the file."""

    def anchor(key: str, value: Any) -> Any:
        if key == "options" and isinstance(value, dict):
            return anchored(value, folder)
        if not isinstance(value, str) or value in BENCHMARKS:
            return value
        if value.startswith("gym:") and ".py:" in value:
            return "gym:" + anchor(key, value.removeprefix("gym:"))
        prefix, _, weights = value.partition(":")
        if key == "policy" and prefix in POLICIES and weights:
            return f"{prefix}:{folder / expanded(weights)}"
        target = value.rpartition(":")[0] if ".py:" in value else value
        if str(key).endswith("_path") or (key in _CODE_KEYS and _is_beside(folder, target)):
            return str(folder / expanded(value))
        return value

    return {key: anchor(key, value) for key, value in data.items()}


def _is_beside(folder: Path, target: str) -> bool:
    try:
        # A built-in name wins over a file or folder of the same name.
        return target not in MODELS and target != "dinov2" and (folder / target).exists()
    except OSError:
        return False


def _entry(item: Any, folder: Path, kind: type[BaseModel], depth: int = 0) -> Any:
    """A name, a YAML file or a mapping as a mapping. One may start from a YAML file as source."""
    if isinstance(item, BaseModel):
        return _given(item)
    if isinstance(item, str | Path):
        item = {"source": str(item)}
    source = item.get("source") if isinstance(item, dict) else item
    # Anything that a YAML file can hold is left for the check to name.
    if kind is BenchmarkConfig and (callable(source) or not isinstance(source, _PLAIN)):
        return {
            **(item if isinstance(item, dict) else {}),
            "source": _label(source),
            "built": source,
        }
    if not isinstance(item, dict):
        return item
    item = anchored(item, folder)
    source = item.get("source")
    if not isinstance(source, str) or not source.lower().endswith((".yaml", ".yml")):
        return item
    if depth >= limits.MAX_NESTING:
        raise InputError(f"{source} is its own source, or is nested too deeply.")
    base = _entry(read_yaml(Path(source)), Path(source).resolve().parent, kind, depth + 1)
    checked(kind, base, source)
    return overridden(base, {key: value for key, value in item.items() if key != "source"})


def overridden(base: Mapping[str, Any], changes: Mapping[str, Any]) -> dict[str, Any]:
    """The `base` settings with these changes.

    Either way of counting contexts replaces the other, and `columns` change role by role.
    """
    old, new = _columns(base.get("columns")), _columns(changes.get("columns"))
    if isinstance(old, dict) and isinstance(new, dict):
        changes = {**changes, "columns": old | new}
    counts = {"contexts", "max_contexts"}
    dropped = counts if any(changes.get(key) is not None for key in counts) else ()
    return {**{key: value for key, value in base.items() if key not in dropped}, **changes}


def _with_entries(data: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    """The settings with each benchmark and model written out as a mapping."""
    data = anchored(data, folder)
    for key, kind in (("benchmark", BenchmarkConfig), ("model", ModelConfig)):
        if key in data:
            items = data[key] if isinstance(data[key], list | tuple) else [data[key]]
            data[key] = [_entry(item, folder, kind) for item in items]
    return data


def split_objects(model: Any) -> tuple[list[Any] | None, dict[int, Any]]:
    """Models given from Python as config entries, and by position the objects among them."""
    if model is None:
        return None, {}
    entries, objects = list(model) if isinstance(model, list | tuple) else [model], {}
    for position, entry in enumerate(entries):
        source = entry.get("source") if isinstance(entry, dict) else entry
        if not isinstance(source, str | Path | None):
            objects[position] = source
            label = {"source": _label(source)}
            entries[position] = {**entry, **label} if isinstance(entry, dict) else label
    return entries, objects


def resolve(file: Path | None = None, **overrides: Any) -> RunConfig:
    """The settings of a config file under `overrides`, of which None means not given.

    Each benchmark comes out complete. An override beats a benchmark's own key, which beats the
    file's top level.
    """
    flags = _with_entries({k: v for k, v in overrides.items() if v is not None}, Path.cwd())
    saved: dict[str, Any] = {}
    if file is not None:
        saved = _with_entries(read_yaml(file), file.resolve().parent)
        if "planner" in saved:
            raise InputError(f"{file} describes a closed-loop run. Give its settings to `mpc`.")
        checked(RunConfig, saved, file)
    config = checked(RunConfig, overridden(saved, flags), "Options")

    shared, forced = (
        {key: value for key, value in data.items() if key in Selection.model_fields}
        for data in (saved, flags)
    )
    entries = [_given(entry) for entry in config.benchmark]
    entries = entries or [{"source": entry.name} for entry in BENCHMARKS if entry.default]
    benchmarks = tuple(
        checked(BenchmarkConfig, overridden(overridden(shared, entry), forced), "Options")
        for entry in entries
    )
    return config.model_copy(update={"benchmark": benchmarks})
