"""Benchmarks by name. A factory gives a World or a Simulator, or a tuple with one for each task."""

from wamprobe_jax.core.registry import Entry, Registry

BENCHMARKS = Registry(
    "benchmark",
    "wamprobe_jax.benchmarks",
    [
        Entry(
            "pointmass",
            "wamprobe_jax.toysim.pointmass:PointMass",
            "A point moves to a goal.",
            default=True,
        ),
        Entry(
            "blockpush",
            "wamprobe_jax.toysim.blockpush:BlockPush",
            "A pusher slides a block to a goal.",
            default=True,
        ),
        Entry(
            "gripper-catch",
            "wamprobe_jax.toysim.gripper_catch:GripperCatch",
            "A gripper catches a falling ball and carries it to a goal.",
            default=True,
        ),
        Entry(
            "occluded-object",
            "wamprobe_jax.toysim.occluded_object:OccludedObject",
            "The effector follows a ball that rolls behind a screen.",
            default=True,
        ),
    ],
)
