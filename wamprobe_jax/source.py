"""A hash of this package's own source."""

import hashlib
import os
from pathlib import Path


def package_digest() -> str:
    """SHA-256 of its Python files. It does not depend on where the package is installed."""
    source = hashlib.sha256()
    folders = os.walk(Path(__file__).parent, followlinks=True)
    for path in sorted(Path(folder, name) for folder, _, names in folders for name in names):
        if path.suffix == ".py":
            source.update(path.read_bytes())
    return source.hexdigest()
