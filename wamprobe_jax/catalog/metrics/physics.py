"""Is it physically right?"""

from wamprobe_jax.core.metric import Card, Metric

NO_OP = Card(
    "No-op error",
    "physics",
    question="Under the no-op, does the model predict what the world does by itself?",
    formula="ADE on the no-op branch, against the truth rather than the start, since real worlds "
    "move on their own. Drift is the mean distance from the start.",
    fooled_by="In a still world `copy-last` is perfect.",
)
_ERROR = Card(
    "Displacement error",
    "physics",
    question="How far is the predicted future from the true one?",
    formula="The mean and the final Euclidean distance over the layout's scored fields, each "
    "times its scale. Rotations use the geodesic angle. Pixels are read through a tracker, and "
    "latents through a probe. `feature_ade` is in the model's own feature space.",
    fooled_by="A model that ignores the action can have a small error when actions matter little, "
    "and a small error can hide broken contact. Latent errors shrink with the latent's scale, so "
    "they are never compared across models.",
)
_KINEMATICS = Card(
    "Kinematics",
    "physics",
    question="Does the predicted robot move as commanded, and within its limits?",
    formula="Actions go through the task's declared kinematics. Direction, magnitude and lag use "
    "only steps on which the true effector moves freely: it is within a quarter of its command, "
    "and touches no object that it does not hold. Lag is the delay of 0 to 4 steps that best "
    "correlates motion with commands. Violations count only where the truth has none.",
    fooled_by="Integrating the actions within the workspace's limits passes all of these, with no "
    "knowledge of objects. `copy-last` breaks no limit.",
)
_CONTACT = Card(
    "Contact",
    "physics",
    question="Do objects move when touched, and only then?",
    formula="Touch and grasp come from the predicted geometry through the task's gap formula, "
    "never from a flag of the model's. Each fault is what exceeds the truth's, for each branch "
    "and object. A teleport is a step over twice as long as any true step in the context.",
    fooled_by="Where nothing moves, nothing penetrates, slips or teleports. Only "
    "`contact_time_error` catches that.",
)
_PREFIX = Card(
    "Prefix consistency",
    "physics",
    question="Does the near future depend on how far ahead the model was asked to look?",
    formula="Predict at the horizon and at half of it with one seed, and take ADE between the two "
    "on their shared steps. Where samples cannot be aligned, use the energy distance between the "
    "two sets, which are then drawn with different seeds.",
    fooled_by="Any step-by-step model is consistent, however wrong.",
)
_LONG = Card(
    "Long-horizon score",
    "physics",
    question="How does it score by AutoWorldModel-Bench's rule (arXiv 2608.11216)?",
    formula="`0.1 c1 + 0.2 c10 + 0.7 c20`, with `c = 0.9 max(0, 1 - L1) + 0.1 F1`. L1 is the mean "
    "of |dx| + |dy| over the entities that can change, dead ones too, in the layout's unit. F1 "
    "scores their alive flags, and an entity with no such field is always alive. Both are pooled "
    "over all the data before the clip. `c1` is teacher-forced on every step of each window. "
    "`c10` and `c20` are of a rollout that is fed the true globals and fixed entities. A branch "
    "that has ended by a step is left out of it. A context's value is its jackknife pseudo-value, "
    "which may leave the range. See [the protocol](arcade.md#the-score).",
    fooled_by="L1 is far below 1 where the workspace is small or most entities rest, so "
    "`copy-last` scores high, and so does a model that ignores the action. An F1 is 1 where "
    "nothing is positive, in truth or as predicted.",
)
_LONG_NEEDS = "states every_step twenty_steps positions"
_LONG_SCORE = Metric(
    "long_horizon_score",
    _LONG,
    "Position and existence at steps 1, 10 and 20.",
    kernel="wamprobe_jax.metrics.long_horizon:weighted_score",
    inputs="first=forced_sums tenth=sums_at_10 twentieth=sums_at_20",
    needs=f"{_LONG_NEEDS} stepwise forced pinned",
    range=(0.0, 1.0),
    better="higher",
    aggregation="sums",
    version=2,
)


