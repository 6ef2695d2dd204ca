"""The public names, commands, config keys and exit codes, against `public_surface.txt`.

After adding one, rewrite the listing with every extra: `python tests/test_public_surface.py`.
"""

import ast
import dataclasses
import enum
import importlib
import inspect
import re
from pathlib import Path

import pytest
import typer

import wamprobe_jax as wp
from wamprobe_jax.catalog.benchmarks import BENCHMARKS
from wamprobe_jax.catalog.metrics import METRICS
from wamprobe_jax.catalog.models import MODELS
from wamprobe_jax.catalog.studies import STUDIES
from wamprobe_jax.cli.main import app
from wamprobe_jax.comparing.run_comparison import RunComparison
from wamprobe_jax.control.config import GoalConfig, MpcConfig, Planner, resolve_mpc
from wamprobe_jax.core import exit_codes, lazy
from wamprobe_jax.core.errors import MissingExtraError
from wamprobe_jax.core.registry import import_object
from wamprobe_jax.evaluation.saved import score_predictions
from wamprobe_jax.rescoring.run import Rescored, rescore
from wamprobe_jax.runtime.config import BenchmarkConfig, ModelConfig, RunConfig
from wamprobe_jax.studies.run import StudyResult

ROOT = Path(__file__).parents[1]
LISTING = Path(__file__).with_name("public_surface.txt")
REWRITE = "python tests/test_public_surface.py"
# The package's docstring is the one list of public modules.
MODULES = [
    "wamprobe_jax",
    *(
        f"wamprobe_jax.{name}"
        for names in re.findall(r"^- ([^:]+):", wp.__doc__, re.MULTILINE)
        for name in re.findall(r"`(.+?)`", names)
    ),
]


class Shown(str):
    __repr__ = str.__str__


def default(value):
    """Plain values as they are written, and others by their type."""
    if isinstance(value, enum.Enum):
        return default(value.value)
    if isinstance(value, tuple | list):
        return Shown(repr(tuple(map(default, value))))
    is_plain = isinstance(value, str | int | float | dict | None) or repr(value) == "<factory>"
    return Shown(repr(value) if is_plain else f"<{type(value).__name__}>")


def signature(function):
    """Without annotations, but with the fields of a result that has them."""
    found = inspect.signature(function)
    parameters = [
        own.replace(
            annotation=own.empty,
            default=own.empty if own.default is own.empty else default(own.default),
        )
        for own in found.parameters.values()
        if own.name != "self"
    ]
    fields = getattr(found.return_annotation, "_fields", None)
    return str(inspect.Signature(parameters)) + (f" -> {', '.join(fields)}" if fields else "")


def members(name, kind):
    ours = (base for base in kind.__mro__ if base.__module__.startswith("wamprobe_jax"))
    for member in sorted({key for base in ours for key in vars(base) if key[0] != "_"}):
        value = getattr(kind, member)
        if inspect.isfunction(value) or inspect.ismethod(value):
            yield f"{name}.{member}{signature(value)}"
        elif isinstance(value, property) or hasattr(value, "attrname"):
            yield f"{name}.{member}"


def described(name, value):
    if not isinstance(value, type):
        yield name + (signature(value) if callable(value) else "")
    elif issubclass(value, enum.Enum):
        yield from (f"{name}.{member}" for member in value.__members__)
    elif issubclass(value, Warning):
        yield f"{name} is a warning"
    elif issubclass(value, Exception):
        yield f"{name} exits with {value.exit_code}"
    else:
        is_bare = getattr(value, "_is_protocol", False) or issubclass(value, dict)
        yield name + ("" if is_bare else signature(value))
        yield from members(name, value)


def names(module):
    found = importlib.import_module(module)
    for name in sorted(found.__all__):
        value = getattr(found, name)
        if getattr(value, "__module__", None) == lazy.__name__:
            raise MissingExtraError(value.__doc__)
        yield from described(name, value)


def results():
    for kind in (RunComparison, Rescored, StudyResult):
        yield from (f"{kind.__name__}.{field.name}" for field in dataclasses.fields(kind))
        yield from members(kind.__name__, kind)


def commands(command=None, name="wamprobe-jax"):
    command = command or typer.main.get_command(app)
    yield name, command
    for child, own in getattr(command, "commands", {}).items():
        yield from commands(own, f"{name} {child}")


def flags():
    for name, command in commands():
        yield name
        for own in command.params:
            spelt = " | ".join(own.opts + own.secondary_opts)
            usual = "required" if own.required else f"= {default(own.default)}"
            yield f"{name} {spelt}{' ...' * own.multiple} {usual}"


def keys(**configs):
    for name, config in configs.items():
        for key, field in (item for item in config.model_fields.items() if not item[1].exclude):
            yield f"{name}: {key}" + ("" if field.is_required() else f" = {default(field.default)}")


def training_keys():
    from wamprobe_jax.models.learned.architectures import ARCHITECTURES
    from wamprobe_jax.training.config import TrainConfig

    return keys(train=TrainConfig, **{f"options of {k}": v for k, v in ARCHITECTURES.items()})


def registered():
    kinds = {"benchmark": BENCHMARKS, "model": MODELS, "metric": METRICS, "study": STUDIES}
    return (f"{kind} {entry.name}" for kind, entries in kinds.items() for entry in entries)


