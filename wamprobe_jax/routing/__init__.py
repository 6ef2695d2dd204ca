"""Branching on whole policies, and learning which should act. See docs/how-to/policy-routing.md.

`coordinator`, `cloning`, `end_to_end` and `comparison` need the `train` extra, so they are not
imported here.
"""

from wamprobe_jax.routing.blocks import block_family
from wamprobe_jax.routing.calls import Runner
from wamprobe_jax.routing.camera import WristCamera
from wamprobe_jax.routing.episodes import by_phase, play
from wamprobe_jax.routing.families import KEEP, PHASES, Family, Phase, Step, View
from wamprobe_jax.routing.manipulation import manipulation_task
from wamprobe_jax.routing.modular import MODULAR
from wamprobe_jax.routing.pick_and_place import PICK_AND_PLACE
from wamprobe_jax.routing.problem import Problem, Weights
from wamprobe_jax.routing.scripts import model_family
from wamprobe_jax.routing.skills import Arm, Manipulation
from wamprobe_jax.routing.states import Ending
from wamprobe_jax.routing.tree import search
from wamprobe_jax.routing.writers import command_writer, write_blocks

__all__ = [
    "KEEP",
    "MODULAR",
    "PHASES",
    "PICK_AND_PLACE",
    "Arm",
    "Ending",
    "Family",
    "Manipulation",
    "Phase",
    "Problem",
    "Runner",
    "Step",
    "View",
    "Weights",
    "WristCamera",
    "block_family",
    "by_phase",
    "command_writer",
    "manipulation_task",
    "model_family",
    "play",
    "search",
    "write_blocks",
]
