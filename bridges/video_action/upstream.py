"""An upstream project's checkout and files, read without running what a data file holds."""

import contextlib
import functools
import hashlib
import importlib
import json
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from wamprobe_jax.bridges.weights import read_tensors
from wamprobe_jax.core.errors import InputError, MissingExtraError
from wamprobe_jax.core.hashing import file_digest
from wamprobe_jax.core.paths import expanded

_LARGEST_DOCUMENT = 2**24


def existing(path: str | Path, what: str) -> Path:
    """The absolute path, which must exist. `what` names it in the error."""
    resolved = expanded(path).resolve()
    if not resolved.exists():
        raise InputError(
            f"There is no {what} at {resolved}. See docs/reference/video-action-models.md."
        )
    return resolved


def read_document(path: Path) -> Any:
    """A JSON or YAML file, as plain data."""
    import yaml

    try:
        if path.stat().st_size > _LARGEST_DOCUMENT:
            raise ValueError(f"it is over {_LARGEST_DOCUMENT >> 20} MiB")
        text = path.read_text(encoding="utf-8-sig")
        return json.loads(text) if path.suffix == ".json" else yaml.safe_load(text)
    except (OSError, ValueError, RecursionError, yaml.YAMLError) as error:
        raise InputError(f"{path} cannot be read: {error}") from error


def setting(document: Any, dotted: str, path: Path, *allowed: Any) -> Any:
    """The value at a key such as `data.num_frames`, which must be among `allowed` if any are."""
    try:
        value = functools.reduce(lambda inner, key: inner[key], dotted.split("."), document)
    except (KeyError, TypeError):
        raise InputError(f"{path} has no {dotted}.") from None
    if allowed and value not in allowed:
        choices = " or ".join(map(repr, allowed))
        raise InputError(f"{path} has {dotted}: {value!r}. This adapter needs {choices}.")
    return value


def clean_commit(checkout: Path) -> str | None:
    """The checkout's commit. None if git cannot tell, or if a tracked file has been edited."""

    def git(*arguments: str) -> str:
        command = ["git", "-C", str(checkout), *arguments]
        return subprocess.run(command, capture_output=True, text=True, check=True).stdout.strip()

    try:
        edited = git("status", "--porcelain", "--untracked-files=no")
        # For a folder inside another repository, git would answer with that one's commit.
        is_inside_another = git("rev-parse", "--show-prefix")
        return None if edited or is_inside_another else git("rev-parse", "HEAD")
    except (OSError, subprocess.CalledProcessError):
        return None


def import_from(root: Path, name: str) -> ModuleType:
    """A module of the package in `root`, and never of another copy that is installed."""
    if str(root) not in sys.path:
        sys.path.insert(0, str(root))
    try:
        module = importlib.import_module(name)
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"{name} needs {error.name}. Install upstream's requirements here, or serve the model "
            "from its own environment: see docs/reference/video-action-models.md."
        ) from error
    if not Path(module.__file__ or "").resolve().is_relative_to(root):
        raise InputError(f"{name} was already imported from {module.__file__}, not from {root}.")
    return module


@contextlib.contextmanager
def loading(**variables: str) -> Iterator[None]:
    """Upstream's loaders, made to unpickle only tensors and to keep their prints off stdout."""
    # Torch lets this variable overrule a caller's `weights_only=False`.
    variables = {**variables, "TORCH_FORCE_WEIGHTS_ONLY_LOAD": "1"}
    before = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        for name, value in before.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


def cached_text(folder: Path, prompt: str, length: int, width: int) -> tuple[Any, Any]:
    """A prompt's [1, length, width] embedding and [1, length] mask, from upstream's own cache."""
    name = f"{hashlib.sha256(prompt.encode()).hexdigest()}.t5_len{length}.wan22ti2v5b.pt"
    if not (folder / name).is_file():
        raise InputError(
            f"{folder} has no embedding of {prompt!r}. Precompute it with upstream's tool, or "
            "leave out text_cache_path to use the text encoder."
        )
    content = read_tensors(folder / name)
    shapes = [tuple(getattr(content.get(key), "shape", ())) for key in ("context", "mask")]
    if shapes != [(length, width), (length,)]:
        raise InputError(
            f"{folder / name} must hold a context of {(length, width)} and a mask of {(length,)}, "
            f"not {shapes[0]} and {shapes[1]}."
        )
    return content["context"][None], content["mask"][None].bool()


@functools.cache
def _digest(path: Path, size: int, modified: int) -> str:
    return file_digest(path)


def content_digests(path: Path) -> list[str]:
    """The hash of a file, or of each file in a folder. Each is read once while it is unchanged."""
    files = sorted(file for file in path.rglob("*") if file.is_file()) if path.is_dir() else [path]
    return [_digest(file, file.stat().st_size, file.stat().st_mtime_ns) for file in files]
