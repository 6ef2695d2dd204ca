"""One plain sentence for each model, from stated tests on its intervals."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from wamprobe_jax.storage.summary_types import ActionNull, Estimate, Estimates, Status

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
    """A code for programs, a sentence for readers, and the test that decided it."""

    code: str
    sentence: str
    test: str


class Test(NamedTuple):
    """One of the tests that `follows` needs."""

    name: str
    status: Status
    """It is "unclear" if its interval lies across a limit."""
    detail: str
    value: float | None = None
    ci: tuple[float, float] | None = None


def against(measure: str, reading: Sequence[float], limits: object) -> str:
    """A test in words, from a value and the ends of its interval."""
    value, low, high = reading
    return f"{measure} is {value:z.2f} [{low:z.2f}, {high:z.2f}], and must be {limits}"


def interval_of(entry: Estimate | None) -> tuple[float, float] | None:
    """The ends of a metric's interval, or None if it is not scored or has no interval."""
    low, high = entry["ci"] if entry else (None, None)
    return None if low is None or high is None else (low, high)


def _interval(metrics: Estimates, name: str) -> tuple[float, float] | None:
    """The interval of a metric in [-1, 1] that a verdict rests on.

    With failed contexts at their worst, the lower end moves down as far as the mean does.
    """
    ends = interval_of(metrics.get(name))
    if ends is None:
        return None
    entry = metrics[name]
    # One context gives an interval with no width, which is no evidence.
    low, high = (-1, 1) if entry.get("n") == 1 else ends
    mean, worst_case = entry["mean"], entry.get("worst_case_mean")
    if mean is not None and worst_case is not None:
        low -= mean - worst_case
    return max(-1, low), high


def _within(name: str, interval: tuple[float, float]) -> str:
    return f"the interval of {name}, [{interval[0]:z.2f}, {interval[1]:z.2f}],"


def _by_ranking(interval: tuple[float, float]) -> Verdict:
    """The verdict from the interval of `spearman`, for a model with no direction to judge."""
    subject = _within("spearman", interval)
    if interval[0] > NEGLIGIBLE:
        return Verdict(
            "ranks", "ranks actions better than chance", f"{subject} lies above {NEGLIGIBLE}"
        )
    if interval[1] < -NEGLIGIBLE:
        return Verdict("misranks", "ranks actions backwards", f"{subject} lies below -{NEGLIGIBLE}")
    if max(map(abs, interval)) <= NEGLIGIBLE:
        return Verdict("chance", "ranks actions at chance", f"{subject} lies within ±{NEGLIGIBLE}")
    return Verdict("unclear", "gives too little evidence for a verdict", f"{subject} is too wide")


def own_action_verdict(metrics: Estimates) -> Verdict:
    """The verdict on a model that declares that it takes no candidate actions."""
    sentence, test = "takes no given action", "it declares so"
    gain = interval_of(metrics.get("own_action_gain"))
    if gain is None:
        return Verdict(TAKES_NONE, sentence, f"{test}, and own_action_gain has no interval")
    low, high = gain
    test += f", and the interval of own_action_gain, [{low:z.3g}, {high:z.3g}],"
    if high <= 0:
        sentence += ", and predicts its own action's future no better than a still scene"
        return Verdict(TAKES_NONE, sentence, f"{test} does not rise above 0")
    if low <= 0:
        return Verdict(TAKES_NONE, sentence, f"{test} includes 0")
    if metrics["own_action_gain"]["failed"]:
        return Verdict(TAKES_NONE, sentence, f"{test} leaves out contexts that failed")
    sentence += ", but predicts its own action's future better than a still scene"
    return Verdict(TAKES_NONE, sentence, f"{test} lies above 0")


def _objects_interval(metrics: Estimates) -> tuple[float, float] | None:
    """The interval of `cda_objects`, or None if too few contexts move the objects."""
    if "cda_objects" in metrics and metrics["cda_objects"].get("n") == 1:
        return None
    return _interval(metrics, "cda_objects")


