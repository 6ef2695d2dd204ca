"""Benchmarks by name. A factory gives a World or a Simulator, or a tuple with one for each task."""

from wamprobe_jax.core.registry import Entry, Registry

_ADAPTERS = "wamprobe_jax.bridges.environments"
ENVIRONMENTS = {
    "gym": Entry("gym:ID", f"{_ADAPTERS}.adapters:from_gymnasium", "A Gymnasium environment."),
    "dmc": Entry(
        "dmc:DOMAIN-TASK", f"{_ADAPTERS}.adapters:dm_control_source", "A dm_control task."
    ),
    "swm": Entry(
        "swm:NAME",
        f"{_ADAPTERS}.swm.benchmark:swm_source",
        "stable-worldmodel's tworoom, pusht, reacher, cube, or a dm_control DOMAIN-TASK.",
    ),
    "gymnax": Entry(
        "gymnax:ID", f"{_ADAPTERS}.jax_adapters:gymnax_source", "A Gymnax environment."
    ),
    "playground": Entry(
        "playground:ID", f"{_ADAPTERS}.jax_adapters:playground_source", "A MuJoCo Playground task."
    ),
}
"""Other people's environments, by prefix. A factory takes the rest of the source first."""

ARCADE_GAMES = {
    "asteroids": "A ship shoots rocks into shards, on a screen that wraps round.",
    "breakout": "A paddle keeps a ball in play, and the ball breaks bricks.",
    "frogger": "A frog crosses a road between the cars, and a river on the logs.",
    "kong": "A climber goes up ladders, and jumps the barrels that roll down.",
    "platformer": "A runner jumps up platforms for their coins, past guards, to a flag.",
    "pong": "A paddle returns a ball past a rival's.",
    "racer": "A car overtakes slower ones on a straight road.",
    "snake": "A snake grows as it eats, and must not run into a wall or itself.",
}
"""Each is the class of that name, in the module of that name under `toysim/arcade/`."""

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
        Entry(
            "scenarios",
            "wamprobe_jax.toysim.scenarios:all_scenarios",
            "All five scenario probes, each as its own task.",
        ),
        Entry(
            "scenario-first-contact",
            "wamprobe_jax.toysim.scenarios:FirstContact",
            "A block moves only once it is reached.",
        ),
        Entry(
            "scenario-near-miss",
            "wamprobe_jax.toysim.scenarios:NearMiss",
            "A block stays put when the pusher passes close by.",
        ),
        Entry(
            "scenario-catch",
            "wamprobe_jax.toysim.scenarios:Catch",
            "A falling ball stays on a closed gripper and rolls off an open one.",
        ),
        Entry(
            "scenario-release",
            "wamprobe_jax.toysim.scenarios:Release",
            "A held ball falls once the gripper opens.",
        ),
        Entry(
            "scenario-reappear",
            "wamprobe_jax.toysim.scenarios:Reappear",
            "A ball that went behind the screen comes out on the far side.",
        ),
        Entry(
            "arcade",
            "wamprobe_jax.toysim.arcade.games:all_games",
            "All eight arcade games, each as its own task.",
        ),
        *(
            Entry(f"arcade-{name}", f"wamprobe_jax.toysim.arcade.{name}:{name.title()}", summary)
            for name, summary in ARCADE_GAMES.items()
        ),
        Entry(
            "mjx-push",
            "wamprobe_jax.mjx_branches.benchmarks:built_in",
            "MuJoCo: a pusher slides and turns a box to a goal. Needs the mjx extra.",
            options={"scene": "push"},
        ),
        Entry(
            "mjx-grasp",
            "wamprobe_jax.mjx_branches.benchmarks:built_in",
            "MuJoCo: a gripper grasps, lifts and places a cube. Needs the mjx extra.",
            options={"scene": "grasp"},
        ),
        Entry(
            "mjcf",
            "wamprobe_jax.mjx_branches.benchmarks:mjcf",
            "Your own MuJoCo scene, as the source in a benchmark file. Needs the mjx extra.",
        ),
        Entry(
            "libero-cf-mini",
            "wamprobe_jax.bridges.libero:shipped_data",
            "Five LIBERO tasks as stored states. Needs no simulator.",
        ),
        Entry(
            "libero",
            "wamprobe_jax.bridges.libero.simulator:simulators",
            "The same five tasks on a live LIBERO, with cameras. Needs LIBERO's environment.",
        ),
    ],
)
