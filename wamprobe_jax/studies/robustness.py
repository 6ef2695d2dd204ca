"""Do conclusions survive a change of split, horizon, feature map or camera?"""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeVar

from wamprobe_jax.core.errors import WamprobeError
from wamprobe_jax.evaluation.benchmarks import load_benchmark
from wamprobe_jax.models.altered import Viewing
from wamprobe_jax.runtime.config import Names, Section, Whole, resolve
from wamprobe_jax.runtime.result import Result
from wamprobe_jax.storage.summary_types import Summary
from wamprobe_jax.studies.base import (
    Curve,
    Figure,
    Outcome,
    Progress,
    Row,
    Study,
    Table,
    estimate,
    ranked,
)
from wamprobe_jax.studies.subjects import (
    Entries,
    OfflineSettings,
    Subject,
    by_model,
    offline,
    subjects,
)

DEFAULT_FEATURES = ("default", "pooled-change")
"""Either name leaves the run its own feature maps."""

Ordering = TypeVar("Ordering")


class Variation(Section):
    """The first of `values` is the reference. Other keys replace the study's, for this factor."""

    factor: Literal["split", "horizon", "features", "camera"]
    values: tuple[int | str, ...] = ()
    baselines: Entries | None = None
    benchmark: Any = None
    contexts: Whole | None = None


class Settings(OfflineSettings):
    metrics: Names
    variations: tuple[Variation, ...]


def orderings(result: Result[Summary], level: float) -> dict[tuple[str, str, str], int]:
    """For each metric and pair of models: the sign of b less a, or 0 if they are not told apart."""
    signs = {}
    for row in result.comparisons["comparisons"]:
        sign = 1 if row["difference"] > 0 else -1
        signs[row["metric"], row["a"], row["b"]] = sign if row["q"] < level else 0
    return signs


def survival(
    before: Mapping[Ordering, int], after: Mapping[Ordering, int]
) -> dict[str, list[Ordering]]:
    """What became of each clear ordering.

    >>> survival({"p": 1, "q": -1, "r": 1, "s": 0}, {"p": 1, "q": 1, "r": 0, "s": 1})
    {'kept': ['p'], 'unclear': ['r'], 'reversed': ['q']}
    """
    fates: dict[str, list[Ordering]] = {"kept": [], "unclear": [], "reversed": []}
    for key, sign in before.items():
        if sign:
            fates[{1: "kept", 0: "unclear", -1: "reversed"}[sign * after.get(key, 0)]].append(key)
    return fates


def _measured(
    settings: Settings, users_models: Sequence[Subject], variation: Variation, progress: Progress
) -> dict[str, Result[Summary]]:
    """A run for each value of one variation, by the value's label."""
    factor, values = variation.factor, tuple(dict.fromkeys(variation.values))
    # The user's models may not suit the benchmark that a variation brings for the baselines.
    benchmark = settings.benchmark if settings.model else variation.benchmark or settings.benchmark
    options: dict[str, Any] = {"benchmark": benchmark, "metrics": settings.metrics}
    options["contexts"] = min(settings.contexts, variation.contexts or settings.contexts)
    baselines = settings.baselines if variation.baselines is None else variation.baselines
    chosen = list({s.name: s for s in [*map(Subject.of, baselines), *users_models]}.values())
    if factor in ("features", "camera"):
        chosen = [subject for subject in chosen if subject.capabilities.future == "pixels"]
    if factor == "camera":
        chosen = [subject for subject in chosen if not subject.capabilities.cameras]
        values = values or tuple(
            load_benchmark(resolve(benchmark=[benchmark]).benchmark[0]).info.cameras
        )
    if len(values) < 2 or not chosen:
        raise WamprobeError("it needs two values, and a model that they apply to.")

    def at(value: Any) -> Result[Summary]:
        if factor == "camera":
            turned = [s.changed(source=Viewing(s.load(), value)) for s in chosen]
            return offline(settings, turned, progress, **options)
        fits = (
            s
            for s in chosen
            if factor != "horizon" or value <= (s.capabilities.max_horizon or value)
        )
        change = {factor: None if value in DEFAULT_FEATURES else value}
        return offline(settings, list(fits) or chosen, progress, **options, **change)

    labels = [str(value).rpartition(":")[2] for value in values]
    labels = labels if len(set(labels)) == len(labels) else list(map(str, values))
    return dict(zip(labels, map(at, values), strict=True))


def _moved_metrics(before: Result[Summary], after: Result[Summary]) -> set[str]:
    """The metrics that the change moves. Any other could only keep its orderings."""
    return {
        metric
        for name, scores in by_model(after).items()
        for metric, entry in scores["metrics"].items()
        if by_model(before).get(name, scores)["metrics"].get(metric, entry)["mean"] != entry["mean"]
    }