def _at_horizon(step: int) -> list[Metric]:
    """The position error and the two F1s behind one term of the score."""
    when = f"at step {step}" if step > 1 else "after each teacher-forced step"
    alive = _LONG_SCORE.variant(
        f"long_horizon_alive_h{step}",
        f"F1 of the alive flags {when}.",
        kernel="wamprobe_jax.metrics.long_horizon:horizon_scores",
        inputs=f"sums=sums_at_{step}" if step > 1 else "sums=forced_sums",
        needs=f"{_LONG_NEEDS} {'pinned' if step > 1 else 'stepwise forced'}",
        output="alive_f1",
        version=1,
    )
    position = alive.variant(
        f"long_horizon_position_h{step}",
        f"L1 {when}.",
        output="position_l1",
        unit="{distance}",
        range=(0.0, None),
        better="lower",
    )
    terminal = alive.variant(
        f"long_horizon_terminal_h{step}",
        f"F1 of the episode's end {when}. It is no part of the score.",
        output="terminal_f1",
        needs=f"{alive.needs} terminated predicted_ends",
    )
    return [position, alive, terminal]


ADE = Metric(
    "ade",
    _ERROR,
    "Mean distance from the true future.",
    kernel="wamprobe_jax.metrics.accuracy:displacement",
    inputs="predicted=predicted_states truth=true_states where=valid rotations=state_rotations",
    output="ade",
    needs="states",
    unit="{distance}",
    selection="default",
)
FDE = ADE.variant("fde", "Distance from the true future at the last step.", output="fde")
_DRIFT = ADE.variant(
    "noop_drift",
    "",
    card=NO_OP,
    kernel="wamprobe_jax.metrics:drift",
    output=None,
    needs="states initial no_op",
    better=None,
)
_TRACKING = Metric(
    "kinematic_direction",
    _KINEMATICS,
    "Cosine of the effector's steps with their commands.",
    kernel="wamprobe_jax.metrics:command_tracking",
    inputs="moves=effector_moves commands where=free_steps tolerance=state_tolerance",
    output="direction",
    needs="states initial actions every_step kinematics",
    range=(-1.0, 1.0),
    better="higher",
)
_RATE = Metric(
    "kinematic_speed_violations",
    _KINEMATICS,
    "The share of steps above the speed limit.",
    kernel="wamprobe_jax.metrics:violation_rate",
    inputs="predicted=effector_moves truth=true_effector_moves limit=max_speed where=valid",
    needs="states initial every_step kinematics",
    range=(0.0, 1.0),
)
_ACCELERATIONS = "predicted=accelerations truth=true_accelerations where=valid_accelerations"
_UNTOUCHED = Metric(
    "contact_untouched_motion",
    _CONTACT,
    "Distance that objects move while nothing touches them.",
    kernel="wamprobe_jax.metrics:excess_motion",
    inputs="predicted=object_moves truth=true_object_moves predicted_steps=untouched "
    "true_steps=true_untouched where=object_valid",
    needs="states initial contacts",
    unit="{distance}",
)
_CONSISTENCY = Metric(
    "prefix_consistency",
    _PREFIX,
    "Distance between a short prediction and the start of a long one.",
    kernel="wamprobe_jax.metrics:ade",
    inputs="predicted=short truth=prefix where=prefix_valid rotations",
    needs="future two_frames aligned_samples short",
    unit="{future}",
)

