"""Does it help to choose actions?"""

from wamprobe_jax.core.metric import Card, Metric

_RANKING = Card(
    "Candidate ranking",
    "control",
    question="Does the model order the candidate actions as their true returns do?",
    formula="Scores are the model's own, else a reward on its predicted future, else for frames "
    "and latents the goal score, averaged over samples. Spearman uses average ranks, Kendall is "
    "tau-b, and NDCG has the linear gain `r - min r`. NDCG and pairwise accuracy take tied scores "
    "at their expectation over random tie-breaks. The metrics are undefined when all returns tie.",
    fooled_by="Easy candidates flatter it: telling an action from its reverse takes little "
    "physics. Chance is 0 for the correlations and 0.5 for pairwise accuracy, but far above 0 for "
    "NDCG, so compare with `random-scorer`.",
)
_REGRET = Card(
    "Regret",
    "control",
    question="How much return is lost by taking the model's first choice?",
    formula="`max r` less the mean `r` of the top-scored branches, and that over `max r - min r`. "
    "When all returns tie, the first is 0 and the second undefined.",
    fooled_by="It sees only the top choice. Where one family of branches is nearly always best, "
    "recognising its actions is enough.",
)
_DECISIONS = Card(
    "Decisions",
    "control",
    question="What does it cost to act on the model's choice, all along a good episode?",
    formula="On a decision suite, a candidate's value is the true reward of its first 2 steps plus "
    "the best continuation found from there. `decision_regret` is the best value less that of the "
    "top-scored candidate. `decision_optimism` is that candidate's predicted return less its true "
    "one. Tied scores are taken at their expectation over random tie-breaks. `chance_regret` is "
    "the best value less the mean one.",
    fooled_by="The true model has some regret too, since it ranks by whole returns: compare with "
    "`oracle`. Candidates lie near a good plan, so an error that a planner finds only far from it "
    "is missed. For the same reason the candidate nearest to the mean of all can be a good guess, "
    "which takes no model. Optimism can cancel against pessimism elsewhere, so it ranks no models. "
    "Through a tracker or a probe it includes their own bias.",
)
_GOAL = Card(
    "Ranking by the goal, and ceilings",
    "control",
    question="How well can frames or latents rank actions, and how much of a miss is the readout?",
    formula="A goal score is minus the feature distance from a branch's last frame to the goal: "
    "the true last frame of the reference branch, or else of the best one. A ceiling applies the "
    "same readout to the true frames.",
    fooled_by="Distance to a goal image saturates once objects stop overlapping it, and favours "
    "the branch that the goal came from. The ceiling shows the first, not the second.",
)
_OUTCOME = Card(
    "Predicted success",
    "control",
    question="Does the model see failure coming?",
    formula="The task's success criterion is applied to the predicted future. `optimism_bias` is "
    "the share of truly failing branches that are predicted to succeed. `outcome_accuracy` is the "
    "mean of the shares of successes and of failures predicted rightly, where a context has both.",
    fooled_by="Never predicting success has no optimism bias, and high agreement where success "
    "is rare, but an outcome accuracy of 0.5.",
)
_EPISODES = Card(
    "Predicted rewards and ends",
    "control",
    question="Does the model know what each step pays, and when the episode ends?",
    formula="Over the steps up to the true end: `reward_error` is the mean absolute error of the "
    "reward, and `termination_brier` the mean squared error of the probability of ending. "
    "`termination_accuracy` is the mean of the shares of last steps and of other steps that a "
    "probability above 0.5 tells rightly, where a context has both.",
    fooled_by="Most steps end nothing, so never predicting an end has a low Brier score, but an "
    "accuracy of 0.5. Where every step pays the same, only the ends decide a ranking.",
)
_COST = Card(
    "Ranking by the action's cost",
    "control",
    question="How much of a ranking needs no world model at all?",
    formula="`spearman` of minus each branch's summed squared actions, in half ranges, or of minus "
    "its count of other choices, measured from a fixed no-op or else from 0, up to the time limit. "
    "It is the same for every model, and is what `action-only` scores.",
    fooled_by="It knows one shortcut. A reward may favour some actions in other ways.",
)

