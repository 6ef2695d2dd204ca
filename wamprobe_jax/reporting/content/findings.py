"""Sentences that set stored estimates side by side. Each needs its intervals to support it."""

import itertools
from collections.abc import Iterator, Mapping

from wamprobe_jax.evaluation.summary.verdicts import (
    CLEAR,
    NEGLIGIBLE,
    OTHER_ENTITIES,
    TAKES_NONE,
    WARNING,
)
from wamprobe_jax.reporting.document import Paragraph, findings
from wamprobe_jax.reporting.glossary import Json, Models, is_baseline, users_first
from wamprobe_jax.reporting.text import counted, measure, with_unit
from wamprobe_jax.runtime.result import elsewhere_notes

_BLIND = ("ignores", "wrong_way", "unrelated", "arm_only", "misses_object")
_HIDERS = {"arm_only": "The robot's own motion", "misses_object": "The rest of the state's motion"}
_MOST = 3
_ACCURATE = "Looking accurate is not enough."
Finding = tuple[str, str]
"""A claim and its evidence."""


def _whole(model: Json, name: str) -> Json | None:
    """An estimate with an interval. Failed contexts are left out of those, so none may fail."""
    entry = model["metrics"].get(name)
    return entry if entry and None not in entry["ci"] and not entry.get("failed") else None


def _mean(entry: Json) -> str:
    """An entry's mean as text, with its unit."""
    unit = entry["unit"]
    return with_unit(measure(entry["mean"], unit, 3 if unit else 2), unit)


def _beats(first: Json, second: Json) -> bool:
    """Whether the intervals are apart, with the first on the better side."""
    low, high = (first, second) if first["better"] == "lower" else (second, first)
    return first["unit"] == second["unit"] and low["ci"][1] < high["ci"][0]


def _accurate_but_blind(models: Models) -> Iterator[Finding]:
    """A model that fails a causal test, yet scores better than one that passes."""
    blind = [name for name, model in models.items() if model["verdict"]["code"] in _BLIND]
    sound = [name for name, model in models.items() if model["verdict"]["code"] == "follows"]
    for name, metric, rival in itertools.product(blind, ("ade", "psnr", "ssim"), sound):
        blind_entry, sound_entry = _whole(models[name], metric), _whole(models[rival], metric)
        if blind_entry and sound_entry and _beats(blind_entry, sound_entry):
            yield (
                _ACCURATE,
                f"{name} has a better {metric} than {rival} ({_mean(blind_entry)} against "
                f"{_mean(sound_entry)}), yet {models[name]['verdict']['sentence']}.",
            )


def _still_but_wrong(models: Models) -> Iterator[Finding]:
    """A model that is exact under the no-op, yet moves the wrong way."""
    for name, model in models.items():
        error = _whole(model, "noop_error")
        if model["verdict"]["code"] == "wrong_way" and error and error["ci"][1] == 0:
            yield (
                _ACCURATE,
                f"{name} has no error under the no-op, yet "
                f"{model['verdict']['sentence']} when it acts.",
            )


def _dependent_but_wrong(models: Models) -> Iterator[Finding]:
    """A model whose futures depend on the action, but wrongly."""
    oracle = _whole(models["oracle"], "ads") if "oracle" in models else None
    beside = f" (the oracle's is {_mean(oracle)})" if oracle else ""
    for name, model in models.items():
        ads, cda = _whole(model, "ads"), _whole(model, "cda")
        wrong = model["verdict"]["code"] in ("wrong_way", "unrelated")
        if wrong and ads and cda and ads["ci"][0] > 0:
            yield (
                "Depending on the action is not enough.",
                f"{name} has an ads of {_mean(ads)}{beside}, yet "
                f"{model['verdict']['sentence']}: its cda is {_mean(cda)}.",
            )


def _object_is_hidden(models: Models) -> Iterator[Finding]:
    """A model whose good overall score hides a bad one on the objects."""
    for name, model in models.items():
        cda, objects = _whole(model, "cda"), _whole(model, "cda_objects")
        if (hider := _HIDERS.get(model["verdict"]["code"])) and cda and objects:
            title, part = f"{hider} hides the object's.", "the objects"
            if OTHER_ENTITIES in model["verdict"]["sentence"]:
                title, part = "The player's own motion hides the rest.", OTHER_ENTITIES
            yield (
                title,
                f"{name} has a cda of {_mean(cda)}, but {_mean(objects)} on {part} alone.",
            )


