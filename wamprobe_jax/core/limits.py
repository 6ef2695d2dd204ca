"""Sizes past which work is refused at once.

Each is far above real use. See docs/reference/limits.md.
"""

from wamprobe_jax.core.errors import InputError

MAX_CONTEXTS = 100_000_000
MAX_BRANCHES = 16_384
MAX_HORIZON = 4_096
MAX_EPISODE_STEPS = 100_000
MAX_STEPS_PER_CONTEXT = 2_000_000
MAX_STATE_SIZE = 1_000_000
MAX_CAMERA_SIDE = 16_384
MAX_SAMPLES = 1_024
MAX_RESAMPLES = 1_000_000
MAX_SEED = 2**32 - 1
MAX_TEXT_FILE_BYTES = 1_000_000
MAX_YAML_VALUES = 100_000
MAX_JSON_BYTES = 500_000_000
MAX_NESTING = 32
# Our own documents hold a user's options, some levels down.
MAX_JSON_NESTING = 100
MAX_FORMULA_LENGTH = 2_000


def check_range(name: str, value: object, low: int, high: int) -> None:
    """Refuse anything but a whole number from `low` to `high`."""
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise InputError(f"{name} must be a whole number, not {value!r}.")
    if not low <= value.__index__() <= high:
        raise InputError(f"{name} must be from {low:,} to {high:,}, not {value}.")


def check_version(source: object, found: object, version: int) -> None:
    """Refuse a stored format of any other version. Parquet footers hold it as text.

    >>> check_version("a.json", 2, 1)  # doctest: +ELLIPSIS
    Traceback (most recent call last):
    wamprobe_jax.core.errors.InputError: a.json has schema_version 2, ... a newer release...
    """
    text = str(found)[:20]
    if text == str(version):
        return
    is_newer = text.isdecimal() and int(text) > version
    cause = (
        "It was written for a newer release: upgrade wamprobe-jax."
        if is_newer
        else "It is damaged, or is another program's file."
    )
    has = "no schema_version" if found is None else f"schema_version {text}"
    raise InputError(f"{source} has {has}, and this wamprobe-jax reads {version}. {cause}")
