"""Checks what a model declares against what it does.

docs/reference/model-interface.md lists the checks.
"""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator
from typing import Literal, NamedTuple

import numpy as np

from wamprobe_jax.checks.probe_calls import BY_BRANCH, BY_FRAME, Answers, ProbedModel, gap
from wamprobe_jax.core.blame import is_from_model
from wamprobe_jax.core.errors import InputError, UnsupportedCapabilityError, WamprobeError
from wamprobe_jax.core.limits import check_range
from wamprobe_jax.core.suite import Benchmark, Suite
from wamprobe_jax.evaluation.benchmarks import load_benchmark
from wamprobe_jax.evaluation.loading import LoadedModel
from wamprobe_jax.evaluation.plan import Plan
from wamprobe_jax.evaluation.predict.outputs import error_text
from wamprobe_jax.runtime.config import BenchmarkConfig
from wamprobe_jax.simulation.generated import GeneratedBenchmark

CONTEXTS, TOLERANCE = 4, 1e-4
"""Another batch size may sum in another order, and a rollout amplifies float32's 1e-7."""
_MAX_CONTEXTS = 1024
# Between calls of equal shapes, an input that is ignored moves nothing by more than last bits.
_LAST_BITS = 1e-6
_ABOVE_NOISE = 10
_ONE_LEVEL = 1.5 / 255
_PIXEL_SLACK = 0.25

Status = Literal["holds", "broken", "skipped"]
Verdict = tuple[Status, str]


class Finding(NamedTuple):
    """The outcome of one check of a model on one task."""

    task: str
    check: str
    status: Status
    detail: str

    def __str__(self) -> str:
        return f"{self.status:<8}{self.check}: {self.detail}"


