"""Decides whether a run has seen enough: its verdict is settled, or its intervals are narrow."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from wamprobe_jax.core.errors import InputError, unknown_name
from wamprobe_jax.evaluation.jobs import Job
from wamprobe_jax.evaluation.summary.verdicts import BY_DIRECTION, TAKES_NONE, TOO_RARE, interval_of
from wamprobe_jax.storage.summary_types import Estimate, ModelResult, Stopping

VERDICT = "verdict"
# What no context of so many has shown is rarer than about 1 in 100.
_CONTEXTS_TO_CALL_RARE = 256
_FORMS = "stop_when takes `verdict`, or a metric with its half width, as in cda=0.02"


def _is_settled(result: ModelResult, contexts: int) -> bool:
    """Whether more contexts would change this model's verdict only by the intervals' own error."""
    code, tests = result["verdict"]["code"], result["verdict"].get("tests", [])
    if code in BY_DIRECTION:
        return True
    if code == TAKES_NONE:
        gain = interval_of(result["metrics"].get("own_action_gain"))
        return gain is not None and (gain[0] > 0 or gain[1] <= 0)
    if code == "weak":
        return any(
            test["name"].startswith("direction") and test["status"] == "failed" for test in tests
        )
    if code in ("follows", "unreadable", "collapsed"):
        # These also claim that nothing else is wrong, which a test that has yet to run may deny.
        is_early = contexts < _CONTEXTS_TO_CALL_RARE
        return not any(
            test["status"] == "unclear" or (is_early and test["detail"] == TOO_RARE)
            for test in tests
        )
    if code in ("arm_only", "misses_object", "ranks", "misranks", "chance"):
        return True
    if code in ("unclear", "none"):
        return False
    # A fault is named after the first test of motion that fails, and an earlier one may yet.
    earlier = itertools.takewhile(
        lambda test: test["status"] != "failed" or test["name"].startswith("direction"), tests
    )
    return not any(test["status"] == "unclear" for test in earlier)


def _half_width(entry: Estimate, contexts: int) -> float:
    """Half the width of a metric's interval, or infinity if it cannot be trusted yet."""
    low, high = entry["ci"]
    # Equal values of a metric with no range give a point, though another may only be rare.
    if low is None or high is None or (entry["degenerate"] and contexts < _CONTEXTS_TO_CALL_RARE):
        return math.inf
    return (high - low) / 2


class StopRule(NamedTuple):
    """What a run waits for. All of it must hold, for every model but the baselines."""

    verdict: bool
    half_widths: dict[str, float]
    models: tuple[str, ...]

    @classmethod
    def of(cls, conditions: Sequence[str], job: Job) -> "StopRule":
        """Parse the setting `stop_when`. A rule that this job could never meet is refused."""
        if any(evaluated.model is None for evaluated in job.evaluated_models):
            raise InputError("stop_when saves calls of a model, and these predictions are made.")
        under_test = [model for model in job.evaluated_models if not model.is_baseline]
        evaluated_models = under_test or job.evaluated_models
        scored = {m.name: m.aggregation for model in evaluated_models for m in model.plan.metrics}
        means = [name for name, aggregation in scored.items() if aggregation == "mean"]
        half_widths = {}
        for condition in conditions:
            if condition == VERDICT:
                continue
            name, _, width = (text.strip() for text in condition.partition("="))
            try:
                half_widths[name] = float(width)
            except ValueError:
                raise InputError(f"{_FORMS}, not {condition!r:.80}.") from None
            if not 0 < half_widths[name] < math.inf:
                raise InputError(f"The half width in {condition!r:.80} must be above 0 and finite.")
            if name not in scored:
                raise unknown_name("scored metric to stop on", name, means)
            if name not in means:
                raise InputError(
                    f"A run can stop only on a mean over contexts, and {name} is not one."
                )
        if VERDICT in conditions and {"cda", "spearman", "own_action_gain"}.isdisjoint(means):
            raise InputError("A run can stop on its verdict only with cda or spearman in metrics.")
        return cls(
            VERDICT in conditions, half_widths, tuple(model.name for model in evaluated_models)
        )

    def is_met(self, results: Mapping[str, ModelResult], contexts: int) -> bool:
        """Whether the run may stop, given each model's result on so many contexts."""
        waited_for = [results[name] for name in self.models]
        if self.verdict and not all(_is_settled(result, contexts) for result in waited_for):
            return False
        return all(
            _half_width(result["metrics"][name], contexts) <= width
            for result in waited_for
            for name, width in self.half_widths.items()
            if name in result["metrics"]
        )

    def is_hopeless(self, results: Mapping[str, ModelResult], contexts: int) -> bool:
        """Whether a model has failed on every context, so that more would only cost time."""
        return any(results[name]["failure_count"] >= contexts for name in self.models)

    def __str__(self) -> str:
        widths = (f"{name} is known to ±{width:g}" for name, width in self.half_widths.items())
        verdict = ["the verdict is settled"] if self.verdict else []
        return " and ".join([*verdict, *widths])


def stopping_note(stopping: Stopping) -> str:
    """How a run with `stop_when` ended, as a sentence for its summary."""
    rule, planned, saved = (
        stopping["rule"],
        stopping["planned_contexts"],
        stopping["saved_contexts"],
    )
    if not stopping["reached"]:
        return f"All {planned:,} contexts were scored, and it is not yet true that {rule}."
    return (
        f"Stopped after {planned - saved:,} of {planned:,} contexts, since {rule}. That "
        f"saved {saved:,} ({saved / planned:.0%}). These intervals allow for the early stop, "
        "and those of a later score or compare command would not."
    )