def sources():
    """What our configs name by import path, and so what users' copies of them do."""
    texts = (path.read_text(encoding="utf-8") for path in (ROOT / "configs").rglob("*.yaml"))
    return sorted({name for text in texts for name in re.findall(r"wamprobe_jax[\w.]+:\w+", text)})


SECTIONS = {
    **{module: lambda module=module: names(module) for module in MODULES},
    "results": results,
    "commands": flags,
    "config keys": lambda: keys(
        run=RunConfig, benchmark=BenchmarkConfig, model=ModelConfig, mpc=MpcConfig, planner=Planner
    ),
    "training keys": training_keys,
    "study keys": lambda: keys(**{s.name: import_object(s.factory).settings for s in STUDIES}),
    "built-in names": registered,
    "sources in configs": sources,
    "exit codes": lambda: (f"{k} = {v}" for k, v in vars(exit_codes).items() if k.isupper()),
}


def listed():
    sections = re.findall(r"^\[(.+)\]\n((?:.+\n)*)", LISTING.read_text("utf-8"), re.MULTILINE)
    return {name: lines.splitlines() for name, lines in sections}


def test_no_section_is_gone():
    assert list(listed()) == list(SECTIONS), f"The public modules changed. See: {REWRITE}"


@pytest.mark.parametrize("section", SECTIONS)
def test_the_surface_is_as_listed(section):
    try:
        now = set(SECTIONS[section]())
    except MissingExtraError as error:
        pytest.skip(str(error))
    before = set(listed()[section])
    changes = [f"- {line}" for line in sorted(before - now)]
    changes += [f"+ {line}" for line in sorted(now - before)]
    if before - now:
        changes.append("Users rely on each line marked -. Keep it working, and add beside it.")
    if changes:
        changes.append(f"If this is meant, rewrite {LISTING.name} with: {REWRITE}")
        pytest.fail("\n".join([f"The public surface changed in [{section}]:", *changes]), False)


def imports_of_ours(path):
    text = path.read_text(encoding="utf-8")
    blocks = [text] if path.suffix == ".py" else re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    for statement in re.findall(r"from wamprobe_jax\S* import (?:\([^)]*\)|.*)", "\n".join(blocks)):
        (node,) = ast.parse(statement).body
        yield from ((node.module, alias.name) for alias in node.names)
    yield from (("wamprobe_jax", name) for name in re.findall(r"\bwp\.([A-Za-z]\w*)", text))


def test_docs_and_examples_use_only_public_names():
    public = {(k, re.match(r"\w+", line)[0]) for k, lines in listed().items() for line in lines}
    public |= {tuple(module.rsplit(".", 1)) for module in MODULES}
    paths = [ROOT / "README.md", *ROOT.glob("docs/**/*.md"), *ROOT.glob("examples/**/*.py")]
    internal = [
        f"{path.relative_to(ROOT)}: {module}.{name}"
        for path in paths
        for module, name in imports_of_ours(path)
        if (module, name) not in public
    ]
    assert not internal, "\n".join(["These are not public:", *internal])


def flags_of(command):
    """Each flag as a Python name. Of two spellings, either will do."""
    spellings = (own.opts for own in dict(commands())[f"wamprobe-jax {command}"].params)
    return [{word.lstrip("-").replace("-", "_").lower() for word in own} for own in spellings]


@pytest.mark.parametrize(
    ("command", "functions", "configs", "only_on_the_command_line"),
    [
        ("run", [wp.evaluate], [RunConfig], {"no_cache"}),
        ("score", [score_predictions], [RunConfig], set()),
        ("compare", [wp.compare], [], {"paired", "fail_on_regression", "json", "format"}),
        ("mpc", [resolve_mpc], [MpcConfig, Planner, RunConfig], set()),
        ("rescore", [wp.rescore, rescore], [], {"json"}),
    ],
)
def test_a_flag_has_the_name_of_its_argument(command, functions, configs, only_on_the_command_line):
    known = {name for own in functions for name in inspect.signature(own).parameters}
    known |= {f"goal_{key}" for key in GoalConfig.model_fields if command == "mpc"}
    known |= {key for config in configs for key in config.model_fields} | only_on_the_command_line
    assert [spelt for spelt in flags_of(command) if not spelt & known] == []


def test_every_key_of_a_run_has_a_flag():
    assert RunConfig.model_fields.keys() - set().union(*flags_of("run")) == {"schema_version"}


def test_the_flags_of_train_are_its_keys():
    config = pytest.importorskip("wamprobe_jax.training.config", exc_type=MissingExtraError)
    differing = config.TrainConfig.model_fields.keys() ^ set().union(*flags_of("train"))
    assert differing == {"schema_version", "config"}


def test_a_name_whose_extra_is_missing_says_so_when_called(tmp_path, monkeypatch):
    source = "from wamprobe_jax.core.errors import require\nrequire('absent', extra='some')"
    (tmp_path / "needy").mkdir()
    (tmp_path / "needy" / "part.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    _, load, _ = lazy.exports("needy", {"part": ("call",)})
    call = load("call")
    with pytest.raises(MissingExtraError, match="This needs absent"):
        call()


if __name__ == "__main__":
    parts = ["\n".join([f"[{name}]", *lines(), ""]) for name, lines in SECTIONS.items()]
    LISTING.write_text("\n".join([f"# Written by: {REWRITE}\n", *parts]), encoding="utf-8")
