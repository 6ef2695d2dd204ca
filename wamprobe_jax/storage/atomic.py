"""Writes that leave either the old file or the whole new one, through a kill or a full disk."""

import contextlib
import json
import os
import re
import uuid
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from wamprobe_jax.core.errors import WamprobeError
from wamprobe_jax.core.hashing import plain

UNFINISHED = ".unfinished"


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary path to write to, which becomes `path` if the block ends well."""
    temporary = path.with_name(f".{uuid.uuid4().hex}{UNFINISHED}")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        yield temporary
        with temporary.open("rb+") as stream:
            os.fsync(stream.fileno())
        temporary.replace(path)
    except OSError as error:
        raise WamprobeError(
            f"Cannot write {path}: {error.strerror or error}. Earlier files are intact."
        ) from error
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()


def write_text(path: Path, text: str) -> None:
    """Write UTF-8 text atomically."""
    with replacing(path) as temporary:
        temporary.write_text(text, encoding="utf-8", newline="")


def write_json(path: Path, data: Any, *, indent: int | None = 1) -> None:
    """Write strict JSON atomically, with null for NaN."""
    write_text(path, json.dumps(plain(data), indent=indent, allow_nan=False) + "\n")


def safe_name(text: str) -> str:
    """Users' text as a file name that every file system takes. Two texts may give the same.

    >>> safe_name("../my model")
    '_my_model'
    """
    return re.sub(r"[^A-Za-z0-9_-]+", "_", text)[:48]
