"""What identifies a model that declares a checkpoint's hash, in process or served."""

from pathlib import Path
from typing import Any

from wamprobe_jax.core.hashing import digest, file_digest
from wamprobe_jax.core.user_code import source_digest


def named_object(reference: str) -> list[str]:
    """The object's name in `module:object`, and for `file.py:object` the file's hash too.

    Empty for a built-in name, a folder or a URL.

    >>> named_object("lab.models:blind"), named_object("http://127.0.0.1:8642")
    (['blind'], [])
    """
    file, _, name = reference.rpartition(":")
    if not file or "://" in reference:
        return []
    is_file = file.endswith(".py") and Path(file).is_file()
    return [name, file_digest(Path(file))] if is_file else [name]


def origin(model: Any, reference: str = "") -> list[str | None]:
    """The model's source, class, name and `named_object`. The source is None in a notebook."""
    kind = type(model)
    names = [kind.__qualname__, model.capabilities.name]
    return [source_digest([kind]), *names, *named_object(reference)]


def declared_fingerprint(model: Any, reference: str = "") -> str | None:
    """A hash of its `checkpoint_hash` and its `origin`, or None if either is unknown."""
    checkpoint = model.capabilities.provenance.checkpoint_hash
    if checkpoint is None or type(model).__module__.startswith("wamprobe_jax."):
        return checkpoint
    # Ablations of one checkpoint are often two classes, or two objects, in one file.
    parts = origin(model, reference)
    return None if None in parts else digest([checkpoint, parts])