class _Checks:
    """Each public method is one check. `shapes` comes first, and `repeatable` second."""

    def __init__(self, probed: ProbedModel, tolerance: float) -> None:
        self._probed, self._tolerance = probed, tolerance
        self._declared, self._count = probed.setup.capabilities, len(probed.suite)
        self._actions = np.asarray(probed.suite.actions)
        self._first: Answers = {}
        self._noise: dict[str, float] = {}
        self._is_repeatable = False
        self._rotated: Answers | None = None

    def _difference(self, answers: Answers, expected: Answers) -> str | None:
        """Words for the first output that is further from the expected one than rounding."""
        for name, array in answers.items():
            allowed = max(self._tolerance, _ONE_LEVEL if array.dtype == np.uint8 else 0)
            if (size := gap(array, expected[name])) > allowed:
                return f"its {name} changed by {size:.2g} of the largest value"
        return None

    def _moved(self, name: str, a: np.ndarray, b: np.ndarray) -> bool:
        return gap(a, b) > max(_LAST_BITS, _ABOVE_NOISE * self._noise.get(name, 0))

    def _bad_value(self) -> str | None:
        steps = self._probed.setup.frame_indices
        valid = np.asarray(self._probed.suite.valid)[:, :, steps]
        for name, array in self._first.items():
            if name in BY_BRANCH and self._declared.takes_actions:
                # As in a run, what follows the end of a branch is not looked at.
                array = np.moveaxis(array, 1, -1)[valid if name in BY_FRAME else valid[:, :, 0]]
            if not np.isfinite(array).all():
                return f"its {name} holds NaN or infinity"
            if name == "variance" and (array < 0).any():
                return "its variance is negative"
            if name == "terminated" and (abs(array - 0.5) > 0.5).any():
                return (
                    f"its terminated spans {array.min():.3g} to {array.max():.3g}, and must be a "
                    "probability, not a logit"
                )
            is_float_frame = self._declared.future == "pixels" and array.dtype != np.uint8
            if (
                name == "future"
                and is_float_frame
                and (abs(array - 0.5) > 0.5 + _PIXEL_SLACK).any()
            ):
                return f"its float frames span {array.min():.3g} to {array.max():.3g}, not 0 to 1"
        return None

    def shapes(self) -> Verdict:
        """Its outputs have the declared shapes, and values in range."""
        self._first = first = self._probed.ask()
        if "encoding" in first:
            predicted, encoded = first["future"].shape[-1], first["encoding"].shape[-1]
            if predicted != encoded:
                return "broken", f"it predicts latents of {predicted}, but encodes {encoded}"
        if problem := self._bad_value():
            return "broken", problem
        return "holds", ", ".join(f"{name} {list(array.shape)}" for name, array in first.items())

    def repeatable(self) -> Verdict:
        """The same request gets the same answer."""
        again = self._probed.ask()
        self._noise = {name: gap(array, self._first[name]) for name, array in again.items()}
        if difference := self._difference(again, self._first):
            return "broken", (
                f"asked the same again, {difference}. Draw only from request.seeds, and keep no "
                "state between calls"
            )
        self._is_repeatable = True
        return "holds", "the same request gives the same answer"

    def seed(self) -> Verdict:
        """Another seed changes the answer if, and only if, it declares that it is stochastic."""
        if not self._is_repeatable:
            return _NOT_REPEATABLE
        other, first = self._probed.ask(reseeded=True), self._first
        if not self._declared.stochastic:
            if difference := self._difference(other, first):
                return "broken", f"with another seed, {difference}. Declare stochastic=True"
            return "holds", "the seed changes nothing, as it declares"
        drawn = [name for name in (*BY_BRANCH, "proposal") if name in first]
        drawn = [name for name in drawn if self._moved(name, other[name], first[name])]
        if not drawn:
            return "broken", "it declares stochastic=True, but another seed changes nothing"
        if not any(self._moved(n, first[n], np.roll(first[n], 1, axis=1)) for n in drawn):
            return "broken", "its samples are all alike. Give each its own column of request.seeds"
        return "holds", f"another seed changes its {' and '.join(drawn)}"

    def _with_rotated_branches(self) -> Answers:
        self._rotated = self._rotated or self._probed.ask(actions=np.roll(self._actions, 1, 1))
        return self._rotated

    def _with_other_actions(self) -> Answers | None:
        """Every place in the request gets another action. None if the data has no other."""
        actions = self._actions
        if not self._declared.takes_actions:
            return self._probed.ask(actions=actions[:, -1:]) if actions[:, -1].any() else None
        if (actions != actions[:, :1]).any():
            if self._declared.privileged:
                # It reads the suite and not the request, so only its branches can be compared.
                return {n: np.roll(a, 1, 2) for n, a in self._first.items() if n in BY_BRANCH}
            return self._with_rotated_branches()
        if self._declared.privileged or (actions == actions[:1]).all():
            return None
        return self._probed.ask(actions=np.roll(actions, 1, 0))

    def action(self) -> Verdict:
        """Other actions change the answer if, and only if, it declares that it takes them."""
        names = [name for name in ("future", "scores") if name in self._first]
        if not names:
            return "skipped", "it only proposes actions"
        if (other := self._with_other_actions()) is None:
            return "skipped", "these contexts have no other action to try"
        still = [name for name in names if not self._moved(name, other[name], self._first[name])]
        if still and not self._is_repeatable:
            return _NOT_REPEATABLE
        if not self._declared.takes_actions:
            if not still:
                return "broken", "it declares takes_actions=False, but they change its future"
            return "holds", "the action changes nothing, as it declares"
        if still:
            return "broken", f"other actions leave its {' and '.join(still)} unchanged"
        return "holds", f"other actions change its {' and '.join(names)}"

    def _in_another_batch(self, rows: np.ndarray, how: str) -> Verdict:
        if self._declared.stochastic and self._declared.seeding == "batch":
            return "skipped", "it declares seeding='batch', so it gets fixed batches"
        if self._count < 2:
            return "skipped", "there is only one context"
        if not self._is_repeatable:
            return _NOT_REPEATABLE
        expected = {name: array[rows] for name, array in self._first.items()}
        if difference := self._difference(self._probed.ask(rows), expected):
            remedy = "Look for statistics over the batch, or a module in training mode"
            if self._declared.stochastic:
                remedy = "Seed each context from its own row, or declare seeding='batch'"
            return "broken", f"{how}, {difference}. {remedy}"
        return "holds", f"{how}, the answers are the same"

    def batch_order(self) -> Verdict:
        rows = np.roll(np.arange(self._count), 1)
        return self._in_another_batch(rows, "with the contexts in another order")

    def batch_composition(self) -> Verdict:
        return self._in_another_batch(np.array([self._count - 1]), "with one context alone")

    def branch_order(self) -> Verdict:
        """A branch's answer does not depend on its place among the others."""
        declared = self._declared
        if not declared.takes_actions or self._actions.shape[1] < 2:
            return "skipped", "it gets only one branch"
        if declared.privileged or not self._first.keys() & BY_BRANCH:
            return "skipped", "it does not answer for shuffled branches"
        if not self._is_repeatable:
            return _NOT_REPEATABLE
        back = {name: np.roll(a, -1, 2) for name, a in self._with_rotated_branches().items()}
        how = "with the branches in another order"
        if difference := self._difference(back, self._first):
            remedy = "Predict each branch from its own actions alone"
            if declared.stochastic:
                remedy = "Give all branches of a sample the same noise"
            return "broken", f"{how}, {difference}. {remedy}"
        return "holds", f"{how}, the answers are the same"


