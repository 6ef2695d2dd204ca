"""No modules, and no neighbouring packages, import each other in a circle."""

import ast
import graphlib
import os
from pathlib import Path

import pytest

import wamprobe_jax


def imported(statements):
    """Every dotted name that is imported, inside functions too, unless only for type checking."""
    for node in statements:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.If) and ast.unparse(node.test).endswith("TYPE_CHECKING"):
            yield from imported(node.orelse)
        elif not isinstance(node, ast.expr):
            yield from imported(ast.iter_child_nodes(node))


def imports(package):
    """(importer, imported) for the package's modules, each as a tuple of names."""
    paths = {
        (*Path(folder).relative_to(package.parent).parts, name[:-3]): Path(folder, name)
        for folder, _, names in os.walk(package, followlinks=True)
        for name in names
        if name.endswith(".py")
    }
    paths = {own[:-1] if own[-1] == "__init__" else own: path for own, path in paths.items()}
    for own, path in paths.items():
        for name in imported(ast.parse(path.read_bytes()).body):
            parts = tuple(name.split("."))
            if (module := parts if parts in paths else parts[:-1]) in paths and module != own:
                yield own, module


def circle(package):
    modules, neighbours = graphlib.TopologicalSorter(), graphlib.TopologicalSorter()
    for own, other in imports(package):
        modules.add(own, other)
        for depth, (ours, theirs) in enumerate(zip(own, other, strict=False), 1):
            if ours != theirs:
                neighbours.add(own[:depth], other[:depth])
                break
    try:
        modules.prepare()
        neighbours.prepare()
    except graphlib.CycleError as error:
        return " -> ".join(".".join(parts) for parts in reversed(error.args[1]))
    return None


def test_the_package_has_no_import_cycle():
    assert circle(Path(wamprobe_jax.__file__).parent) is None


@pytest.mark.parametrize(
    "files",
    [
        {"a.py": "import p.b", "b.py": "def f():\n    from p.a import x"},
        {"__init__.py": "from p import a", "a.py": "from p import x"},
        {"a/x.py": "import p.b.x", "a/y.py": "", "b/x.py": "", "b/y.py": "from p.a import y"},
    ],
)
def test_a_cycle_is_found(tmp_path, files):
    for name, text in files.items():
        (tmp_path / "p" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "p" / name).write_text(text)
    assert circle(tmp_path / "p")
