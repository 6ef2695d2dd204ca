"""Small 2-D worlds written as pure JAX functions."""

from typing import TYPE_CHECKING

from wamprobe_jax.core import lazy

if TYPE_CHECKING:
    from wamprobe_jax.toysim.arcade.episodes import play as play
    from wamprobe_jax.toysim.arcade.games import entity_table as entity_table
    from wamprobe_jax.toysim.arcade.games import load_game as load_game
    from wamprobe_jax.toysim.blockpush import BlockPush as BlockPush
    from wamprobe_jax.toysim.gripper_catch import GripperCatch as GripperCatch
    from wamprobe_jax.toysim.occluded_object import OccludedObject as OccludedObject
    from wamprobe_jax.toysim.pointmass import PointMass as PointMass
    from wamprobe_jax.toysim.tracker import make_tracker as make_tracker
else:
    __all__, __getattr__, __dir__ = lazy.exports(
        __name__,
        {
            "arcade.episodes": ("play",),
            "arcade.games": ("entity_table", "load_game"),
            "blockpush": ("BlockPush",),
            "gripper_catch": ("GripperCatch",),
            "occluded_object": ("OccludedObject",),
            "pointmass": ("PointMass",),
            "tracker": ("make_tracker",),
        },
    )