ENTRIES = [
    ADE,
    ADE.of("*"),
    FDE,
    FDE.of("*"),
    ADE.variant(
        "feature_ade",
        "Mean distance from the truth in the feature map or the latent space.",
        inputs="predicted truth where=valid",
        needs="future other_space",
        unit="{future}",
    ),
    ADE.variant(
        "readout_error",
        "The tracker's or the probe's own ADE on true frames: the floor under `ade`.",
        inputs="predicted=read_true_states truth=true_states where=valid rotations=state_rotations",
        needs="other_space states",
        better=None,
    ),
    ADE.variant(
        "noop_error",
        "Mean distance from the truth under the no-op.",
        card=NO_OP,
        inputs="predicted=predicted_states truth=true_states where=no_op_valid "
        "rotations=state_rotations",
        needs="states no_op",
    ),
    *(
        _DRIFT.of(
            part,
            name=f"noop_{name}_{part}",
            meaning=f"{whose} drift of the {part} from the start, under the no-op.",
            inputs=f"future={signal} initial=initial_states where=no_op_valid "
            "rotations=state_rotations",
        )
        for part in ("robot", "objects", "background")
        for name, whose, signal in (
            ("drift", "Predicted", "predicted_states"),
            ("true_drift", "True", "true_states"),
        )
    ),
    _TRACKING,
    _TRACKING.variant(
        "kinematic_magnitude",
        "Distance moved over distance commanded. 1 is right.",
        output="magnitude",
        range=(0.0, None),
        better=None,
    ),
    _TRACKING.variant(
        "kinematic_lag",
        "How late the effector follows its commands.",
        output="lag",
        unit="steps",
        range=(0.0, 4.0),
        better="lower",
    ),
    _RATE,
    _RATE.variant(
        "kinematic_acceleration_violations",
        "The share of steps above the acceleration limit.",
        inputs=f"{_ACCELERATIONS} limit=max_acceleration",
        needs=f"{_RATE.needs} two_frames",
    ),
    _RATE.variant(
        "kinematic_limit_violations",
        "The share of steps past a joint or workspace limit by over 1% of its range.",
        kernel="wamprobe_jax.metrics:limit_violation_rate",
        inputs="predicted=limited truth=true_limited low=low_limits high=high_limits where=valid",
        needs="states limits",
    ),
    _RATE.variant(
        "kinematic_discontinuity",
        "How far the largest change of velocity within a chunk exceeds the truth's.",
        kernel="wamprobe_jax.metrics:discontinuity",
        inputs=_ACCELERATIONS,
        needs=f"{_RATE.needs} two_frames",
        unit="{distance} per step squared",
        range=(0.0, None),
    ),
    _UNTOUCHED,
    _UNTOUCHED.variant(
        "contact_penetration",
        "The deepest overlap of the robot and an object.",
        kernel="wamprobe_jax.metrics:penetration",
        inputs="predicted=gaps truth=true_gaps where=object_valid",
    ),
    _UNTOUCHED.variant(
        "contact_slip",
        "Distance that a grasped object moves relative to the gripper.",
        inputs="predicted=relative_moves truth=true_relative_moves predicted_steps=grasped "
        "true_steps=true_grasped where=grasp_valid",
        needs="states initial contacts grip",
    ),
    _UNTOUCHED.variant(
        "contact_teleports",
        "The share of steps on which an object jumps.",
        kernel="wamprobe_jax.metrics:violation_rate",
        inputs="predicted=object_moves truth=true_object_moves limit=teleport_limit "
        "where=object_valid",
        unit="",
        range=(0.0, 1.0),
    ),
    _UNTOUCHED.variant(
        "contact_time_error",
        "Time between the predicted and the true first touch.",
        kernel="wamprobe_jax.metrics:contact_time_error",
        inputs="predicted=touching truth=true_touching where=object_valid",
        needs="states initial contacts every_step",
        unit="steps",
    ),
    _CONSISTENCY,
    _CONSISTENCY.variant(
        "prefix_energy_distance",
        "The same question for samples that a seed does not align.",
        kernel="wamprobe_jax.metrics:energy_distance",
        inputs="a=short_samples b=prefix_samples where=prefix_valid rotations",
        needs="future two_frames unaligned_samples short",
        range=(None, None),
        per_sample=False,
    ),
    _LONG_SCORE,
    *(metric for step in (1, 10, 20) for metric in _at_horizon(step)),
]
