"""One plain sentence for each model, from stated tests on its intervals."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

NEGLIGIBLE = 0.1
CLEAR = 0.5
_NULL_LEVEL = 0.01
_UNCLEAR_FOR = "follows the action, but not clearly for"
THE_OBJECT, OTHER_ENTITIES = "the object", "the other entities"
"""What sentences call the fields with the role `object`: in a scene, and in a game."""
BY_DIRECTION = ("ignores", "wrong_way", "unrelated")
"""The verdicts that no other test can add to."""
TAKES_NONE = "takes_none"
TOO_RARE = "the action changes this in fewer than 2 contexts"
WARNING = "Warning: "
"""Begins those of a benchmark's notes that put its verdicts in doubt."""


class Verdict(NamedTuple):
    code: str
    sentence: str
    test: str


class Test(NamedTuple):
    """One of the tests that `follows` needs."""

    name: str
    status: str
    """"passed", "failed", "unclear" if its interval lies across a limit, or "not_run"."""
    detail: str
    value: float | None = None
    ci: tuple[float, float] | None = None


def against(measure: str, found: Sequence[float], limits: object) -> str:
    """A test in words, from a value and the ends of its interval."""
    value, low, high = found
    return f"{measure} is {value:z.2f} [{low:z.2f}, {high:z.2f}], and must be {limits}"


def _interval(metrics: dict[str, Any], name: str) -> tuple[float, float] | None:
    """With failed contexts at their worst, the lower end moves down as far as the mean does."""
    entry = metrics.get(name)
    if not entry or entry["ci"][0] is None:
        return None
    # One context gives an interval with no width, which is no evidence.
    low, high = (-1, 1) if entry.get("n") == 1 else entry["ci"]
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


def _objects_interval(metrics: dict[str, Any]) -> tuple[float, float] | None:
    """None where the action moves the objects in too few contexts to pose the question."""
    return (
        _interval(metrics, "cda_objects") if metrics.get("cda_objects", {}).get("n") != 1 else None
    )


def _without_direction(metrics: dict[str, Any]) -> Verdict:
    if ranking := _interval(metrics, "spearman"):
        return _by_ranking(ranking)
    entries = metrics.values()
    if any(e.get("failed") for e in entries) and not any(
        e.get("n") or e.get("undefined") for e in entries
    ):
        return Verdict("none", "failed on every context", "the list of failures says why")
    return Verdict("none", "has no verdict", "neither cda nor spearman has an interval")


def _by_objects(objects: tuple[float, float], test: str, *, has_arm: bool, noun: str) -> Verdict:
    """For a model whose robot moves the right way, as `test` shows."""
    said = _within("cda_objects", objects)
    if objects[1] < -NEGLIGIBLE:
        moves = "the arm rightly but the object" if has_arm else noun
        test += f", and {said} below -{NEGLIGIBLE}"
        return Verdict("wrong_way", f"moves {moves} the wrong way", test)
    if objects[1] <= NEGLIGIBLE:
        test += f", and {said} does not rise above {NEGLIGIBLE}"
        if has_arm:
            return Verdict("arm_only", "moves the arm but not the object", test)
        return Verdict("misses_object", f"follows the action, but not for {noun}", test)
    if objects[0] <= CLEAR:
        test += f", but {said} does not lie above {CLEAR}"
        return Verdict("weak", f"{_UNCLEAR_FOR} {noun}", test)
    return Verdict("follows", "follows the action", f"{test}, and {said} above {CLEAR}")


