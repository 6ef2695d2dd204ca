"""Counterfactual evaluation of robot world models.

Names load on first use, so importing the package, or its kernels, loads nothing else.
"""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.1.0"

_HOMES = {
    "api": ("evaluate", "mpc", "score", "study", "suite"),
    "bridges.pytorch": ("from_torch",),
    "bridges.wamprobe.adapters": ("from_wamprobe",),
    "core.action_space": ("ActionSpace", "Conversion"),
    "core.converted_model": ("with_actions",),
    "core.errors": ("InputError", "UnsupportedCapabilityError", "WamprobeError"),
    "core.model": (
        "Capabilities",
        "Model",
        "Observation",
        "Predictions",
        "Proposal",
        "Provenance",
        "Request",
        "Scores",
    ),
    "core.suite": ("Suite",),
    "evaluation.result": ("Result",),
    "evaluation.run_comparison": ("compare",),
    "models.jax_step": ("from_jax",),
}
_MODULES = {name: home for home, names in _HOMES.items() for name in names}

if TYPE_CHECKING:
    from wamprobe_jax.api import evaluate as evaluate
    from wamprobe_jax.api import mpc as mpc
    from wamprobe_jax.api import score as score
    from wamprobe_jax.api import study as study
    from wamprobe_jax.api import suite as suite
    from wamprobe_jax.bridges.pytorch import from_torch as from_torch
    from wamprobe_jax.bridges.wamprobe.adapters import from_wamprobe as from_wamprobe
    from wamprobe_jax.core.action_space import ActionSpace as ActionSpace
    from wamprobe_jax.core.action_space import Conversion as Conversion
    from wamprobe_jax.core.converted_model import with_actions as with_actions
    from wamprobe_jax.core.errors import InputError as InputError
    from wamprobe_jax.core.errors import UnsupportedCapabilityError as UnsupportedCapabilityError
    from wamprobe_jax.core.errors import WamprobeError as WamprobeError
    from wamprobe_jax.core.model import Capabilities as Capabilities
    from wamprobe_jax.core.model import Model as Model
    from wamprobe_jax.core.model import Observation as Observation
    from wamprobe_jax.core.model import Predictions as Predictions
    from wamprobe_jax.core.model import Proposal as Proposal
    from wamprobe_jax.core.model import Provenance as Provenance
    from wamprobe_jax.core.model import Request as Request
    from wamprobe_jax.core.model import Scores as Scores
    from wamprobe_jax.core.suite import Suite as Suite
    from wamprobe_jax.evaluation.result import Result as Result
    from wamprobe_jax.evaluation.run_comparison import compare as compare
    from wamprobe_jax.models.jax_step import from_jax as from_jax


def __getattr__(name: str) -> Any:
    if name in ("metrics", "stats"):
        return importlib.import_module(f"{__name__}.{name}")
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return sorted([*_MODULES, "metrics", "stats", "__version__"])
