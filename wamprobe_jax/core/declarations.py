"""What a class or function declares about the model that it builds. It needs no JAX."""

import dataclasses
import dis
import inspect
from typing import Any

from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.model import Capabilities, Model

# A builder need not foresee these, since no plan depends on them.
_KNOWN_ONCE_BUILT = (
    "name",
    "description",
    "provenance",
    "compiled",
    "batch_limit",
    "seeding",
    "recurrent",
)


def is_built(value: Any) -> bool:
    """Whether its `capabilities` are its own, and not those of what it would build."""
    is_builder = isinstance(value, type) or inspect.isfunction(value)
    return hasattr(value, "capabilities") and not is_builder


def _sets_capabilities(kind: type) -> bool:
    """Whether an instance may replace the `capabilities` of its class."""
    members = (member for base in kind.__mro__ for member in vars(base).values())
    return any(
        step.argval == "capabilities" and step.opname in ("STORE_ATTR", "LOAD_CONST")
        for function in filter(inspect.isfunction, members)
        for step in dis.get_instructions(inspect.unwrap(function))
    )


def declaration(builder: Any) -> Capabilities | None:
    """The `capabilities` attribute of a class or function, if it speaks for what that builds."""
    declared = getattr(builder, "capabilities", None)
    if not isinstance(declared, Capabilities) or is_built(builder):
        return None
    return None if isinstance(builder, type) and _sets_capabilities(builder) else declared


def held_to(builder: Any, model: Model, name: str) -> Model:
    """Check a built model against its builder's declaration.

    The declaration names the model, and narrows what it leaves open. The rest must agree.
    """
    if (declared := declaration(builder)) is None:
        return model
    narrowed: dict[str, Any] = {"name": declared.name}
    for key, promised in vars(declared).items():
        actual = getattr(model.capabilities, key)
        # No plan depends on the history, and `from_torch` always sets one.
        is_open = key in _KNOWN_ONCE_BUILT or (key in ("history", "trained_on") and not promised)
        if actual is None or (key == "trained_on" and not actual):
            narrowed[key] = promised
        elif actual != promised and not is_open:
            raise InputError(
                f"{name} declares {key}={promised!r}, but builds a model with {key}={actual!r}. "
                "Make its `capabilities` agree, since `doctor` goes by them."
            )
    if (capabilities := dataclasses.replace(model.capabilities, **narrowed)) != model.capabilities:
        model.capabilities = capabilities
    return model
