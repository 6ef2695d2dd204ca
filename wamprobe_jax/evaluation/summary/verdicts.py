"""One plain sentence for each model, from a stated test on its intervals."""

from typing import Any, NamedTuple

NEGLIGIBLE = 0.1
CLEAR = 0.5
_NULL_LEVEL = 0.01
TAKES_NONE = "takes_none"
WARNING = "Warning: "
"""Begins those of a benchmark's notes that put its verdicts in doubt."""


class Verdict(NamedTuple):
    code: str
    sentence: str
    test: str


def _interval(metrics: dict[str, Any], name: str) -> tuple[float, float] | None:
    """With failed contexts at their worst, the lower end moves down as far as the mean does."""
    entry = metrics.get(name)
    if not entry or entry["ci"][0] is None:
        return None
    low, high = entry["ci"]
    return max(-1, low - (entry["mean"] - entry.get("worst_case_mean", entry["mean"]))), high


def _within(name: str, interval: tuple[float, float]) -> str:
    return f"the interval of {name}, [{interval[0]:z.2f}, {interval[1]:z.2f}],"


def _by_ranking(interval: tuple[float, float]) -> Verdict:
    said = _within("spearman", interval)
    if interval[0] > NEGLIGIBLE:
        return Verdict(
            "ranks", "ranks actions better than chance", f"{said} lies above {NEGLIGIBLE}"
        )
    if interval[1] < -NEGLIGIBLE:
        return Verdict("misranks", "ranks actions backwards", f"{said} lies below -{NEGLIGIBLE}")
    if max(map(abs, interval)) <= NEGLIGIBLE:
        return Verdict("chance", "ranks actions at chance", f"{said} lies within ±{NEGLIGIBLE}")
    return Verdict("unclear", "gives too little evidence for a verdict", f"{said} is too wide")


def own_action_verdict(metrics: dict[str, Any]) -> Verdict:
    """For a model that declares that it takes no candidate actions."""
    sentence, test = "takes no given action", "it declares so"
    gain = metrics.get("own_action_gain")
    if not gain or gain["ci"][0] is None:
        return Verdict(TAKES_NONE, sentence, f"{test}, and own_action_gain has no interval")
    low, high = gain["ci"]
    test += f", and the interval of own_action_gain, [{low:z.3g}, {high:z.3g}],"
    if high <= 0:
        sentence += ", and predicts its own action's future no better than a still scene"
        return Verdict(TAKES_NONE, sentence, f"{test} does not rise above 0")
    if low <= 0:
        return Verdict(TAKES_NONE, sentence, f"{test} includes 0")
    if gain["failed"]:
        return Verdict(TAKES_NONE, sentence, f"{test} leaves out contexts that failed")
    sentence += ", but predicts its own action's future better than a still scene"
    return Verdict(TAKES_NONE, sentence, f"{test} lies above 0")


def verdict(
    metrics: dict[str, Any], null: dict[str, Any] | None, *, has_arm: bool = True
) -> Verdict:
    """A model is said to ignore the action only when its whole interval is negligible."""
    direction, objects = _interval(metrics, "cda"), _interval(metrics, "cda_objects")
    if direction is None:
        if ranking := _interval(metrics, "spearman"):
            return _by_ranking(ranking)
        entries = metrics.values()
        if any(e.get("failed") for e in entries) and not any(
            e.get("n") or e.get("undefined") for e in entries
        ):
            return Verdict("none", "failed on every context", "its `failures` say why")
        return Verdict("none", "has no verdict", "neither cda nor spearman has an interval")
    said = _within("cda", direction)
    if direction[1] < -NEGLIGIBLE:
        return Verdict("wrong_way", "moves the wrong way", f"{said} lies below -{NEGLIGIBLE}")
    if max(map(abs, direction)) <= NEGLIGIBLE:
        said += f" lies within ±{NEGLIGIBLE}"
        if null and null["p_value"] <= _NULL_LEVEL and null["statistic"] > NEGLIGIBLE:
            test = f"{said}, yet ads is {null['statistic']:.2f} (p = {null['p_value']:.2g})"
            return Verdict("unrelated", "reacts to the action, but not as the world does", test)
        return Verdict("ignores", "ignores the action", said)
    if direction[0] <= NEGLIGIBLE:
        test = f"{said} is neither within ±{NEGLIGIBLE} nor clear of it"
        return Verdict("unclear", "gives too little evidence for a verdict", test)
    bar = CLEAR if direction[0] > CLEAR else NEGLIGIBLE
    test = f"{said} lies above {bar}"
    if objects is not None:
        test_objects = _within("cda_objects", objects)
        if objects[1] < -NEGLIGIBLE:
            test += f", and {test_objects} below -{NEGLIGIBLE}"
            moves = "the arm rightly but the object" if has_arm else "the object"
            return Verdict("wrong_way", f"moves {moves} the wrong way", test)
        if objects[1] <= NEGLIGIBLE:
            test += f", and {test_objects} does not rise above {NEGLIGIBLE}"
            if has_arm:
                return Verdict("arm_only", "moves the arm but not the object", test)
            return Verdict("misses_object", "follows the action, but not for the object", test)
        if objects[0] <= CLEAR:
            test += f", but {test_objects} does not lie above {CLEAR}"
            return Verdict("weak", "follows the action, but not clearly for the object", test)
        test += f", and {test_objects} above {CLEAR}"
    if bar == CLEAR:
        return Verdict("follows", "follows the action", test)
    return Verdict("weak", "follows the action only weakly", f"{test}, but not above {CLEAR}")
