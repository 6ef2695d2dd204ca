"""Reads YAML and JSON documents, and checks them against types with errors that name the field."""

import dataclasses
import functools
import json
import re
import typing
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

import pydantic
import yaml

from wamprobe_jax.core.errors import InputError, unknown_name
from wamprobe_jax.core.limits import (
    MAX_JSON_BYTES,
    MAX_JSON_NESTING,
    MAX_NESTING,
    MAX_TEXT_FILE_BYTES,
    MAX_YAML_VALUES,
    check_version,
)
from wamprobe_jax.storage import file_kinds

Checked = TypeVar("Checked")
CONFIG_VERSION = 1
_TAG = "tag:yaml.org,2002:"
_PLAIN_TAGS = {_TAG + kind for kind in ("null", "bool", "int", "float", "str", "seq", "map")}
_TOO_DEEP = f"it nests deeper than {MAX_NESTING} levels"
_TOO_MANY = f"it expands to more than {MAX_YAML_VALUES:,} values"
_LONGEST_INTEGER = 100


class _Loader(yaml.SafeLoader):
    """Gives only what JSON can hold, and refuses repeated keys and deep nesting.

    As in YAML 1.2, `1e-3` is a number, `010` is ten, and `1:30` and `2024-01-31` are text. As in
    YAML 1.1, `yes` and `off` are booleans.

    No library reads so. ruamel.yaml 0.19 takes `off` as text, builds dates, sets and bytes, and
    lets aliases expand without limit. OmegaConf 2.4 reads `010` as 8 and `1:30` as 90.
    """

    depth = count = 0

    def compose_node(self, parent: Any, index: Any) -> Any:
        self.depth, self.count = self.depth + 1, self.count + 1
        if self.depth > MAX_NESTING or self.count > MAX_YAML_VALUES:
            raise yaml.YAMLError(_TOO_DEEP if self.depth > MAX_NESTING else _TOO_MANY)
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node

    def resolve(self, kind: Any, value: Any, implicit: Any) -> Any:
        tag = super().resolve(kind, value, implicit)
        is_text = tag in (_TAG + "timestamp", _TAG + "value") or ":" in (value or "")
        return _TAG + "str" if is_text else tag

    def construct_object(self, node: Any, deep: bool = False) -> Any:
        place = f"line {node.start_mark.line + 1}"
        if node.tag not in _PLAIN_TAGS:
            raise yaml.YAMLError(f"the tag {node.tag!r:.80} on {place} is not plain data")
        if not isinstance(node, yaml.ScalarNode):
            return super().construct_object(node, deep)
        try:
            if "\0" in node.value:
                raise ValueError
            # JSON spells some characters as two escapes, which PyYAML leaves apart.
            node.value = node.value.encode("utf-16", "surrogatepass").decode("utf-16")
            if node.tag == _TAG + "int":
                if len(node.value) > _LONGEST_INTEGER:
                    raise ValueError
                node.value = re.sub(r"^([-+]?)0[0_]*(?=\d)", r"\1", node.value)
            return super().construct_object(node, deep)
        except (ValueError, LookupError):
            kind = node.tag.removeprefix(_TAG)
            raise yaml.YAMLError(f"{node.value!r:.60} on {place} is not a usable {kind}") from None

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
        level, count = [node], 1
        for _ in range(MAX_NESTING):
            below: list[Any] = []
            for item in level:
                if isinstance(item, yaml.MappingNode):
                    below.extend(part for pair in item.value for part in pair)
                elif isinstance(item, yaml.SequenceNode):
                    below.extend(item.value)
                if count + len(below) > MAX_YAML_VALUES:
                    raise yaml.YAMLError(_TOO_MANY)
            if not below:
                return super().construct_document(node)
            level, count = below, count + len(below)
        raise yaml.YAMLError(f"{_TOO_DEEP}, once its aliases are expanded")


_Loader.add_implicit_resolver(
    "tag:yaml.org,2002:float",
    re.compile(r"^[-+]?(\d+\.?\d*|\.\d+)[eE][-+]?\d+$"),
    list("-+.0123456789"),
)


