"""The reference as Markdown, read from the commands, the config classes and the public names."""

import ast
import importlib
import inspect
import itertools
import json
import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import typer.main
from pydantic import BaseModel

import wamprobe_jax as wp
from wamprobe_jax.catalog.studies import STUDIES
from wamprobe_jax.cli.main import app
from wamprobe_jax.control.config import MpcConfig, Planner
from wamprobe_jax.core import lazy
from wamprobe_jax.core.errors import MissingExtraError
from wamprobe_jax.core.registry import import_object
from wamprobe_jax.runtime.config import BenchmarkConfig, ModelConfig, RunConfig
from wamprobe_jax.storage.documents import read_yaml, shipped_configs
from wamprobe_jax.studies.base import Settings
from wamprobe_jax.studies.predictors import Decisions
from wamprobe_jax.studies.robustness import Variation
from wamprobe_jax.studies.subjects import Training
from wamprobe_jax.training.config import TrainConfig

# The package's docstring lists its public modules.
MODULES = [
    f"wamprobe_jax.{name}"
    for names in re.findall(r"^- ([^:]+):", wp.__doc__, re.MULTILINE)
    for name in re.findall(r"`(.+?)`", names)
]
_KINDS = {"integer": "whole number", "string": "text", "boolean": "true or false"}
# Pydantic keeps its own word for a bound that follows a validator.
_BOUNDS = {
    **{"minimum": "≥", "ge": "≥", "exclusiveMinimum": ">", "gt": ">"},
    **{"maximum": "≤", "le": "≤", "exclusiveMaximum": "<", "lt": "<"},
}


