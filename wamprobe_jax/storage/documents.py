"""Reads YAML and JSON documents, and checks them against types with errors that name the field."""

import dataclasses
import json
import re
import typing
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

import pydantic
import yaml

from wamprobe_jax.core.errors import InputError, unknown_name
from wamprobe_jax.core.limits import MAX_NESTING, MAX_TEXT_FILE_BYTES

Checked = TypeVar("Checked")
_MAX_NODES = 100_000


class _Loader(yaml.SafeLoader):
    """Refuses repeated keys and deep nesting, and reads `1e-3` as a number, as YAML 1.2 does."""

    depth = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.depth += 1
        if self.depth > MAX_NESTING:
            raise yaml.YAMLError(f"it nests deeper than {MAX_NESTING} levels")
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node

    def compose_mapping_node(self, anchor: Any) -> Any:
        node = super().compose_mapping_node(anchor)
        lines: dict[str, int] = {}
        for key, _ in node.value:
            line = key.start_mark.line + 1
            if isinstance(key, yaml.ScalarNode):
                if key.value in lines:
                    first = lines[key.value]
                    raise yaml.YAMLError(f"the key {key.value!r} is on lines {first} and {line}")
                lines[key.value] = line
        return node

    def construct_document(self, node: Any) -> Any:
        # Aliases let a short file expand without bound, or contain itself.
        pending = [node]
        for _ in range(_MAX_NODES):
            if not pending:
                return super().construct_document(node)
            item = pending.pop()
            if isinstance(item, yaml.MappingNode):
                pending.extend(part for pair in item.value for part in pair)
            elif isinstance(item, yaml.SequenceNode):
                pending.extend(item.value)
            if len(pending) > _MAX_NODES:
                break
        raise yaml.YAMLError(f"it expands to more than {_MAX_NODES:,} values")


_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float",
    re.compile(r"^[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"),
    list("-+.0123456789"),
)


def _read_bytes(path: Path, limit: int) -> bytes:
    try:
        with path.open("rb") as stream:
            content = stream.read(limit + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    if len(content) > limit:
        raise InputError(f"{path} is larger than the limit of {limit:,} bytes.")
    return content


def read_yaml(path: Path) -> dict[str, Any]:
    """The mapping in a YAML file, in UTF-8 or UTF-16, with any line ending."""
    content = _read_bytes(path, MAX_TEXT_FILE_BYTES)
    try:
        data = yaml.load(content, _Loader)
    except (yaml.YAMLError, ValueError) as error:
        problem = " ".join(str(error).replace('in "<byte string>",', "at").split())
        raise InputError(f"Cannot read {path} as YAML: {problem}") from None
    if not isinstance(data, dict | None):
        raise InputError(f"{path} must hold `key: value` lines, not a {type(data).__name__}.")
    return data or {}


def shipped_configs(kind: str) -> dict[str, Path]:
    """The files in `configs/KIND`, by name. `noise_level.yaml` is named `noise-level`."""
    folder = Path(__file__).parent.parent / "configs" / kind
    return {path.stem.replace("_", "-"): path for path in sorted(folder.glob("*.yaml"))}


def read_json(path: Path, *, version: int, limit: int = 500 * MAX_TEXT_FILE_BYTES) -> Any:
    """One of our own JSON documents, whose `schema_version` must be `version`."""
    content = _read_bytes(path, limit)
    try:
        data = json.loads(content)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is damaged: {error}.") from None
    found = data.get("schema_version") if isinstance(data, dict) else None
    if found != version:
        raise InputError(
            f"{path} has schema_version {found!r}, and this wamprobe-jax reads {version}. "
            "It is damaged, or was written by a newer release."
        )
    return data


def _field_names(kind: Any, seen: set[Any]) -> Iterator[str]:
    """The keys that may appear anywhere in a document of this type."""
    if isinstance(kind, type) and kind not in seen:
        seen.add(kind)
        fields: dict[str, Any] = {}
        if issubclass(kind, pydantic.BaseModel):
            fields = {name: field.annotation for name, field in kind.model_fields.items()}
        elif dataclasses.is_dataclass(kind):
            fields = {field.name: field.type for field in dataclasses.fields(kind)}
        for name, annotation in fields.items():
            yield name
            yield from _field_names(annotation, seen)
    for argument in typing.get_args(kind):
        yield from _field_names(argument, seen)


def checked(kind: type[Checked], data: Any, source: object) -> Checked:
    """`data` as a `kind`, or an error that names the source, each wrong field and the cause."""
    try:
        return pydantic.TypeAdapter(kind).validate_python(data, extra="forbid")
    except pydantic.ValidationError as error:
        problems = []
        for problem in error.errors()[:5]:
            place = ".".join(map(str, problem["loc"]))
            if problem["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
                key = problem["loc"][-1]
                message = str(unknown_name("key", key, set(_field_names(kind, set())) - {key}))
            elif problem["type"] in ("value_error", "missing"):
                message = problem["msg"].removeprefix("Value error, ").rstrip(".") + "."
            else:
                message = f"{problem['msg']}, not {repr(problem['input'])[:60]}."
            problems.append(f"{place}: {message}" if place else message)
        raise InputError(f"{source}: {' '.join(problems)}") from None
