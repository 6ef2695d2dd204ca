import numpy as np

from wamprobe_jax.checks.survey import Survey
from wamprobe_jax.core.layout import ActionSpec, Field, Layout
from wamprobe_jax.core.suite import Contexts, Suite
from wamprobe_jax.core.task import Task


def notes(touched, unstable):
    """Four contexts of two branches. In the first `touched`, the second branch moves the puck."""
    fields = Field("hand", 1, "effector"), Field("puck", 1, "object")
    task = Task("t", Layout(fields, ActionSpec("a", ("x",), (-1.0,), (1.0,))))
    futures, broken = np.zeros((4, 2, 3, 2), np.float32), np.zeros((4, 2), bool)
    futures[:, 1, :, 0] = futures[:touched, 1, -1, 1] = 1
    broken[:unstable, 1] = True
    ids, survey = np.array(list("abcd")), Survey()
    valid = np.repeat(~broken[..., None], 3, -1)
    arrays = {"futures": futures, "returns": futures[:, :, -1, 1], "unstable": broken}
    survey.add(Suite(task, Contexts(*[ids] * 5), valid, **arrays))
    return list(survey.notes())


def test_a_benchmark_whose_objects_are_rarely_touched_gets_notes():
    assert notes(touched=2, unstable=0) == []
    # A branch that went unstable shows nothing, whatever its numbers.
    assert notes(touched=2, unstable=1) == [
        "The simulation went unstable in 1 of the branches.",
        "In 75% of the contexts, every branch of 't' moves the objects alike.",
    ]