def verdict(
    metrics: dict[str, Any],
    null: dict[str, Any] | None,
    *,
    has_arm: bool = True,
    noun: str = THE_OBJECT,
    direction: str = "cda",
) -> Verdict:
    """The verdict by direction alone, which the metric `direction` measures.

    A model is said to ignore the action only when its whole interval is negligible.
    """
    whole, objects = _interval(metrics, direction), _objects_interval(metrics)
    if whole is None:
        return _without_direction(metrics)
    has_failures = metrics[direction].get("failed")
    name = f"{direction} with failed contexts at their worst" if has_failures else direction
    said = _within(name, whole)
    if whole[1] < -NEGLIGIBLE:
        return Verdict("wrong_way", "moves the wrong way", f"{said} lies below -{NEGLIGIBLE}")
    if max(map(abs, whole)) <= NEGLIGIBLE:
        said += f" lies within ±{NEGLIGIBLE}"
        if null and null["p_value"] <= _NULL_LEVEL and null["statistic"] > NEGLIGIBLE:
            test = f"{said}, yet ads is {null['statistic']:.2f} (p = {null['p_value']:.2g})"
            return Verdict("unrelated", "reacts to the action, but not as the world does", test)
        return Verdict("ignores", "ignores the action", said)
    if whole[0] <= NEGLIGIBLE:
        test = f"{said} is neither within ±{NEGLIGIBLE} nor clear of it"
        return Verdict("unclear", "gives too little evidence for a verdict", test)
    if whole[0] > CLEAR:
        test = f"{said} lies above {CLEAR}"
        follows = Verdict("follows", "follows the action", test)
        return (
            follows if objects is None else _by_objects(objects, test, has_arm=has_arm, noun=noun)
        )
    test, robot = f"{said} lies above {NEGLIGIBLE}", _interval(metrics, "cda_robot")
    # Wrong objects can make the whole weak, though the robot is right.
    if objects and objects[1] <= NEGLIGIBLE and (robot is None or robot[0] > CLEAR):
        return _by_objects(objects, test, has_arm=has_arm, noun=noun)
    return Verdict("weak", "follows the action only weakly", f"{test}, but not above {CLEAR}")


def direction_tests(metrics: dict[str, Any], direction: str) -> Iterator[Test]:
    """The tests behind `verdict`, as they are listed with the others."""
    named = {"direction": (direction, _interval(metrics, direction))}
    if "cda_objects" in metrics:
        named["direction_objects"] = "cda_objects", _objects_interval(metrics)
    for name, (metric, interval) in named.items():
        if interval is None:
            yield Test(name, "not_run", TOO_RARE)
            continue
        (low, high), mean = interval, metrics[metric]["mean"]
        status = "passed" if low > CLEAR else "failed" if high <= CLEAR else "unclear"
        detail = against(metric, (mean, low, high), f"above {CLEAR}")
        yield Test(name, status, detail, mean, interval)


def after_motion_tests(
    by_direction: Verdict, tests: Sequence[tuple[Test, Verdict | None]]
) -> Verdict:
    """The verdict from all tests, of which each that failed comes with its own."""
    faults = [fault for _, fault in tests if fault]
    if by_direction.code in ("arm_only", "misses_object"):
        # Objects that move untouched are no more right for it, but they are not still.
        return next((fault for fault in faults if fault.code == "untouched"), by_direction)
    if faults and (
        by_direction.code == "follows" or by_direction.sentence.startswith(_UNCLEAR_FOR)
    ):
        return faults[0]
    if by_direction.code != "follows":
        return by_direction
    if doubt := next((test for test, _ in tests if test.status == "unclear"), None):
        sentence = "moves the right way, but gives too little evidence for a verdict"
        return Verdict("unclear", sentence, f"in the test of {doubt.name}, {doubt.detail}")
    ran = sum(test.status == "passed" for test, _ in tests)
    return by_direction._replace(
        test=f"{by_direction.test}. It passes all {ran} other tests that could run"
    )


def with_blind_readout(without_it: Verdict, unseen: str, evidence: str) -> Verdict:
    """The verdict where the readout is `unseen`, from the one that is reached without it."""
    if without_it.code in BY_DIRECTION:
        return without_it._replace(test=f"{without_it.test}. Also, {unseen}")
    seen = "shows no other fault" if without_it.code == "follows" else without_it.sentence
    test = f"{evidence}. As far as can be told without it, the model {seen}"
    return Verdict("unreadable", f"cannot be fully judged, since {unseen}", test)
