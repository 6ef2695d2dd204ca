"""Does the future follow the action?"""

from wamprobe_jax.core.metric import Card, Metric

_DEPENDENCE = Card(
    "Action dependence",
    "causal",
    question="Do more different actions give more different futures?",
    formula="Pearson's correlation, over pairs of branches, of the distance between the action "
    "sequences (each axis over half its usual range) with the distance between the predicted "
    "futures. Distances are root mean squares over the steps that a pair shares. Its null permutes "
    "the actions within each context and tests the mean over contexts, one-sided.",
    fooled_by="Any response to the action scores well, even a mirrored or a random one "
    "(`wrong-direction`, `fake-dependence`). The oracle scores the world's own value, not 1. So "
    "read it beside `cda`, and beside `separation`, which exposes added noise.",
)
_DIRECTION = Card(
    "Counterfactual direction",
    "causal",
    question="When the action changes, does the future change the right way?",
    formula="The mean cosine of `p[i] - p[j]` with `y[i] - y[j]`, each flattened, over pairs "
    "whose true futures differ. A zero predicted difference counts 0. A pair is small when its "
    "actions are no further apart than the mean pair of its context. Frames are compared by their "
    "outlines, unless `--features` gives another map.",
    fooled_by="It ignores size, and any error that all branches share. What the action moves "
    "directly swamps the objects that it pushes, so read `cda_objects` too.",
)
_INVERSE = Card(
    "Action recovery",
    "causal",
    question="Can the action be read back from the predicted future?",
    formula="A ridge regression, fitted on true transitions of the training split alone, maps "
    "the start, a frame's state and its change to the action, with each axis over half its usual "
    "range. A branch's family is read as that of the candidate nearest the recovered actions.",
    fooled_by="The probe is linear and reads mostly what the action moves directly, so frozen "
    "objects pass. Blocked motion hides the action even in the truth, hence `afcc_gap`.",
)
_SHUFFLE = Card(
    "Shuffle and mask drops",
    "causal",
    question="Does the prediction get worse when it is given the wrong action?",
    formula="With `C[i, j] = ADE(p[i], y[j])`: the mean off-diagonal less the mean diagonal, over "
    "the same for `p = y`. This is the exact expectation over wrong assignments. `mask_drop` and "
    "`cross_shuffle_drop` are ADE with the altered action less ADE with the right one.",
    fooled_by="It can miss an exaggerated response. `cross_shuffle_drop` is observational: "
    "another context's actions may be implausible here, and a model that is merely upset by them "
    "scores well.",
)
_ABLATION = Card(
    "Feature ablations",
    "causal",
    question="Does the prediction rely on the features that the model exposes, and in which phase?",
    formula="ADE with the features zeroed, or replaced by another context's, less ADE with its "
    "own. Also reported for each task phase.",
    fooled_by="Zeroed features are out of distribution, so a large drop need not mean that they "
    "held anything useful. The shuffled form controls for that.",
)

ADS = Metric(
    "ads",
    _DEPENDENCE,
    "Correlation of action distances with predicted-future distances.",
    kernel="wamprobe_jax.metrics.pairs:summarise_pairs",
    inputs="predicted=pair_sums truth=true_pair_sums actions=action_pair_sums "
    "branches=paired_branches tolerance",
    output="ads",
    needs="future actions three_branches",
    range=(-1.0, 1.0),
    better=None,
    selection="default",
    other_space_version=2,
)
CDA = ADS.variant(
    "cda",
    "Cosine of predicted with true differences between branches: 1 right, 0 blind, -1 mirrored.",
    card=_DIRECTION,
    output="cda",
    needs="future two_branches",
    better="higher",
)
SHUFFLE_DROP = CDA.variant(
    "shuffle_drop",
    "Error added by the wrong action, as a share of what it adds for the oracle.",
    card=_SHUFFLE,
    output="shuffle_drop",
    range=(-1.0, 1.0),
)
_ADDED = Metric(
    "cross_shuffle_drop",
    _SHUFFLE,
    "Error added by another context's actions, on data without branches. Observational.",
    kernel="wamprobe_jax.metrics:added_error",
    inputs="predicted altered=crossed truth where=valid rotations",
    needs="future actions one_branch crossed",
    unit="{future}",
    range=(None, None),
    better="higher",
    selection="default",
)
_AFCC = Metric(
    "afcc",
    _INVERSE,
    "Error of the action recovered from the predicted future.",
    kernel="wamprobe_jax.metrics:action_recovery",
    inputs="recovered=recovered_actions actions=frame_actions families where=valid",
    output="error",
    needs="states initial actions training",
    unit="usual actions",
)


def _by_magnitude(metric: Metric) -> list[Metric]:
    return [
        metric.variant(
            f"{metric.name}_{size}",
            f"`{metric.name}` on pairs whose actions differ by a {size} amount.",
            output=f"{metric.name}_{size}",
            needs="future actions three_branches",
        )
        for size in ("small", "large")
    ]


_POSITIVE = CDA.variant(
    "cda_positive",
    "The share of those cosines that are positive. A zero counts half.",
    output="cda_positive",
    range=(0.0, 1.0),
)

ENTRIES = [
    CDA,
    CDA.variant(
        "cda_states",
        "`cda` of the states that a tracker or a probe reads from frames or latents.",
        inputs="predicted=state_pair_sums truth=true_state_pair_sums actions=action_pair_sums "
        "branches=paired_branches tolerance=state_tolerance",
        needs="other_space future two_branches states",
        other_space_version=None,
    ),
    CDA.of("robot"),
    CDA.of("objects"),
    *_by_magnitude(CDA),
    _POSITIVE,
    *_by_magnitude(_POSITIVE),
    ADS,
    ADS.of("robot"),
    ADS.of("objects", output="ads_where_affected"),
    ADS.variant(
        "ads_truth",
        "Correlation of predicted-future distances with true-future distances.",
        output="ads_truth",
        needs="future three_branches",
        better="higher",
    ),
    ADS.variant(
        "separation",
        "Mean distance between predicted futures over that between true ones. 1 is right.",
        output="separation",
        needs="future two_branches",
        range=(0.0, None),
    ),
    SHUFFLE_DROP,
    SHUFFLE_DROP.of("robot"),
    SHUFFLE_DROP.of("objects"),
    _ADDED.variant(
        "mask_drop",
        "Error added by using the no-op prediction for every branch.",
        kernel="wamprobe_jax.metrics:mask_drop",
        inputs="predicted truth no_op where=valid rotations",
        needs="future two_branches no_op",
    ),
    _ADDED,
    _AFCC,
    _AFCC.variant(
        "afcc_family_accuracy",
        "The share of branches whose action family is recovered.",
        output="family_accuracy",
        needs="states initial actions training two_branches families two_families",
        unit="",
        range=(0.0, 1.0),
        better="higher",
    ),
    _AFCC.variant(
        "afcc_gap",
        "`afcc` less the same probe's error on the true futures.",
        kernel="wamprobe_jax.metrics:added_error",
        inputs="predicted=true_recovered_actions altered=recovered_actions truth=frame_actions "
        "where=valid",
        output=None,
        range=(None, None),
    ),
    *(
        _ADDED.variant(
            f"feature_{kind}_drop",
            f"Error added when the model's features are {done}.",
            card=_ABLATION,
            inputs=f"predicted altered={output} truth where=valid rotations",
            needs=f"future features {output}",
            better=None,
            by_phase=True,
        )
        for kind, output, done in (
            ("mask", "masked", "zeroed"),
            ("shuffle", "shuffled", "another context's"),
        )
    ),
]
