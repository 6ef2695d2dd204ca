"""From played episodes to `summary.json`, the comparisons and the table of episodes."""

from collections.abc import Container, Mapping, Sequence
from typing import Any, Final, Literal, cast

import numpy as np
import pyarrow as pa

from wamprobe_jax import stats
from wamprobe_jax.control.config import REFERENCES, MpcConfig
from wamprobe_jax.control.contest import Contest, examples
from wamprobe_jax.control.costs import pareto_front, planning_cost
from wamprobe_jax.control.goals import Floors
from wamprobe_jax.core.hashing import plain
from wamprobe_jax.core.task import Task
from wamprobe_jax.evaluation.summary.comparisons import adjust
from wamprobe_jax.evaluation.summary.estimates import Resampling
from wamprobe_jax.evaluation.summary.results import MAX_LISTED_FAILURES, describe_tasks
from wamprobe_jax.evaluation.trained_on import with_elsewhere
from wamprobe_jax.metrics.exploitability import candidate_counts
from wamprobe_jax.runtime.result import RESULT_VERSION, Result, stacked
from wamprobe_jax.storage.episodes import OWN_FLAG
from wamprobe_jax.storage.mpc_types import (
    EnvironmentRecord,
    EpisodeEstimate,
    EpisodeEstimates,
    ExploitabilityCurve,
    GoalsRecord,
    MpcSummary,
    ScorerFlags,
    ScorerResult,
    Share,
    Statistics,
)
from wamprobe_jax.storage.summary_types import Verdict

KIND: Final = "mpc"
# A longer episode is better for a walker and worse in a race, so `length` has no direction.
_UNIT_AND_BETTER: dict[str, tuple[str, Literal["higher", "lower"] | None]] = {
    "exploitability": ("return", "lower"),
    "length": ("steps", None),
}


def gain_name(reference: str) -> str:
    """The name of the metric that is a scorer's gain over this reference.

    >>> gain_name("random"), gain_name("action-value")
    ('utility_gain', 'utility_gain_over_action_value')
    """
    if reference == "random":
        return "utility_gain"
    return f"utility_gain_over_{reference.replace('-', '_')}"


def _criteria(contest: Contest, tasks: Sequence[Task]) -> str:
    """What decides success in these tasks, by name."""
    if contest.has_flag:
        return contest.goal_criterion or OWN_FLAG
    return ", ".join(dict.fromkeys(task.success.name for task in tasks if task.success))


def _values(contest: Contest, name: str) -> dict[str, np.ndarray]:
    """One scorer's value of each metric in each episode."""
    returns, gaps = contest.joined(name, "returns"), contest.joined(name, "exploitability")
    values = {"success": contest.joined(name, "successes"), "return": returns}
    if contest.floors:
        values["success_if_unsolved"] = np.where(
            contest.floor("starts_solved"), np.nan, values["success"]
        )
    if contest.has_ends:
        values["length"] = np.where(np.isnan(returns), np.nan, contest.joined(name, "lengths"))
    for other in (reference for reference in REFERENCES if reference in contest.scores):
        values[gain_name(other)] = returns - contest.joined(other, "returns")
    if not _criteria(contest, contest.info.tasks):
        del values["success"]
    return values | ({"exploitability": gaps[:, -1]} if gaps.size else {})


def _entries(
    contest: Contest,
    values: dict[str, dict[str, np.ndarray]],
    rows: np.ndarray | slice,
    resampling: Resampling,
) -> dict[str, EpisodeEstimates]:
    """Each scorer's entry for each metric, over the episodes `rows`."""
    columns = {
        (name, metric): metrics[metric] for name, metrics in values.items() for metric in metrics
    }
    tasks = [task for task in contest.info.tasks if task.name in contest.labels["task"][rows]]
    entries: dict[str, EpisodeEstimates] = {name: {} for name in values}
    for (name, metric), estimate in resampling.estimates(columns, rows).items():
        column = values[name][metric][rows]
        unit, better = _UNIT_AND_BETTER.get(metric, ("return", "higher"))
        entry: EpisodeEstimate = {
            **cast(Statistics, estimate.fields()),
            "failed": int(np.isnan(values[name]["return"][rows]).sum()),
            "unit": unit,
            "better": better,
        }
        if metric == "length":
            entry["terminated"] = int(contest.joined(name, "terminated")[rows][column > 0].sum())
        if metric in ("success", "success_if_unsolved"):
            rate = stats.clopper_pearson(
                np.nansum(column), entry["n"], confidence=resampling.confidence
            )
            entry |= {"ci": [rate.low, rate.high], "degenerate": False, "unit": ""}
            entry["criterion"] = _criteria(contest, tasks)
            if entry["failed"]:
                entry["worst_case_mean"] = np.nansum(column) / (entry["n"] + entry["failed"])
        entries[name][metric] = entry
    return entries


