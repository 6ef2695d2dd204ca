"""Models that propose their own actions: are those good, and is the future the one they cause?"""

from wamprobe_jax.core.metric import Card, Metric

_CONSISTENCY = Card(
    "Own-action consistency",
    "causal",
    question="Is the future that the model predicts the one that its own action brings about?",
    formula="The context is restored in its simulator, and each sample's proposed action is run "
    "there, cut to the action's bounds. `own_action_consistency` is ADE between the future that "
    "the model predicted with that action and this execution, in states or in the feature map of "
    "its frames. `own_action_gain` is the same error for a scene that stays as it was at the "
    "start, less the model's.",
    fooled_by="It is no counterfactual test: a model that has learnt one behaviour and its usual "
    "video passes with no knowledge of other actions. Proposing nothing and predicting a still "
    "scene has no error, but no gain either.",
)
_ACTIONS = Card(
    "Proposed actions",
    "control",
    question="Are the model's own actions near the demonstrated ones, and as smooth?",
    formula="Each axis is taken over half its usual range. `action_error` is the mean distance "
    "from the expert's actions, or from the recorded ones on data without branches. Continuity "
    "is the mean distance between consecutive actions, and the boundary jump that from the last "
    "action before the start to the first of the chunk. Those two leave gripper axes out.",
    fooled_by="Another way of doing the task has a large error, and the average of two good ways "
    "a small one. A constant action is perfectly smooth, so continuity ranks nothing: read it "
    "beside the demonstration's.",
)
_EXECUTION = Card(
    "Executed actions",
    "control",
    question="What do the model's own actions achieve?",
    formula="The task's return and success criterion on the execution of each sample's whole "
    "chunk, from the restored context, with the noise that its branches had.",
    fooled_by="One open-loop chunk from a state that the expert reached is no success rate: "
    "errors never compound, and some contexts succeed whatever is done.",
)

CONSISTENCY = Metric(
    "own_action_consistency",
    _CONSISTENCY,
    "Distance from the predicted future to what the model's own action really does.",
    kernel="wamprobe_jax.metrics.accuracy:displacement",
    inputs="predicted=own_predicted truth=own_truth where=own_valid rotations",
    output="ade",
    needs="proposal own_future executed",
    unit="{future}",
    selection="default",
)
GAIN = CONSISTENCY.variant(
    "own_action_gain",
    "How much better than a still scene the model predicts its own action's future.",
    kernel="wamprobe_jax.metrics:added_error",
    inputs="predicted=own_predicted altered=still truth=own_truth where=own_valid rotations",
    output=None,
    range=(None, None),
    better="higher",
)
_ERROR = Metric(
    "action_error",
    _ACTIONS,
    "Mean distance of the proposed actions from the demonstrated ones.",
    kernel="wamprobe_jax.metrics:ade",
    inputs="predicted=proposed_actions truth=demonstrated_actions where=demonstrated_steps",
    needs="proposal demonstration",
    unit="usual actions",
    selection="default",
)
_RETURN = Metric(
    "executed_return",
    _EXECUTION,
    "Return of the proposed actions in the simulator.",
    kernel="wamprobe_jax.metrics:executed_outcome",
    inputs="outcome=executed_returns where=was_executed",
    needs="proposal executed reward",
    unit="return",
    range=(None, None),
    better="higher",
    selection="default",
)


def _continuity(name: str, output: str, meaning: str, needs: str) -> list[Metric]:
    """A metric of continuity on the proposed actions, and the same on the demonstrated ones."""
    proposed = _ERROR.variant(
        f"chunk_{name}",
        meaning,
        kernel="wamprobe_jax.metrics:chunk_continuity",
        inputs="actions=proposed_motion previous=last_motion where=proposed_steps",
        output=output,
        needs=f"proposal {needs}",
        better=None,
    )
    demonstrated = proposed.variant(
        f"chunk_true_{name}",
        f"`{proposed.name}` of the demonstrated actions.",
        inputs="actions=demonstrated_motion previous=last_motion where=demonstrated_steps",
        needs=f"{proposed.needs} demonstration",
    )
    return [proposed, demonstrated]


ENTRIES = [
    CONSISTENCY,
    CONSISTENCY.of("robot", unit="{distance}"),
    CONSISTENCY.of("objects", unit="{distance}"),
    GAIN,
    _ERROR,
    *_continuity("continuity", "within", "Mean change between consecutive proposed actions.", ""),
    *_continuity(
        "boundary_jump",
        "boundary",
        "Change from the last action taken to the first one proposed.",
        "past_actions",
    ),
    _RETURN,
    _RETURN.variant(
        "executed_regret",
        "The expert's return less that of the proposed actions. Below 0 beats the expert.",
        inputs="outcome=executed_regrets where=was_executed",
        needs=f"{_RETURN.needs} demonstration",
        better="lower",
    ),
    _RETURN.variant(
        "executed_success",
        "The share of executed proposals that meet the success criterion.",
        inputs="outcome=executed_successes where=was_executed",
        needs="proposal executed any_success",
        unit="",
        range=(0.0, 1.0),
    ),
]