def _follows_but_misranks(models: Models) -> Iterator[Finding]:
    """A model that follows the action, yet ranks actions badly.

    The verdict is about motion, so it passes a model whose rewards or ends are wrong.
    """
    for name, model in models.items():
        ranking = _whole(model, "spearman")
        if model["verdict"]["code"] == "follows" and ranking and ranking["ci"][1] <= NEGLIGIBLE:
            how = "backwards" if ranking["ci"][1] < -NEGLIGIBLE else "no better than chance"
            yield (
                "Following the action is not enough.",
                f"{name} moves rightly, yet ranks actions {how}: its spearman is "
                f"{_mean(ranking)}. Check the rewards, ends or scores that it is ranked by.",
            )


def _ranked_by_cost(models: Models) -> Iterator[Finding]:
    """A model that ranks well where the action's cost alone does too."""
    for name, model in models.items():
        ranking, cost = _whole(model, "spearman"), _whole(model, "action_cost_spearman")
        is_model = name != "action-only"
        if is_model and ranking and cost and min(ranking["ci"][0], cost["ci"][0]) > CLEAR:
            yield (
                "Much of the ranking is the action's cost.",
                f"{name} has a spearman of {_mean(ranking)}, but that cost alone, with no model "
                f"of the world, ranks the branches at {_mean(cost)}.",
            )


def _takes_no_action(results: Mapping[str, Models]) -> list[Finding]:
    everyone = (item for models in results.values() for item in users_first(models).items())
    names = dict.fromkeys(name for name, m in everyone if m["verdict"]["code"] == TAKES_NONE)
    if not names:
        return []
    who, they = ("This model ignores", "It") if len(names) == 1 else ("These models ignore", "Each")
    evidence = (
        f"{they} chooses its own, so it cannot say what a different action would do, and the "
        "counterfactual and ranking metrics are skipped. What is scored is its own action, "
        "and any future that it predicts for that."
    )
    return [(f"{who} any action given: {', '.join(names)}.", evidence)]


def run_findings(results: Mapping[str, Models]) -> list[Paragraph]:
    """One example of each way that a usual score misleads here. Users' models come first."""
    evidence_by_claim: dict[str, str] = {}
    causal = (_accurate_but_blind, _still_but_wrong, _dependent_but_wrong, _object_is_hidden)
    for kind in (_follows_but_misranks, _ranked_by_cost, *causal):
        for benchmark, models in results.items():
            for claim, evidence in kind(users_first(models)):
                evidence_by_claim.setdefault(claim, f"On {benchmark}, {evidence}")
    return findings(_takes_no_action(results) + list(evidence_by_claim.items())[:_MOST])


def suite_warnings(benchmark: Json) -> list[Paragraph]:
    """Those of a benchmark's notes that warn."""
    notes = (note for note in benchmark.get("notes", ()) if note.startswith(WARNING))
    return [Paragraph(note, "warning") for note in notes]


def plain_notes(benchmark: Json) -> list[str]:
    """Those of a benchmark's notes that do not warn."""
    return [note for note in benchmark["notes"] if not note.startswith(WARNING)]


def elsewhere_warnings(results: Mapping[str, Models]) -> list[Paragraph]:
    """A warning for each model that was trained on another environment."""
    return [Paragraph(note, "warning") for note in elsewhere_notes(results)]


def unranked_warnings(results: Mapping[str, Models]) -> Iterator[Paragraph]:
    """Where the data could judge a ranking and the model gave none: why, with the remedy."""
    for benchmark, models in results.items():
        names_by_reason: dict[str, list[str]] = {}
        for name, model in models.items():
            reason = model["skipped"].get("spearman")
            is_asked = reason and model["verdict"]["code"] != TAKES_NONE
            if is_asked and not reason.startswith("the data ") and not is_baseline(name, model):
                names_by_reason.setdefault(reason, []).append(name)
        for reason, names in names_by_reason.items():
            text = f"On {benchmark}, ranking is skipped for {', '.join(names)}, as {reason}."
            yield Paragraph(text, "warning")


def failure_warnings(results: Mapping[str, Models]) -> Iterator[Paragraph]:
    """For each model that has failures: how many, of which kinds, and the first."""
    for benchmark, models in results.items():
        for name, model in models.items():
            if count := model["failure_count"]:
                listed = model["failures"]
                kinds = ", ".join(dict.fromkeys(failure["kind"] for failure in listed))
                text = f"On {benchmark}, {name} has failures in {counted(count, 'context')}"
                first = [f"The first, {f['context_id']}: {f['message']}" for f in listed[:1]]
                yield Paragraph(f"{text} ({kinds}).", "warning", details=first)