def _unit(metric: str, results: Mapping[str, Result[Summary]]) -> str:
    models = (
        scores["metrics"] for result in results.values() for scores in by_model(result).values()
    )
    units = dict.fromkeys(metrics[metric]["unit"] for metrics in models if metric in metrics)
    return " or ".join(filter(None, units)) or "no unit"


def _figure(factor: str, metric: str, unit: str, rows: Sequence[Mapping[str, Any]]) -> Figure:
    values = list(dict.fromkeys(row["value"] for row in rows))
    first = {row["model"]: row[metric] for row in rows if row["value"] == values[0]}
    curves = []
    for value in values:
        at_value = [row for row in rows if row["value"] == value]
        x = [ranked(first.get(row["model"])) for row in at_value]
        curves.append(Curve(value, x, [row[metric] for row in at_value], line=False))
    caption = f"`{metric}` by {factor}. Each column of points is one model."
    titles = (f"{metric} at {factor} {values[0]} ({unit})", f"{metric} ({unit})")
    return Figure(f"{factor}-{metric}", caption, *titles, curves)


def _compare(
    factor: str, results: Mapping[str, Result[Summary]], level: float, outcome: Outcome
) -> list[dict[str, Any]]:
    """Add the factor's finding, and give a summary row for each value but the first."""
    (first, reference), *others = results.items()
    verdicts = {name: scores["verdict"] for name, scores in by_model(reference).items()}
    rows: list[dict[str, Any]] = []
    changes = []
    for value, result in others:
        now = {
            name: scores["verdict"] for name, scores in by_model(result).items() if name in verdicts
        }
        reached = _moved_metrics(reference, result)
        before = {
            (metric, a, b): sign
            for (metric, a, b), sign in orderings(reference, level).items()
            if metric in reached and a in now and b in now
        }
        fates = survival(before, orderings(result, level))
        moved = [name for name in now if now[name]["code"] != verdicts[name]["code"]]
        counts = {f"orderings {fate}": len(keys) for fate, keys in fates.items()}
        kept = {"verdicts kept": len(now) - len(moved), "verdicts changed": len(moved)}
        rows.append({"factor": factor, "change": f"{first} to {value}", **kept, **counts})
        changes += [f"At {value}, {name} {now[name]['sentence']}." for name in moved]
        changes += [f"At {value}, {a} and {b} swap on `{m}`." for m, a, b in fates["reversed"]]
    total = {key: sum(row[key] for row in rows) for key in list(rows[0])[2:]}
    verdict_count = total["verdicts kept"] + total["verdicts changed"]
    claim = (
        f"Across `{factor}`, {total['verdicts changed']} of {verdict_count} verdicts change, and "
        f"{total['orderings reversed']} of {sum(total.values()) - verdict_count} clear orderings "
        "reverse."
    )
    outcome.findings.append((claim, " ".join(changes)))
    return rows


def conduct(settings: Settings, progress: Progress) -> Outcome:
    users_models = subjects(settings.model_copy(update={"baselines": ()}), progress, least=0)
    outcome, summary, details = Outcome(), [], []
    for variation in settings.variations:
        factor = variation.factor
        try:
            results = _measured(settings, users_models, variation, progress)
        except WamprobeError as error:
            outcome.findings.append((f"`{factor}` was not varied.", f"The reason: {error}"))
            continue
        summary += _compare(factor, results, 1 - settings.confidence, outcome)
        rows: list[Row] = [
            {
                "factor": factor,
                "value": value,
                "benchmark": next(iter(result.summary["results"])),
                "model": name,
                "verdict": scores["verdict"]["sentence"],
                **{metric: estimate(scores["metrics"].get(metric)) for metric in settings.metrics},
            }
            for value, result in results.items()
            for name, scores in by_model(result).items()
        ]
        details += rows
        outcome.figures += [
            _figure(factor, metric, _unit(metric, results), rows) for metric in settings.metrics[:2]
        ]
    if not summary:
        raise WamprobeError(" ".join(text for finding in outcome.findings for text in finding))
    outcome.tables = [
        Table("survival", "What survives each change", summary, is_headline=True),
        Table("scores", "Every model under every value", details),
    ]
    outcome.notes = [
        "An ordering is one pair of models on one metric that the change moves. "
        "It is clear if its paired test has "
        f"q below {1 - settings.confidence:.3g}."
    ]
    return outcome


STUDY = Study(Settings, conduct)
