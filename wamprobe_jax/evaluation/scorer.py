"""Takes one model's outputs for a batch through `describe` and `score`, and collects the result."""

import functools
from collections.abc import Callable
from concurrent.futures import Executor
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from wamprobe_jax.core.suite import Suite
from wamprobe_jax.evaluation.collection import ModelScores
from wamprobe_jax.evaluation.examples import update_examples
from wamprobe_jax.evaluation.faults import failure_of
from wamprobe_jax.evaluation.predict.outputs import Answers
from wamprobe_jax.evaluation.readings import readings
from wamprobe_jax.evaluation.scoring import BatchScores, describe, score, shared_signals
from wamprobe_jax.evaluation.signals import Scoring, Signals
from wamprobe_jax.evaluation.sizing import is_brief, tile_size
from wamprobe_jax.evaluation.training import TrainingSplit
from wamprobe_jax.metrics.pairs import PairSums
from wamprobe_jax.placement import chosen_device, fetched, on_device, spread
from wamprobe_jax.programs import Program
from wamprobe_jax.simulation.pytrees import unlabelled


@dataclass
class Batch:
    """Contexts that are predicted and scored together, by every model that takes this size."""

    suite: Suite
    first: int
    """The position of row 0 in the benchmark."""
    real: int
    """How many rows are no padding."""
    wanted: range
    """The rows that this host scores."""
    described: dict[object, list[PairSums]] = field(default_factory=dict)
    """What `describe` gave, which models with the same steps share."""


class Scorer:
    """Scores one model on one task."""

    def __init__(self, collected: ModelScores, task: str, training: TrainingSplit) -> None:
        plan, self._collected = collected.plan, collected
        self._setup = setup = plan.setups[task]
        with_branches, metrics = collected.table.with_branches, plan.by_task[task]
        self._scoring = Scoring.of(setup, metrics, with_branches=with_branches)
        self._shared = shared_signals(self._scoring, setup.task.layout)
        self._probe = training.inverse_probe
        self._needs_probe = any("training" in metric.needs.split() for metric in metrics)
        # A plugin's kernel may be any Python.
        self._is_compiled = all(metric.kernel.startswith("wamprobe_jax.") for metric in metrics)
        self._describe = self._stage(describe, steps=setup.steps, shared=self._shared)
        self._score = self._stage(score, scoring=self._scoring)
        if not self._is_compiled:
            self._score = functools.partial(score.function, scoring=self._scoring)

    def _stage(self, stage: Program[..., Any], **static: Any) -> Callable[..., Any]:
        tuned = stage.hasty if is_brief(self._setup) else stage
        return functools.partial(tuned, **static, tile=tile_size(self._setup))

    def _truth(self, batch: Batch) -> list[PairSums]:
        """What `describe` gives for this batch. The first model that needs it works it out."""
        key = self._scoring.steps, self._shared
        if self._shared and key not in batch.described:
            batch.described[key] = self._describe(unlabelled(batch.suite))
        return batch.described.get(key, [])

    def start(self, batch: Batch, answers: Answers, pool: Executor | None) -> Callable[[], None]:
        """Set the scoring going, on the `pool` or the devices. The result collects its scores."""
        outputs, done, failures = answers
        suite, scoring = batch.suite, self._scoring
        failures = {row: failure for row, failure in failures.items() if row in batch.wanted}
        if not outputs:
            return functools.partial(self._collected.fail, batch.first, failures)
        outputs = spread(outputs | readings(self._setup, scoring, suite, outputs))
        answered, wanted = np.zeros(len(suite), bool), slice(batch.wanted.start, batch.wanted.stop)
        answered[wanted] = done[wanted]
        probe = self._probe(suite.task.name, scoring.steps) if self._needs_probe else None
        picked = self._collected.table.picked(batch.first, len(suite))
        inputs = (unlabelled(suite), self._truth(batch), outputs, probe, answered, picked)
        run = functools.partial(self._score, *inputs)
        wait: Callable[[], BatchScores]
        if pool and self._is_compiled:
            wait = pool.submit(on_device, chosen_device(), lambda: fetched(run())).result
        else:
            wait = functools.partial(fetched, run())

        def collect() -> None:
            scores = wait()
            for row in np.flatnonzero(answered & (scores.faults != 0)).tolist():
                failures[row] = failure_of(scores.faults[row], self._setup)
            self._collected.fail(batch.first, failures)
            kept = answered & (scores.faults == 0)
            self._collected.add(batch.first, batch.wanted, kept, picked, scoring, scores)
            self._collected.spot_checks.add(batch.first, answered, suite, outputs, scores.values)
            update_examples(self._collected.examples, Signals(scoring, suite, outputs), scores)

        return collect