def _verdict(gain: EpisodeEstimate) -> Verdict:
    """The verdict that follows from the interval of the gain over random choice."""
    low, high = np.array(gain["ci"], float)
    if not np.isfinite([low, high]).all():
        return {"code": "none", "sentence": "has no verdict", "test": "its gain has no interval"}
    interval = f"the interval of utility_gain, [{low:z.3g}, {high:z.3g}],"
    code, sentence, test = "unclear", "cannot be told from random choice", "includes 0"
    if low > 0:
        code, sentence, test = "ranks", "controls better than random choice", "lies above 0"
    elif high < 0:
        code, sentence, test = "misranks", "controls worse than random choice", "lies below 0"
    return {"code": code, "sentence": sentence, "test": f"{interval} {test}"}


def _curves(
    config: MpcConfig, gaps: np.ndarray, resampling: Resampling
) -> dict[Literal["exploitability"], ExploitabilityCurve]:
    """Exploitability against the number of candidates, if it was measured."""
    if not gaps.size:
        return {}
    estimates = resampling.estimates(dict(enumerate(gaps.T))).values()
    curve: ExploitabilityCurve = {
        "candidates": list(candidate_counts(config.planner.candidates)),
        "mean": [estimate.description.mean for estimate in estimates],
        "ci": [estimate.interval().tolist() for estimate in estimates],
    }
    return {"exploitability": curve}


def _skipped(contest: Contest, name: str, values: Container[str]) -> dict[str, str]:
    """Why each metric that a scorer lacks was not computed."""
    reasons = {
        "success": "the task has no success criterion",
        "exploitability": "it was not asked for"
        if contest.scorers[name].in_returns
        else "its scores are not predictions of the task's return",
        **{gain_name(other): why for other, why in contest.left_out.items()},
    }
    return {metric: reason for metric, reason in reasons.items() if metric not in values}


def _results(
    config: MpcConfig, contest: Contest, resampling: Resampling
) -> dict[str, ScorerResult]:
    """Every scorer's entry under `results` in summary.json."""
    values = {name: _values(contest, name) for name in contest.scores}
    overall, groups = _entries(contest, values, slice(None), resampling), {}
    for kind in ("task", "split"):
        column = contest.labels[kind]
        labels = dict.fromkeys(column.tolist())
        groups[kind] = {
            label: _entries(contest, values, column == label, resampling)
            if len(labels) > 1
            else overall
            for label in labels
        }
    costs = {name: planning_cost(config, contest, name) for name in contest.scorers}
    seconds = [cost["seconds_per_decision"] for cost in costs.values()]
    # No robot has the simulator or the expert, so they would only hide the real choices.
    gains = [
        None if scorer.privileged else overall[name]["utility_gain"]["mean"]
        for name, scorer in contest.scorers.items()
    ]
    is_on_front = dict(zip(costs, pareto_front(seconds, gains), strict=True))
    results: dict[str, ScorerResult] = {}
    for name, scorer in contest.scorers.items():
        unstable = contest.labels["context_id"][np.isnan(values[name]["return"])]
        verdict = with_elsewhere(_verdict(overall[name]["utility_gain"]), scorer.elsewhere)
        flags: ScorerFlags = {"ignores_ends": True} if scorer.ignores_ends else {}
        results[name] = {
            "verdict": plain(verdict),
            "reference": name in config.references,
            "privileged": scorer.privileged,
            "scores_from": scorer.scores_from,
            **flags,
            "metrics": overall[name],
            "by_task": {task: entries[name] for task, entries in groups["task"].items()},
            "by_split": {split: entries[name] for split, entries in groups["split"].items()},
            "nan_scores": int(contest.joined(name, "nan_scores").sum()),
            "blind_decisions": int(contest.joined(name, "blind_decisions").sum()),
            "curves": _curves(config, contest.joined(name, "exploitability"), resampling),
            "efficiency": {**costs[name], "pareto": is_on_front[name]},
            "skipped": _skipped(contest, name, values[name]),
            "failures": [
                {"context_id": id_, "kind": "unstable", "message": "The simulation went unstable."}
                for id_ in unstable[:MAX_LISTED_FAILURES]
            ],
            "failure_count": len(unstable),
        }
    return plain(results)


