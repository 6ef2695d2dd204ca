"""Branching on whole policies, and learning which should act. See docs/how-to/policy-routing.md.

`coordinator`, `end_to_end` and `comparison` need the `train` extra, so they are not imported here.
"""

from wamprobe_jax.routing.calls import Ending, Runner
from wamprobe_jax.routing.episodes import by_phase, play
from wamprobe_jax.routing.families import KEEP, PHASES, Family, Phase, Step, View
from wamprobe_jax.routing.modular import MODULAR
from wamprobe_jax.routing.pick_and_place import PICK_AND_PLACE
from wamprobe_jax.routing.problem import Problem, Weights
from wamprobe_jax.routing.tree import search

__all__ = [
    "KEEP",
    "MODULAR",
    "PHASES",
    "PICK_AND_PLACE",
    "Ending",
    "Family",
    "Phase",
    "Problem",
    "Runner",
    "Step",
    "View",
    "Weights",
    "by_phase",
    "play",
    "search",
]
