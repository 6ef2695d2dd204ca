"""Gives each model its verdict: first the readout, then direction, and then the other tests."""

from collections.abc import Iterator, Sequence

import numpy as np

from wamprobe_jax.core.entities import has_player
from wamprobe_jax.core.layout import PARTS
from wamprobe_jax.core.metric import Metric
from wamprobe_jax.core.task import Task
from wamprobe_jax.evaluation.collection import ModelScores
from wamprobe_jax.evaluation.needs import ModelSetup
from wamprobe_jax.evaluation.signals.evidence import OBJECTS, REST, groups_of
from wamprobe_jax.evaluation.summary import readout_tests, verdicts
from wamprobe_jax.evaluation.summary.estimates import Resampling
from wamprobe_jax.evaluation.summary.motion_tests import MotionTest, Space, motion_tests
from wamprobe_jax.evaluation.summary.pooling import Evidence, Pooled, pooled
from wamprobe_jax.evaluation.summary.verdicts import Test, Verdict
from wamprobe_jax.storage import summary_types as stored

_COLLAPSED = Verdict(
    "collapsed",
    "cannot be judged, since its encoder has collapsed",
    "it gives all the true futures of a context the same latents",
)


def has_arm(task: Task) -> bool:
    """Whether any field of the task's state belongs to a robot."""
    return any(field.role in PARTS["robot"] for field in task.layout.fields)


def _state_space(setup: ModelSetup) -> Space:
    """The space of the benchmark's states."""
    tasks = setup.info.tasks
    units = {task.layout.unit for task in tasks}
    is_present = np.any([groups_of(task.layout).any(0) for task in tasks], axis=0)
    return Space(
        steps=setup.steps,
        unit=units.pop() if len(units) == 1 else "",
        tolerance=max(task.tolerance for task in tasks),
        is_noisy=setup.info.is_noisy,
        has_arm=any(map(has_arm, tasks)),
        groups=tuple(group for group in (REST, OBJECTS) if is_present[group]),
    )


def _output_space(setup: ModelSetup) -> Space:
    """The space of a model's frames or latents, which have no parts."""
    return _state_space(setup)._replace(
        unit="",
        tolerance=readout_tests.ROUNDING,
        groups=(REST,),
        has_states=False,
        forgives_offset=setup.future == "pixels" and not setup.readouts.features,
    )