def table(heads: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [
        f"| {' | '.join(cell.replace('|', '&#124;') for cell in row)} |" for row in (heads, *rows)
    ]
    return "\n".join([lines[0], "|---" * len(heads) + "|", *lines[1:], ""])


def _spans(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def each_command(group: Any = None, path: str = "") -> Iterator[tuple[str, Any]]:
    """The program itself, named "", and then each command by the words that call it."""
    group = group or typer.main.get_command(app)
    if not path or not hasattr(group, "commands"):
        yield path, group
    for name, command in getattr(group, "commands", {}).items():
        yield from each_command(command, f"{path} {name}".strip())


def _parameter(parameter: Any) -> tuple[str, str]:
    is_option = parameter.param_type_name == "option"
    names = [*parameter.opts, *parameter.secondary_opts] if is_option else [parameter.name.upper()]
    text = (parameter.help or "").replace("*", r"\*")
    if parameter.required and is_option:
        text += " Required."
    elif parameter.show_default and type(parameter.default) in (int, float, str):
        text += f" Default: {parameter.default}."
    return _spans(names), text.strip()


def commands() -> list[str]:
    """A section for each command. A flag that means just what it does in `run` is only named."""
    parts, of_run = [], []
    for name, command in each_command():
        rows = [_parameter(parameter) for parameter in command.params if not parameter.hidden]
        parts.append(f"## `{name or 'wamprobe-jax'}`\n\n{inspect.cleandoc(command.help)}\n")
        if distinct := [row for row in rows if row not in of_run]:
            parts.append(table(("Argument", "Meaning"), distinct))
        if shared := [row[0] for row in rows if row in of_run]:
            parts.append(f"As in [`run`](#run): {', '.join(shared)}.\n")
        of_run = rows if name == "run" else of_run
    return parts


class Keys(NamedTuple):
    """The keys of `settings`, less those `without`. `page` gives their meanings."""

    title: str
    settings: type[BaseModel]
    page: str
    without: Iterable[str] = ()
    shipped: Mapping[str, Any] = {}


def key_groups() -> list[Keys]:
    groups = [
        Keys("A run", RunConfig, "reference/settings.md#keys"),
        Keys("A benchmark file", BenchmarkConfig, "reference/settings.md#keys"),
        Keys("A model file", ModelConfig, "reference/settings.md#keys"),
        Keys("`mpc`", MpcConfig, "reference/mpc.md#settings", ("run", "planner", "goals")),
        Keys("A planner file", Planner, "reference/mpc.md#planners"),
        Keys("`train`", TrainConfig, "reference/reference-models.md#settings"),
        Keys("Every study", Settings, "reference/studies.md#settings"),
    ]
    pages = {
        "checkpoints": "reference/studies.md#checkpoints",
        "policy-evaluation": "reference/studies.md#policy-evaluation",
        "policy-routing": "reference/routing.md#settings",
    }
    for entry in STUDIES:
        page = pages.get(entry.name, "reference/studies.md#settings")
        settings, file = import_object(entry.factory).settings, shipped_configs("studies")
        details = (page, tuple(Settings.model_fields), read_yaml(file[entry.name]))
        groups.append(Keys(f"`study {entry.name}`", settings, *details))
    return [
        *groups,
        Keys("An entry of `trained`", Training, "reference/studies.md#settings"),
        Keys("The keys of `decisions`", Decisions, "reference/studies.md#settings"),
        Keys("An entry of `variations`", Variation, "reference/studies.md#settings"),
    ]


def keys(group: Keys) -> list[str]:
    left_out = {*group.without, "schema_version"}
    fields = group.settings.model_fields
    return [key for key in fields if key not in left_out and not fields[key].exclude]


def _values(schema: Mapping[str, Any]) -> str:
    """A JSON Schema in a few words."""
    if "anyOf" in schema:
        variant = next(variant for variant in schema["anyOf"] if variant.get("type") != "null")
        return _values({key: schema[key] for key in schema if key != "anyOf"} | variant)
    if "enum" in schema:
        return _spans(schema["enum"])
    kind = schema.get("format", schema.get("type"))
    if kind in ("array", "object", None):
        return {"array": "list", "object": "mapping"}.get(kind, "name or mapping")
    limits = [f"{sign} {schema[word]:,}" for word, sign in _BOUNDS.items() if word in schema]
    return " ".join([_KINDS.get(kind, kind), ", ".join(limits)]).strip()


def _default(group: Keys, key: str) -> str:
    field = group.settings.model_fields[key]
    if field.is_required() and key not in group.shipped:
        return "required"
    value = group.shipped.get(key, field.default)
    if isinstance(value, BaseModel):
        value = value.model_dump(exclude_none=True)
    if value in (None, (), {}):
        return ""
    shown = json.dumps(value).replace('"', "")
    return f"`{shown}`" if len(shown) <= 50 else "in its config"


def config() -> list[str]:
    parts = []
    for group in key_groups():
        schemas = group.settings.model_json_schema()["properties"]
        rows = [(f"`{key}`", _values(schemas[key]), _default(group, key)) for key in keys(group)]
        parts.append(f"## {group.title}\n\n[What they mean](../{group.page})\n")
        parts.append(table(("Key", "Takes", "Default"), rows))
    return parts


def _exported(module: str) -> list[str]:
    """Read from the source where it can be, so that the list is the same without the extras."""
    path = Path(wp.__file__).parent.parent.joinpath(*module.split("."))
    file = path / "__init__.py" if path.is_dir() else path.with_suffix(".py")
    written = re.search(r"^__all__ = (\[.*?\])", file.read_text("utf-8"), re.MULTILINE | re.DOTALL)
    names = ast.literal_eval(written[1]) if written else importlib.import_module(module).__all__
    return sorted(name for name in names if f"{module}.{name}" not in MODULES)


def public_names() -> dict[str, list[str]]:
    """By module."""
    return {module: _exported(module) for module in ("wamprobe_jax", *MODULES)}


def api_names() -> list[str]:
    rows = [(f"`{module}`", _spans(names)) for module, names in public_names().items()]
    return [table(("Module", "Names"), rows)]


def _is_text(node: ast.stmt) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _stub(node: ast.stmt) -> Iterator[str]:
    """The lines of a definition without its code: signature, docstring, fields and methods."""
    if isinstance(node, ast.FunctionDef):
        arguments = ast.unparse(node.args)
        if len(node.name + arguments) > 70:
            arguments = "\n    " + re.sub(r", (?=\w+: |\*)", ",\n    ", arguments) + ",\n"
        yield from (f"@{ast.unparse(d)}" for d in node.decorator_list if isinstance(d, ast.Name))
        yield f"def {node.name}({arguments}) -> {ast.unparse(node.returns)}:"
    else:
        yield f"class {node.name}({', '.join(map(ast.unparse, node.bases))}):".replace("()", "")
    lines = []
    if text := ast.get_docstring(node):
        lines.append(f'"""{text}{chr(10) * (chr(10) in text)}"""')
    members = node.body if isinstance(node, ast.ClassDef) else []
    for member, after in itertools.pairwise([*members, None]):
        if isinstance(member, ast.AnnAssign | ast.Assign) and ast.unparse(member)[0] != "_":
            lines.append(ast.unparse(member))
            if _is_text(after):
                lines.append(f'"""{inspect.cleandoc(after.value.value)}"""')
        elif isinstance(member, ast.FunctionDef) and (
            member.name == "__init__" or member.name[0] != "_"
        ):
            lines += ["", *_stub(member)]
    yield textwrap.indent("\n".join(lines or ["..."]), "    ")


def _described(module: str, name: str) -> str:
    try:
        value = inspect.unwrap(getattr(importlib.import_module(module), name))
    except MissingExtraError as error:
        return f"Not shown in this build. {error}"
    if getattr(value, "__module__", None) == lazy.__name__:
        return f"Not shown in this build. {value.__doc__}"
    if not (inspect.isclass(value) or inspect.isfunction(value)):
        return f"A constant, of the type `{type(value).__name__}`."
    (node,) = ast.parse(textwrap.dedent(inspect.getsource(value))).body
    return "\n".join(["```python", *_stub(node), "```"])


def api_details() -> list[str]:
    """Every public name with its signature and docstring. The site's build appends these."""
    parts = []
    for module, names in public_names().items():
        parts += [f"## `{module}`\n", *(f"### `{n}`\n\n{_described(module, n)}\n" for n in names)]
    return parts