_NOT_REPEATABLE: Verdict = "skipped", "its answers vary by themselves, which hides this"


def _verdict(check: Callable[[], Verdict]) -> Verdict:
    try:
        return check()
    except (InputError, UnsupportedCapabilityError) as error:
        return "broken", str(error).rstrip(".")
    except Exception as error:
        # A lost server, a missing package or a bug of ours says nothing about the model's claims.
        if isinstance(error, WamprobeError) or not is_from_model(error):
            raise
        return "broken", f"it raised {error_text(error)}".rstrip(".")


def _findings(probed: ProbedModel, tolerance: float) -> Iterator[Finding]:
    checks, answers = _Checks(probed, tolerance), True
    for check in (
        *(checks.shapes, checks.repeatable, checks.seed, checks.action),
        *(checks.batch_order, checks.batch_composition, checks.branch_order),
    ):
        status, detail = _verdict(check) if answers else ("skipped", "it gave no usable answer")
        answers = answers and (check != checks.shapes or status == "holds")
        yield Finding(probed.suite.task.name, check.__name__.replace("_", " "), status, detail)


def _first_contexts(config: BenchmarkConfig, benchmark: Benchmark, count: int) -> Iterator[Suite]:
    """The first contexts of one task for each layout. No others are generated or read."""
    info = benchmark.info
    few, layouts = min(count * len(info.tasks), info.contexts), {task.layout for task in info.tasks}
    if isinstance(benchmark, GeneratedBenchmark):
        # With the same simulators, since an environment takes a while to start and to survey.
        benchmark = dataclasses.replace(
            benchmark, contexts=min(few * len(info.splits), info.contexts)
        )
    elif config.built is None:
        benchmark = load_benchmark(
            config.model_copy(update={"contexts": None, "max_contexts": few})
        )
    for chunk in benchmark.chunks():
        if chunk.task.layout in layouts:
            layouts.remove(chunk.task.layout)
            yield chunk.take(slice(count))
        if not layouts:
            return


def refuse_other_tasks(loaded: LoadedModel, plan: Plan) -> None:
    """Let the model refuse the benchmark's tasks, as it would in a run.

    A model may refuse a task that its manifest allows, when `run` asks for its fingerprint.
    """
    if fingerprint := getattr(loaded.model, "fingerprint", None):
        for task in plan.setup.info.tasks:
            # Any other fault is for the checks to name.
            with contextlib.suppress(InputError):
                fingerprint(task)


def probe(
    loaded: LoadedModel,
    config: BenchmarkConfig,
    benchmark: Benchmark,
    plan: Plan,
    *,
    contexts: int | None = None,
    tolerance: float | None = None,
) -> Iterator[Finding]:
    """Seven findings for each layout of the benchmark, from six rounds of calls.

    Answers agree if they are within `tolerance` of the largest value, or one level of a uint8.
    """
    contexts = CONTEXTS if contexts is None else contexts
    tolerance = TOLERANCE if tolerance is None else tolerance
    check_range("The number of contexts to probe", contexts, 2, _MAX_CONTEXTS)
    if not 0 <= tolerance < 1:
        raise InputError(f"tolerance must be at least 0 and below 1, not {tolerance}.")
    for suite in _first_contexts(config, benchmark, contexts):
        setup, sampling = plan.setups[suite.task.name], loaded.config.sampling
        probed = ProbedModel(loaded.model, setup, suite, config.seed, sampling)
        yield from _findings(probed, tolerance)