def _comparisons(
    contest: Contest, results: Mapping[str, ScorerResult], resampling: Resampling
) -> list[dict[str, Any]]:
    """Each model (b) against each reference (a). Its return against `random` is primary."""
    references = [name for name, result in results.items() if result["reference"]]
    pairs = [(a, b) for b in results if b not in references for a in references]
    returns = {name: contest.joined(name, "returns") for name in results}
    gains = resampling.estimates({(a, b): (returns[a], returns[b]) for a, b in pairs})
    rows = []
    for (a, b), gain in gains.items():
        named = {"benchmark": contest.info.name, "a": a, "b": b}
        if fields := gain.paired_fields():
            rows.append({**named, "metric": "return", **fields})
        test = stats.mcnemar(
            *(contest.joined(name, "successes") for name in (a, b)),
            confidence=resampling.confidence,
        )
        if test.n:
            fields = {"difference": test.difference, "ci": [test.low, test.high], "n": test.n}
            fields |= {"effect_size": test.effect_size, "won": test.only_b, "lost": test.only_a}
            rows.append({**named, "metric": "success", **fields, "p": test.p_value})
    for row in rows:
        row["exploratory"] = (row["a"], row["metric"]) != ("random", "return")
    adjust(rows, resampling.resamples)
    return plain(rows)


def _rows(contest: Contest, name: str) -> pa.Table:
    """One scorer's rows of the table of episodes."""
    size, values = len(contest.labels["task"]), _values(contest, name)
    kept = ["nan_scores", "blind_decisions", *(["terminated"] if contest.has_ends else [])]
    names = {"benchmark": contest.info.name, "model": name}
    return pa.table(
        {
            **{key: pa.repeat(text, size) for key, text in names.items()},
            **contest.labels,
            "status": np.where(np.isnan(values["return"]), "failed", "scored"),
            **{metric: pa.array(column, from_pandas=True) for metric, column in values.items()},
            **{key: contest.joined(name, key) for key in kept},
            **{key: contest.floor(key) for key in Floors._fields if contest.floors},
        }
    )


def _goals(contest: Contest, steps: int, confidence: float) -> GoalsRecord:
    """The shares of episodes that need no model, with exact intervals."""

    def share(floor: str) -> Share:
        count, total = int(contest.floor(floor).sum()), len(contest.floor(floor))
        rate = stats.clopper_pearson(count, total, confidence=confidence)
        return {"mean": count / total, "ci": [rate.low, rate.high], "n": total}

    return {
        "steps": steps,
        "criterion": contest.goal_criterion,
        "starts_solved": share("starts_solved"),
        "random_actions": share("random_actions"),
    }


def _environment(config: MpcConfig, contest: Contest) -> EnvironmentRecord:
    """An environment's entry under `benchmarks` in summary.json."""
    info = contest.info
    record: EnvironmentRecord = {
        "identity": info.identity,
        "episodes": info.contexts,
        "steps": contest.steps,
        "splits": list(info.splits),
        "tasks": describe_tasks(info.tasks, info.holds),
        "weighted_by": "episode",
        "recipe": dict(info.recipe),
    }
    if config.goals is not None:
        record["goals"] = _goals(contest, config.goals.steps, config.run.confidence)
    if info.notes:
        record["notes"] = list(info.notes)
    return plain(record)


def summarise(
    config: MpcConfig, settings: dict[str, Any], contests: Sequence[Contest]
) -> Result[MpcSummary]:
    """The result of a closed-loop run, from its episodes."""
    run, versioned = config.run, {"schema_version": RESULT_VERSION}
    resampling = Resampling(run.seed, run.bootstrap, run.confidence, run.interval)
    results = {contest.info.name: _results(config, contest, resampling) for contest in contests}
    compared = (
        _comparisons(contest, results[contest.info.name], resampling) for contest in contests
    )
    return Result(
        summary={
            "schema_version": RESULT_VERSION,
            "kind": KIND,
            "partial": False,
            "settings": settings,
            "benchmarks": {
                contest.info.name: _environment(config, contest) for contest in contests
            },
            "results": results,
        },
        comparisons={**versioned, "comparisons": [row for rows in compared for row in rows]},
        examples={
            **versioned,
            "examples": {contest.info.name: examples(contest) for contest in contests},
        },
        per_context=stacked(
            [_rows(contest, name) for contest in contests for name in contest.scores]
        ),
        per_branch=None,
    )