def _without_direction(metrics: Estimates) -> Verdict:
    """The verdict on a model whose direction has no interval."""
    if ranking := _interval(metrics, "spearman"):
        return _by_ranking(ranking)
    has_failed = any(entry.get("failed") for entry in metrics.values())
    has_answered = any(entry.get("n") or entry.get("undefined") for entry in metrics.values())
    if has_failed and not has_answered:
        return Verdict("none", "failed on every context", "the list of failures says why")
    if not {"cda", "spearman"} & metrics.keys():
        return Verdict("none", "has no verdict", "it needs cda or spearman, and neither was scored")
    return Verdict("none", "has no verdict", "neither cda nor spearman has an interval")


def _by_objects(objects: tuple[float, float], test: str, *, has_arm: bool, noun: str) -> Verdict:
    """The verdict by the objects' direction, where `test` shows that the robot's is right."""
    subject = _within("cda_objects", objects)
    if objects[1] < -NEGLIGIBLE:
        moves = "the arm rightly but the object" if has_arm else noun
        test += f", and {subject} below -{NEGLIGIBLE}"
        return Verdict("wrong_way", f"moves {moves} the wrong way", test)
    if objects[1] <= NEGLIGIBLE:
        test += f", and {subject} does not rise above {NEGLIGIBLE}"
        if has_arm:
            return Verdict("arm_only", "moves the arm but not the object", test)
        return Verdict("misses_object", f"follows the action, but not for {noun}", test)
    if objects[0] <= CLEAR:
        test += f", but {subject} does not lie above {CLEAR}"
        return Verdict("weak", f"{_UNCLEAR_FOR} {noun}", test)
    return Verdict("follows", "follows the action", f"{test}, and {subject} above {CLEAR}")


def verdict(
    metrics: Estimates,
    null: ActionNull | None,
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
    subject = _within(name, whole)
    if whole[1] < -NEGLIGIBLE:
        return Verdict("wrong_way", "moves the wrong way", f"{subject} lies below -{NEGLIGIBLE}")
    if max(map(abs, whole)) <= NEGLIGIBLE:
        subject += f" lies within ±{NEGLIGIBLE}"
        if null and null["p_value"] <= _NULL_LEVEL and null["statistic"] > NEGLIGIBLE:
            test = f"{subject}, yet ads is {null['statistic']:.2f} (p = {null['p_value']:.2g})"
            return Verdict("unrelated", "reacts to the action, but not as the world does", test)
        return Verdict("ignores", "ignores the action", subject)
    if whole[0] <= NEGLIGIBLE:
        test = f"{subject} is neither within ±{NEGLIGIBLE} nor clear of it"
        if whole[1] <= CLEAR:
            sentence = "at best follows the action weakly, with too little evidence to say more"
            return Verdict("unclear", sentence, f"{test}, and does not rise above {CLEAR}")
        return Verdict("unclear", "gives too little evidence for a verdict", test)
    if whole[0] > CLEAR:
        test = f"{subject} lies above {CLEAR}"
        follows = Verdict("follows", "follows the action", test)
        return (
            follows if objects is None else _by_objects(objects, test, has_arm=has_arm, noun=noun)
        )
    test, robot = f"{subject} lies above {NEGLIGIBLE}", _interval(metrics, "cda_robot")
    # Wrong objects can make the whole weak, though the robot is right.
    if objects and objects[1] <= NEGLIGIBLE and (robot is None or robot[0] > CLEAR):
        return _by_objects(objects, test, has_arm=has_arm, noun=noun)
    return Verdict("weak", "follows the action only weakly", f"{test}, but not above {CLEAR}")


def direction_tests(metrics: Estimates, direction: str) -> Iterator[Test]:
    """The tests behind `verdict`, as they are listed with the others."""
    named = {"direction": (direction, _interval(metrics, direction))}
    if "cda_objects" in metrics:
        named["direction_objects"] = "cda_objects", _objects_interval(metrics)
    for name, (metric, interval) in named.items():
        if interval is None:
            yield Test(name, "not_run", TOO_RARE)
            continue
        (low, high), mean = interval, metrics[metric]["mean"]
        assert mean is not None
        status: Status = "passed" if low > CLEAR else "failed" if high <= CLEAR else "unclear"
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