class VerdictTests:
    """One model's tests: on its states, or else on its frames or latents if none can be read."""

    def __init__(self, scores: ModelScores) -> None:
        self.scores, setup = scores, scores.plan.setup
        self._setup, self._space = setup, _state_space(setup)
        self._has_player = any(has_player(task.layout) for task in setup.info.tasks)
        self._noun = verdicts.OTHER_ENTITIES if self._has_player else verdicts.THE_OBJECT
        self._outputs = "frames" if setup.future == "pixels" else "latents"
        self._reader = "a linear probe" if setup.states_from == "probe" else "the tracker"
        spaces = Evidence.of(scores)
        readout = spaces.get("readout")
        self._is_collapsed = setup.future == "latents" and readout_tests.has_collapsed(
            self._space, spaces
        )
        self._blind = readout and readout_tests.blindness(
            self._space, spaces, has_frames=setup.future == "pixels"
        )
        self._is_read = bool(readout and not self._blind)
        self._in_states = setup.future == "states" or self._is_read

        self.evidence = spaces.get("states" if self._in_states else "own")
        self.tests: list[MotionTest] = []
        if self.evidence and not self._is_collapsed:
            scene = self._space if self._in_states else _output_space(setup)
            self.tests = motion_tests(scene, self.evidence)
        if readout and self._is_read:
            self.tests = [readout_tests.allowing_for(readout, test) for test in self.tests]
        self.readings: dict[int, Pooled] = {}
        """The statistic of each test that has one, by the test's position."""

    @property
    def _basis(self) -> str:
        """What the tests compare with the truth."""
        if self._is_read:
            return f"the states that {self._reader} reads from its {self._outputs}"
        if self._in_states:
            return "states"
        if self._setup.future == "latents":
            return "its own latents"
        if features := self._setup.readouts.features:
            return f"the features {features.identity}"
        return "the outlines in its frames, which forgive colour, flicker and small shifts"

    @property
    def _blindness(self) -> str:
        unseen = self._noun if self._blind and self._blind.groups == (OBJECTS,) else "the state"
        return f"{self._reader} cannot see {unseen} in its {self._outputs}"

    def withheld(self, metric: Metric) -> str | None:
        """Why this metric would describe the readout and not the model, if it would."""
        needs, setup = metric.needs.split(), self._setup
        if metric.name == "readout_error" or metric.name.endswith("_ceiling"):
            return None
        ranked_by = setup.scores_from if "scores" in needs else None
        needs_states = "states" in needs or ranked_by == "states"
        if self._is_collapsed and (needs_states or "future" in needs or ranked_by == "goal"):
            return "its encoder has collapsed"
        if not (self._blind and needs_states):
            return None
        layout = setup.task.layout
        is_of_robot = set(layout.scored(metric.part)) <= set(layout.scored("robot"))
        return None if is_of_robot and REST not in self._blind.groups else self._blindness

    def _readout_test(self) -> Iterator[Test]:
        if self._is_collapsed:
            yield Test("readout", "failed", _COLLAPSED.test)
        elif self._blind:
            yield Test("readout", "failed", f"{self._blindness}: {self._blind.evidence}")
        elif self._is_read:
            yield Test("readout", "passed", f"{self._reader} sees the state in its {self._outputs}")

    def _part(self, failed: MotionTest) -> str:
        """Names the part that failed a test, if the other part passed it."""
        tests = ((self.tests[position], reading) for position, reading in self.readings.items())
        alike = (test.limits.status(reading) for test, reading in tests if test.kind == failed.kind)
        if "passed" not in alike:
            return ""
        if failed.group == OBJECTS:
            return f" {self._noun}"
        if self._space.has_arm:
            return " the arm"
        return " the player" if self._has_player else ""

    def _outcome(self, test: MotionTest, reading: Pooled | None) -> tuple[Test, Verdict | None]:
        """The test as it is listed, and the verdict that it gives if it fails."""
        name = f"{test.kind}_objects" if test.group == OBJECTS else test.kind
        if reading is None:
            reason = "it rests on a single context" if test.statistic else test.measure
            return Test(name, "not_run", reason), None
        status = test.limits.status(reading)
        detail = verdicts.against(test.measure, reading, test.limits)
        listed = Test(name, status, detail, reading.value, reading[1:])
        if test.shown is not None:
            listed = listed._replace(value=test.shown, ci=None)
        if status != "failed" or test.fault is None:
            return listed, None
        code, sentence = test.fault(reading.value)
        return listed, Verdict(code, sentence.replace("{it}", self._part(test)), detail)

    def verdict(self, metrics: stored.Estimates, null: stored.ActionNull | None) -> stored.Verdict:
        """The model's verdict as `summary.json` holds it, from its entries there."""
        usable = {name: entry for name, entry in metrics.items() if "withheld" not in entry}
        if not self._setup.capabilities.takes_actions:
            return _stored_verdict(verdicts.own_action_verdict(usable))
        direction = "cda_states" if "cda_states" in usable else "cda"
        verdict = verdicts.verdict(
            usable, null, has_arm=self._space.has_arm, noun=self._noun, direction=direction
        )
        if not self.evidence:
            return _stored_verdict(verdict)
        tests = list(self._readout_test())
        if self._is_collapsed:
            verdict = _COLLAPSED
        else:
            motion = [self._outcome(x, self.readings.get(i)) for i, x in enumerate(self.tests)]
            tests += [*verdicts.direction_tests(usable, direction), *(test for test, _ in motion)]
            verdict = verdicts.after_motion_tests(verdict, motion)
            if self._blind:
                evidence = self._blind.evidence
                verdict = verdicts.with_blind_readout(verdict, self._blindness, evidence)
        listed = list(map(_stored_test, tests))
        return {**_stored_verdict(verdict), "basis": self._basis, "tests": listed}


def _stored_verdict(verdict: Verdict) -> stored.Verdict:
    return {"code": verdict.code, "sentence": verdict.sentence, "test": verdict.test}


def _stored_test(test: Test) -> stored.VerdictTest:
    return {
        "name": test.name,
        "status": test.status,
        "detail": test.detail,
        "value": test.value,
        "ci": None if test.ci is None else list(test.ci),
    }


def verdict_tests(
    models: Sequence[ModelScores], sampled: np.ndarray, resampling: Resampling
) -> list[VerdictTests]:
    """Every model's tests, with their intervals from one set of resamples."""
    by_model = [VerdictTests(scores) for scores in models]
    wanted = {
        (number, position): (tests.evidence, test.statistic)
        for number, tests in enumerate(by_model)
        for position, test in enumerate(tests.tests)
        if tests.evidence and test.statistic
    }
    for (number, position), estimate in pooled(wanted, sampled, resampling).items():
        if reading := by_model[number].tests[position].reading(estimate):
            by_model[number].readings[position] = reading
    return by_model
