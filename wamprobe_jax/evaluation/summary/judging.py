"""Gives each model its verdict: first the readout, then direction, and then the other tests."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from wamprobe_jax.core.layout import PARTS
from wamprobe_jax.core.metric import Metric
from wamprobe_jax.core.task import Task
from wamprobe_jax.evaluation.collection import ModelScores
from wamprobe_jax.evaluation.needs import Situation
from wamprobe_jax.evaluation.signals.evidence import OBJECTS, REST, groups_of
from wamprobe_jax.evaluation.summary import verdicts
from wamprobe_jax.evaluation.summary.estimates import Resampling
from wamprobe_jax.evaluation.summary.motion_tests import MotionTest, Scene, motion_tests
from wamprobe_jax.evaluation.summary.pooling import Evidence, Pooled, pooled
from wamprobe_jax.evaluation.summary.readout_tests import Blindness, blindness, has_collapsed
from wamprobe_jax.evaluation.summary.verdicts import Test, Verdict

_COLLAPSED = Verdict(
    "collapsed",
    "cannot be judged, since its encoder has collapsed",
    "it gives all the true futures of a context the same latents",
)
_OWN_TOLERANCE = 1e-6
_READERS = {"tracker": "the tracker", "probe": "a linear probe"}


def has_arm(task: Task) -> bool:
    return any(field.role in PARTS["robot"] for field in task.layout.fields)


def _state_scene(situation: Situation) -> Scene:
    info = situation.info
    units = {task.layout.unit for task in info.tasks}
    return Scene(
        situation.steps,
        units.pop() if len(units) == 1 else "",
        max(task.tolerance for task in info.tasks),
        info.is_noisy,
        any(map(has_arm, info.tasks)),
        tuple(
            g for g in (REST, OBJECTS) if any(groups_of(t.layout)[:, g].any() for t in info.tasks)
        ),
    )


@dataclass
class Trial:
    """One model's tests, in the space that its readout allows."""

    scores: ModelScores

    def __post_init__(self) -> None:
        self._situation = situation = self.scores.plan.situation
        spaces, self._scene = Evidence.of(self.scores), _state_scene(situation)
        self._has_readout, self._blind = "readout" in spaces, None
        self._is_collapsed = (
            situation.future == "latents" and bool(spaces) and has_collapsed(spaces, self._scene)
        )
        if self._has_readout:
            has_frames = situation.future == "pixels"
            self._blind = blindness(self._scene, spaces, has_frames=has_frames)
        self._in_states = situation.future == "states" or (self._has_readout and not self._blind)
        self.evidence = spaces.get("states" if self._in_states else "own")
        scene = self._scene
        if not self._in_states:
            forgives = situation.future == "pixels" and not situation.readouts.features
            scene = scene._replace(
                unit="",
                tolerance=_OWN_TOLERANCE,
                groups=(REST,),
                has_states=False,
                forgives_offset=forgives,
            )
        self.tests = (
            motion_tests(scene, self.evidence) if self.evidence and not self._is_collapsed else []
        )
        self.found: dict[int, Pooled] = {}
        """The statistic of each test that has one, by its position."""

    @property
    def _basis(self) -> str:
        """What the tests compare with the truth."""
        situation = self._situation
        if self._in_states:
            reader = _READERS.get(str(situation.states_from))
            return f"states that {reader} reads from its {self._outputs}" if reader else "states"
        if situation.future == "latents":
            return "its own latents"
        if features := situation.readouts.features:
            return f"the features {features.identity}"
        return "outlines, which forgive colour, flicker and small shifts"

    @property
    def _outputs(self) -> str:
        return "frames" if self._situation.future == "pixels" else "latents"

    def _unseen(self, blind: Blindness) -> str:
        unseen = "the object" if blind.groups == (OBJECTS,) else "the state"
        reader = _READERS[str(self._situation.states_from)]
        return f"{reader} cannot see {unseen} in its {self._outputs}"

    def withheld(self, metric: Metric) -> str | None:
        """Why this metric says nothing of the model, if it does not."""
        needs, situation = set(metric.needs.split()), self._situation
        if metric.name == "readout_error" or metric.name.endswith("_ceiling"):
            return None
        if self._is_collapsed:
            is_ranked_by_it = "scores" in needs and situation.scores_from in ("goal", "states")
            return (
                "its encoder has collapsed"
                if needs & {"future", "states"} or is_ranked_by_it
                else None
            )
        if self._blind and (
            "states" in needs or ("scores" in needs and situation.scores_from == "states")
        ):
            layout = situation.task.layout
            is_seen = (
                self._blind.groups == (OBJECTS,)
                and metric.part
                and set(layout.scored(metric.part)) <= set(layout.scored("robot"))
            )
            return None if is_seen else self._unseen(self._blind)
        return None

    def _readout_test(self) -> Iterator[Test]:
        if self._is_collapsed:
            yield Test("readout", "failed", _COLLAPSED.test)
        elif self._blind:
            yield Test("readout", "failed", f"{self._unseen(self._blind)}: {self._blind.evidence}")
        elif self._has_readout:
            reader = _READERS[str(self._situation.states_from)]
            yield Test("readout", "passed", f"{reader} sees the state in its {self._outputs}")

    def _part(self, test: MotionTest) -> str:
        """Names the part that failed a test, unless every part that took it did."""
        alike = ((self.tests[position], found) for position, found in self.found.items())
        if not any(own.kind == test.kind and own.limits.status(x) == "passed" for own, x in alike):
            return ""
        return " the object" if test.group == OBJECTS else " the arm" * self._scene.has_arm

    def _motion(self) -> Iterator[tuple[Test, Verdict | None]]:
        """Each test, with the verdict that its failure would give."""
        for position, test in enumerate(self.tests):
            found, name = self.found.get(position), test.kind + "_objects" * (test.group == OBJECTS)
            if found is None:
                reason = "it rests on a single context" if test.statistic else test.measure
                yield Test(name, "not_run", reason), None
                continue
            status = test.limits.status(found)
            detail = f"{test.measure} is {found.value:z.2f} [{found.low:z.2f}, {found.high:z.2f}], and must be {test.limits}"
            value = found.value if test.shown is None else test.shown
            fault = None
            if status == "failed" and test.fault:
                code, sentence = test.fault(found.value)
                fault = Verdict(code, sentence.replace("{it}", self._part(test)), detail)
            yield (
                Test(
                    name,
                    status,
                    detail,
                    value,
                    (found.low, found.high) if test.shown is None else None,
                ),
                fault,
            )

    def verdict(self, metrics: Mapping[str, Any], null: dict[str, Any] | None) -> dict[str, Any]:
        """As `summary.json` holds it, from the model's entries there."""
        if not self._situation.capabilities.takes_actions:
            return verdicts.own_action_verdict(dict(metrics))._asdict()
        usable = {name: entry for name, entry in metrics.items() if "withheld" not in entry}
        direction = "cda_states" if self._in_states and "cda_states" in usable else "cda"
        found = verdicts.verdict(usable, null, has_arm=self._scene.has_arm, direction=direction)
        if not self.evidence:
            return found._asdict()
        motion = list(self._motion())
        found = verdicts.after_motion_tests(found, motion)
        if self._is_collapsed:
            found = _COLLAPSED
        elif self._blind:
            found = verdicts.with_blind_readout(
                found, self._unseen(self._blind), self._blind.evidence
            )
        tests = [*self._readout_test()]
        if not self._is_collapsed:
            tests += [*verdicts.direction_tests(usable, direction), *(test for test, _ in motion)]
        return found._asdict() | {"basis": self._basis, "tests": [test._asdict() for test in tests]}


def trials(
    models: Sequence[ModelScores], sampled: np.ndarray, resampling: Resampling
) -> list[Trial]:
    """Every model's tests, with their intervals from one set of resamples."""
    held = [Trial(scores) for scores in models]
    wanted = {
        (number, position): (trial.evidence, test.statistic)
        for number, trial in enumerate(held)
        for position, test in enumerate(trial.tests)
        if trial.evidence and test.statistic
    }
    for (number, position), found in pooled(wanted, sampled, resampling).items():
        if reading := held[number].tests[position].reading(found):
            held[number].found[position] = reading
    return held
