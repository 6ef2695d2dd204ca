"""Each name and keyword that the source takes from a library exists in the installed version.

.ci/lowest runs this, since its smoke set reaches only some of the source.
"""

import ast
import inspect
import os
import pkgutil
from pathlib import Path

import pytest

import wamprobe_jax

LIBRARIES = (
    *("filelock", "flatbuffers", "jax", "markupsafe", "msgpack", "numpy", "PIL"),
    *("pyarrow", "pydantic", "rich", "scipy", "typer", "yaml"),
    *("flax", "gymnasium", "mujoco", "optax"),
)


def imported(tree):
    """The full name of each name that a module imports from one of the libraries."""
    found = {}
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            for alias in node.names:
                top = alias.name.partition(".")[0]
                found[alias.asname or top] = alias.name if alias.asname else top
        elif isinstance(node, ast.ImportFrom):
            found |= {own.asname or own.name: f"{node.module}.{own.name}" for own in node.names}
    return {name: full for name, full in found.items() if full.partition(".")[0] in LIBRARIES}


def full_name(node, names):
    if isinstance(node, ast.Attribute):
        owner = full_name(node.value, names)
        return owner and f"{owner}.{node.attr}"
    return names.get(node.id) if isinstance(node, ast.Name) else None


def takes(function, keyword):
    try:
        parameters = inspect.signature(function).parameters
    except (TypeError, ValueError):  # A compiled function may not say.
        return True
    return keyword in parameters or any(p.kind is p.VAR_KEYWORD for p in parameters.values())


def unknown_uses(source):
    tree = ast.parse(source)
    names = imported(tree)
    for node in ast.walk(tree):
        is_call = isinstance(node, ast.Call)
        if name := full_name(node.func if is_call else node, names):
            try:
                found = pkgutil.resolve_name(name)
            except AttributeError:
                yield name
                continue
            keywords = [own.arg for own in node.keywords if own.arg] if is_call else []
            yield from (f"{name}({key}=)" for key in keywords if not takes(found, key))


def test_a_missing_name_or_keyword_is_found():
    source = "import numpy as np\nfrom scipy import special\nnp.sort(0, up=1, axis=0)\nspecial.no"
    assert set(unknown_uses(source)) == {"numpy.sort(up=)", "scipy.special.no"}


@pytest.mark.integration
def test_the_source_uses_only_what_the_libraries_have():
    for library in LIBRARIES:
        pytest.importorskip(library)
    unknown = set()
    for folder, _, files in os.walk(Path(wamprobe_jax.__file__).parent, followlinks=True):
        for path in (Path(folder, file) for file in files if file.endswith(".py")):
            unknown |= {f"{path.name}: {use}" for use in unknown_uses(path.read_text("utf-8"))}
    assert sorted(unknown) == []
