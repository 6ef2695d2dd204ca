"""Counterfactual evaluation of robot world models.

The public names are those in `__all__`, here and in the modules below. Everything else is
internal, and may change in any release.

- `metrics`, `stats`: jitted kernels, for any JAX code.
- `testing`: checks that a model does what it declares.
- `training`: the reference models, and their training loop.
- `toysim`, `mjx_branches`: the toy worlds and the MuJoCo scenes.
- `routing`, `routing.coordinator`, `routing.cloning`: branching on whole policies.
- `bridges.pytorch`: arrays between PyTorch and JAX.
- `bridges.stable_worldmodel.building`: that library's networks, from their configs.
- `bridges.libero.simulator`, `mjx_branches.libero.engines`, `mjx_branches.libero.exported`:
  LIBERO, and its scenes on our own engines.

Names load on first use, so importing the package, or its kernels, loads nothing else.
"""

from typing import TYPE_CHECKING

from wamprobe_jax.core import lazy, logs

__version__ = "0.2.0"

logs.escape_logs()

if TYPE_CHECKING:
    from wamprobe_jax import metrics as metrics
    from wamprobe_jax import stats as stats
    from wamprobe_jax.api import compare as compare
    from wamprobe_jax.api import evaluate as evaluate
    from wamprobe_jax.api import mpc as mpc
    from wamprobe_jax.api import open_dataset as open_dataset
    from wamprobe_jax.api import rescore as rescore
    from wamprobe_jax.api import score as score
    from wamprobe_jax.api import study as study
    from wamprobe_jax.api import suite as suite
    from wamprobe_jax.api import write_dataset as write_dataset
    from wamprobe_jax.bridges.environments.adapters import from_dm_control as from_dm_control
    from wamprobe_jax.bridges.environments.adapters import from_gymnasium as from_gymnasium
    from wamprobe_jax.bridges.environments.jax_adapters import from_jax_env as from_jax_env
    from wamprobe_jax.bridges.pytorch import from_torch as from_torch
    from wamprobe_jax.bridges.remote.client import connect as connect
    from wamprobe_jax.bridges.wamprobe.adapters import from_wamprobe as from_wamprobe
    from wamprobe_jax.core.action_space import ActionSpace as ActionSpace
    from wamprobe_jax.core.action_space import Conversion as Conversion
    from wamprobe_jax.core.converted_model import with_actions as with_actions
    from wamprobe_jax.core.errors import InputError as InputError
    from wamprobe_jax.core.errors import UnsupportedCapabilityError as UnsupportedCapabilityError
    from wamprobe_jax.core.errors import WamprobeError as WamprobeError
    from wamprobe_jax.core.layout import ActionSpec as ActionSpec
    from wamprobe_jax.core.layout import Field as Field
    from wamprobe_jax.core.layout import Layout as Layout
    from wamprobe_jax.core.metric import Card as Card
    from wamprobe_jax.core.metric import Metric as Metric
    from wamprobe_jax.core.model import Capabilities as Capabilities
    from wamprobe_jax.core.model import Model as Model
    from wamprobe_jax.core.model import Observation as Observation
    from wamprobe_jax.core.model import Predictions as Predictions
    from wamprobe_jax.core.model import Proposal as Proposal
    from wamprobe_jax.core.model import Provenance as Provenance
    from wamprobe_jax.core.model import Request as Request
    from wamprobe_jax.core.model import Scores as Scores
    from wamprobe_jax.core.model import Transition as Transition
    from wamprobe_jax.core.registry import Entry as Entry
    from wamprobe_jax.core.suite import BenchmarkInfo as BenchmarkInfo
    from wamprobe_jax.core.suite import Contexts as Contexts
    from wamprobe_jax.core.suite import Suite as Suite
    from wamprobe_jax.core.task import Contact as Contact
    from wamprobe_jax.core.task import Criterion as Criterion
    from wamprobe_jax.core.task import Kinematics as Kinematics
    from wamprobe_jax.core.task import Task as Task
    from wamprobe_jax.datasets.arcade.writer import write_game as write_game
    from wamprobe_jax.models.jax_step import from_jax as from_jax
    from wamprobe_jax.reporting.charts.branches import branch_picture as branch_picture
    from wamprobe_jax.runtime.result import Result as Result
    from wamprobe_jax.simulation.simulator import Advanced as Advanced
    from wamprobe_jax.simulation.simulator import BranchRule as BranchRule
    from wamprobe_jax.simulation.simulator import EpisodeAdvanced as EpisodeAdvanced
    from wamprobe_jax.simulation.simulator import EpisodeRollout as EpisodeRollout
    from wamprobe_jax.simulation.simulator import Rollout as Rollout
    from wamprobe_jax.simulation.simulator import Simulator as Simulator
    from wamprobe_jax.simulation.simulator import Starts as Starts
    from wamprobe_jax.simulation.simulator import World as World
    from wamprobe_jax.training import train as train
else:
    __all__, __getattr__, __dir__ = lazy.exports(
        __name__,
        {
            "api": (
                "compare",
                "evaluate",
                "mpc",
                "open_dataset",
                "rescore",
                "score",
                "study",
                "suite",
                "write_dataset",
            ),
            "bridges.environments.adapters": ("from_dm_control", "from_gymnasium"),
            "bridges.environments.jax_adapters": ("from_jax_env",),
            "bridges.pytorch": ("from_torch",),
            "bridges.remote.client": ("connect",),
            "bridges.wamprobe.adapters": ("from_wamprobe",),
            "core.action_space": ("ActionSpace", "Conversion"),
            "core.converted_model": ("with_actions",),
            "core.errors": ("InputError", "UnsupportedCapabilityError", "WamprobeError"),
            "core.layout": ("ActionSpec", "Field", "Layout"),
            "core.metric": ("Card", "Metric"),
            "core.model": (
                "Capabilities",
                "Model",
                "Observation",
                "Predictions",
                "Proposal",
                "Provenance",
                "Request",
                "Scores",
                "Transition",
            ),
            "core.registry": ("Entry",),
            "core.suite": ("BenchmarkInfo", "Contexts", "Suite"),
            "core.task": ("Contact", "Criterion", "Kinematics", "Task"),
            "datasets.arcade.writer": ("write_game",),
            "runtime.result": ("Result",),
            "models.jax_step": ("from_jax",),
            "reporting.charts.branches": ("branch_picture",),
            "simulation.simulator": (
                "Advanced",
                "BranchRule",
                "EpisodeAdvanced",
                "EpisodeRollout",
                "Rollout",
                "Simulator",
                "Starts",
                "World",
            ),
            "training": ("train",),
        },
        modules=("metrics", "stats"),
    )