SPEARMAN = Metric(
    "spearman",
    _RANKING,
    "Rank correlation of the scores with the true returns.",
    kernel="wamprobe_jax.metrics:ranking",
    inputs="scores returns where=branches tolerance=state_tolerance score_tolerance",
    output="spearman",
    needs="two_branches returns scores",
    range=(-1.0, 1.0),
    better="higher",
    per_sample=False,
    selection="default",
)
TOP1_REGRET = SPEARMAN.variant(
    "top1_regret",
    "Return lost by taking the top-scored branch.",
    card=_REGRET,
    output="top1_regret",
    unit="return",
    range=(0.0, None),
    better="lower",
)
DECISION_REGRET = Metric(
    "decision_regret",
    _DECISIONS,
    "Value lost by executing the start of the top-scored candidate.",
    kernel="wamprobe_jax.metrics:decision_regret",
    inputs="scores values where=branches score_tolerance",
    needs="values scores",
    unit="return",
    per_sample=False,
    selection="default",
    by_phase=True,
)
DECISION_OPTIMISM = DECISION_REGRET.variant(
    "decision_optimism",
    "Predicted less true return of the top-scored candidate. The truth has 0.",
    kernel="wamprobe_jax.metrics:decision_optimism",
    inputs="scores predicted=predicted_returns returns=shown_returns where=branches "
    "tolerance=state_tolerance score_tolerance",
    needs="values scores predicted_returns",
    range=(None, None),
    better=None,
)
_OPTIMISM = Metric(
    "optimism_bias",
    _OUTCOME,
    "The share of failing branches that are predicted to succeed.",
    kernel="wamprobe_jax.metrics:optimism_bias",
    inputs="predicted=predicted_successes truth=successes where=branches",
    needs="states success",
    range=(0.0, 1.0),
)
_BRIER = Metric(
    "termination_brier",
    _EPISODES,
    "Mean squared error of the predicted probability that a step ends the episode.",
    kernel="wamprobe_jax.metrics:termination_brier",
    inputs="predicted=predicted_ends truth=true_ends where=begun",
    needs="terminated predicted_ends",
    range=(0.0, 1.0),
    selection="default",
)


def _readouts(metric: Metric) -> list[Metric]:
    return [
        metric.variant(
            name.format(metric.name),
            f"`{metric.name}` {meaning}.",
            card=_GOAL,
            inputs=f"scores={scores} returns where=branches tolerance=state_tolerance "
            f"score_tolerance={tolerance}",
            needs=f"future other_space two_branches returns {needs}",
            better=None if "ceiling" in name else metric.better,
        )
        for name, meaning, scores, tolerance, needs in (
            (
                "{}_ceiling",
                "of the same readout on true frames",
                "true_scores",
                "score_tolerance",
                "readout",
            ),
            ("goal_{}", "by distance to the goal", "goal_scores", "tolerance", ""),
            ("goal_{}_ceiling", "by the goal, on true frames", "true_goal_scores", "tolerance", ""),
        )
    ]


ENTRIES = [
    DECISION_REGRET,
    DECISION_OPTIMISM,
    DECISION_REGRET.variant(
        "chance_regret",
        "`decision_regret` of a random pick, which a model has to beat.",
        # As scores, the marks of the branches tie them all.
        inputs="scores=branches values where=branches",
        better=None,
    ),
    SPEARMAN,
    SPEARMAN.variant(
        "kendall_tau", "Kendall's tau-b of the scores with the returns.", output="kendall_tau"
    ),
    SPEARMAN.variant(
        "ndcg",
        "Discounted gain of the model's order over the best.",
        output="ndcg",
        range=(0.0, 1.0),
    ),
    SPEARMAN.variant(
        "pairwise_accuracy",
        "The share of truly unequal pairs ordered rightly.",
        output="pairwise_accuracy",
        range=(0.0, 1.0),
    ),
    TOP1_REGRET,
    TOP1_REGRET.variant(
        "normalized_regret",
        "Return lost by the top-scored branch, as a share of the range of returns.",
        output="normalized_regret",
        unit="",
        range=(0.0, 1.0),
    ),
    SPEARMAN.variant(
        "action_cost_spearman",
        "`spearman` of preferring small actions, which a model has to beat.",
        card=_COST,
        inputs="scores=action_savings returns where=branches tolerance=state_tolerance",
        needs="rewards two_branches actions",
        better=None,
    ),
    Metric(
        "reward_error",
        _EPISODES,
        "Mean absolute error of each step's predicted reward.",
        kernel="wamprobe_jax.metrics:reward_error",
        inputs="predicted=predicted_rewards truth=true_rewards where=begun",
        needs="rewards predicted_rewards",
        unit="reward",
        selection="default",
    ),
    _BRIER,
    _BRIER.variant(
        "termination_accuracy",
        "Balanced accuracy of predicting the step that ends an episode. Chance is 0.5.",
        kernel="wamprobe_jax.metrics:termination_accuracy",
        better="higher",
    ),
    *_readouts(SPEARMAN),
    *_readouts(TOP1_REGRET),
    _OPTIMISM,
    _OPTIMISM.variant(
        "outcome_accuracy",
        "Balanced accuracy of predicted success and failure. Chance is 0.5.",
        kernel="wamprobe_jax.metrics:outcome_accuracy",
        better="higher",
        selection="default",
    ),
    _OPTIMISM.variant(
        "outcome_agreement",
        "The share of branches whose success or failure is predicted rightly.",
        kernel="wamprobe_jax.metrics:outcome_agreement",
        better="higher",
        selection="default",
    ),
]