def _read_bytes(path: Path, limit: int) -> bytes:
    try:
        size = path.stat().st_size
        with path.open("rb") as stream:
            # A pipe has no size.
            content = b"" if size > limit else stream.read(size or limit + 1)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    if max(size, len(content)) > limit:
        raise InputError(f"{path} is larger than the limit of {limit:,} bytes.")
    return content


def read_yaml(path: Path) -> dict[str, Any]:
    """The mapping in a YAML file, in UTF-8 or UTF-16, with any line ending."""
    with file_kinds.expecting(path, "a YAML file", [file_kinds.YAML, file_kinds.JSON]):
        return _parse_yaml(path, _read_bytes(path, MAX_TEXT_FILE_BYTES))


def _parse_yaml(path: Path, content: bytes) -> dict[str, Any]:
    try:
        data = yaml.load(content, _Loader)
    except (yaml.YAMLError, ValueError, OverflowError) as error:
        problem = " ".join(str(error).replace('in "<byte string>",', "at").split())
        raise InputError(f"Cannot read {path} as YAML: {problem}") from None
    if not isinstance(data, dict | None):
        raise InputError(f"{path} must hold `key: value` lines, not a {type(data).__name__}.")
    return data or {}


def shipped_configs(kind: str) -> dict[str, Path]:
    """The files in `configs/KIND`, by name. `noise_level.yaml` is named `noise-level`."""
    folder = Path(__file__).parent.parent / "configs" / kind
    return {path.stem.replace("_", "-"): path for path in sorted(folder.glob("*.yaml"))}


def parse_json(path: Path, limit: int = MAX_JSON_BYTES) -> dict[str, Any]:
    """The object in a JSON file of up to `limit` bytes."""
    with file_kinds.expecting(path, "a JSON file", [file_kinds.JSON]):
        content = _read_bytes(path, limit)
        try:
            data = json.loads(content)
        except (ValueError, RecursionError) as error:
            raise InputError(f"{path} is cut or damaged: {error}.") from None
    if not isinstance(data, dict):
        raise InputError(f"{path} is cut or damaged: it holds no JSON object.")
    level: list[Any] = [data]
    for _ in range(MAX_JSON_NESTING):
        inner = (node.values() if isinstance(node, dict) else node for node in level)
        level = [item for items in inner for item in items if isinstance(item, (dict, list))]
    if level:
        raise InputError(f"{path} is damaged: it nests deeper than {MAX_JSON_NESTING} levels.")
    return data


def read_json(path: Path, *, version: int) -> dict[str, Any]:
    """One of our own JSON documents, whose `schema_version` must be `version`."""
    data = parse_json(path)
    check_version(path, data.get("schema_version"), version)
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


# Building an adapter takes far longer than using it.
_adapter: Any = functools.lru_cache(256)(pydantic.TypeAdapter)


def checked(kind: type[Checked], data: Any, source: object, *, extra: str = "forbid") -> Checked:
    """`data` as a `kind`, or an error that names the source, each wrong field and the cause."""
    try:
        return _adapter(kind).validate_python(data, extra=extra)
    except pydantic.ValidationError as error:
        # What else is wrong with a file of a newer release is beside the point.
        for problem in error.errors():
            if problem["loc"][-1:] == ("schema_version",) and type(problem["input"]) is int:
                check_version(source, problem["input"], CONFIG_VERSION)
        problems = []
        for problem in error.errors()[:5]:
            place = ".".join(map(str, problem["loc"]))[:200]
            if problem["type"] in ("extra_forbidden", "unexpected_keyword_argument"):
                key = problem["loc"][-1]
                message = str(unknown_name("key", key, set(_field_names(kind, set())) - {key}))
            elif problem["type"] in ("value_error", "missing"):
                message = problem["msg"].removeprefix("Value error, ").rstrip(".") + "."
            elif problem["type"] == "less_than_equal" and type(problem["input"]) is int:
                message = f"At most {problem['ctx']['le']:,}, not {problem['input']:,}."
            else:
                message = f"{problem['msg']}, not {repr(problem['input'])[:60]}."
            problems.append(f"{place}: {message}" if place else message)
        raise InputError(f"{source}: {' '.join(problems)}") from None
