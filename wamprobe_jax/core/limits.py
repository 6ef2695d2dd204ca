"""Sizes past which work is refused at once. Each is far above real use."""

from wamprobe_jax.core.errors import InputError

MAX_CONTEXTS = 100_000_000
MAX_BRANCHES = 16_384
MAX_HORIZON = 4_096
MAX_STEPS_PER_CONTEXT = 2_000_000
MAX_SAMPLES = 1_024
MAX_RESAMPLES = 1_000_000
MAX_SEED = 2**32 - 1
MAX_TEXT_FILE_BYTES = 1_000_000
MAX_NESTING = 32
MAX_FORMULA_LENGTH = 2_000


def check_range(name: str, value: object, low: int, high: int) -> None:
    """Refuse anything but a whole number from `low` to `high`."""
    if isinstance(value, bool) or not hasattr(value, "__index__"):
        raise InputError(f"{name} must be a whole number, not {value!r}.")
    if not low <= value.__index__() <= high:
        raise InputError(f"{name} must be from {low:,} to {high:,}, not {value}.")
