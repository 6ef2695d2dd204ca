"""Sentences that set two stored estimates side by side. Each needs its intervals to support it."""

from collections.abc import Iterator, Mapping
from typing import Any

from wamprobe_jax.evaluation.verdicts import CLEAR
from wamprobe_jax.reporting.glossary import Models
from wamprobe_jax.reporting.text import measure

_BLIND = ("ignores", "wrong_way", "unrelated", "arm_only")


def _whole(model: Mapping[str, Any], name: str) -> Mapping[str, Any] | None:
    """An estimate with an interval. Failed contexts are left out of those, so none may fail."""
    entry = model["metrics"].get(name)
    return entry if entry and entry["ci"][0] is not None and not entry.get("failed") else None


def _said(entry: Mapping[str, Any]) -> str:
    return f"{measure(entry['mean'], entry['unit'], 3 if entry['unit'] else 2)} {entry['unit']}".strip()


def _dependent_but_wrong(models: Models) -> Iterator[str]:
    for name, model in models.items():
        ads, cda = _whole(model, "ads"), _whole(model, "cda")
        wrong = model["verdict"]["code"] in ("wrong_way", "unrelated")
        if wrong and ads and cda and ads["ci"][0] > 0 and cda["ci"][1] < CLEAR:
            oracle = _whole(models["oracle"], "ads") if "oracle" in models else None
            beside = f", against the oracle's {_said(oracle)}" if oracle else ""
            yield (
                f"Depending on the action is not enough: {name} has an ads of {_said(ads)}"
                f"{beside}, yet {model['verdict']['sentence']} (cda {_said(cda)})."
            )


def _accurate_but_blind(models: Models) -> Iterator[str]:
    """A model that fails a causal test, with less error than one that passes."""
    errors = {name: ade for name, model in models.items() if (ade := _whole(model, "ade"))}
    ordered = sorted(errors, key=lambda name: errors[name]["mean"])
    verdicts = {name: models[name]["verdict"] for name in ordered}
    for blind in (name for name in ordered if verdicts[name]["code"] in _BLIND):
        for sound in (name for name in ordered if verdicts[name]["code"] == "follows"):
            low, high = errors[blind], errors[sound]
            if low["unit"] == high["unit"] and low["ci"][1] < high["ci"][0]:
                yield (
                    f"A low error is not enough: {blind} has a lower ade than {sound} "
                    f"({_said(low)} against {_said(high)}), yet {verdicts[blind]['sentence']}."
                )


def _arm_hides_object(models: Models) -> Iterator[str]:
    for name, model in models.items():
        cda, objects = _whole(model, "cda"), _whole(model, "cda_objects")
        if model["verdict"]["code"] == "arm_only" and cda and objects:
            yield (
                f"The robot's own motion hides the object's: {name} has a cda of {_said(cda)}, "
                f"but {_said(objects)} on the objects alone."
            )


def _still_but_perfect(models: Models) -> Iterator[str]:
    for name, model in models.items():
        error = _whole(model, "noop_error")
        if model["verdict"]["code"] == "wrong_way" and error and error["ci"][1] == 0:
            yield (
                f"Accuracy on one action is not enough: {name} has no error when the robot holds "
                f"still, yet {model['verdict']['sentence']} when it acts."
            )


def findings(models: Models) -> list[str]:
    """At most one example of each way that a usual score misleads. Users' models come first."""
    models = dict(sorted(models.items(), key=lambda item: item[1]["privileged"]))
    kinds = (_accurate_but_blind, _dependent_but_wrong, _arm_hides_object, _still_but_perfect)
    return [found for kind in kinds if (found := next(kind(models), None))][:2]
