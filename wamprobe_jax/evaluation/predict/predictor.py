"""Gets a live model's outputs: from a store where it can, and with each failure kept to itself."""

import functools
import logging
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import jax
import numpy as np

from wamprobe_jax.core.blame import is_from_model, model_code
from wamprobe_jax.core.errors import WamprobeError
from wamprobe_jax.core.model import Capabilities, Model
from wamprobe_jax.core.suite import Suite
from wamprobe_jax.evaluation.plan import Plan
from wamprobe_jax.evaluation.predict.efficiency import measure
from wamprobe_jax.evaluation.predict.outputs import (
    DONORS,
    Answers,
    Failure,
    OutputCollector,
    Outputs,
    assemble,
    error_text,
)
from wamprobe_jax.evaluation.predict.reuse import Reuse, input_sketch
from wamprobe_jax.evaluation.predict.timeouts import TimedOutError, within
from wamprobe_jax.placement import fetched, gathered, spread
from wamprobe_jax.runtime.config import RunConfig
from wamprobe_jax.simulation.pytrees import take_contexts
from wamprobe_jax.simulation.simulator import Simulator
from wamprobe_jax.storage.summary_types import Efficiency

log = logging.getLogger(__name__)
SHORT_CALL = 128
# A model that never answers would otherwise cost two timeouts, and two threads, for each context.
_MOST_TIMEOUTS = 64
_LOGGED_TRACEBACKS = 5


def call_limit(model: Model, capabilities: Capabilities, default: int) -> int:
    """The most contexts in one call: the model's own limit, a server's, or else `default`."""
    # A server has its own memory, and limits on the time and the size of a call.
    is_served = getattr(model, "is_served", False)
    return capabilities.batch_limit or (SHORT_CALL if is_served else default)


class Deadline:
    """A run's time limit.

    It passes only once some new context has had its answer, so every attempt makes progress.
    """

    def __init__(self, seconds: float | None) -> None:
        self._end = None if seconds is None else time.monotonic() + seconds
        self.progressed = False

    @property
    def passed(self) -> bool:
        return self._end is not None and self.progressed and time.monotonic() > self._end


def _is_out_of_memory(error: Exception) -> bool:
    text = f"{type(error).__name__} {error}".lower().replace(" ", "")
    signs = ("memoryerror", "outofmemory", "resource_exhausted", "can'tallocatememory")
    return any(sign in text for sign in signs)


class Predictor:
    """The Source of a live model. With `reuse`, its outputs are stored and served again."""

    def __init__(
        self,
        model: Model,
        plan: Plan,
        config: RunConfig,
        *,
        sampling: Mapping[str, Any],
        reuse: Reuse | None,
        training: Callable[[str], Suite],
        deadline: Deadline,
        simulators: Mapping[str, Simulator] | None = None,
    ) -> None:
        self._simulators = simulators or {}
        self.plan, self.reuse = plan, reuse
        self._model, self._config, self._sampling = model, config, sampling
        self._training, self._deadline = training, deadline
        self._capabilities = capabilities = plan.setup.capabilities
        # Time limits are checked between calls, and one seed for a batch needs the same batches
        # on any machine. Otherwise a call takes the evaluator's batch, which is sized by memory.
        is_short = config.timeout or config.max_seconds or capabilities.seeding == "batch"
        default_limit = SHORT_CALL if is_short and not capabilities.compiled else 2**31
        self._limit = call_limit(model, capabilities, default_limit)
        self._spreads, self._tried = capabilities.compiled, set[tuple[str, int]]()
        self.collectors: dict[str, OutputCollector] = {}
        self.failures: dict[str, Failure] = {}
        self.predicted = self.halvings = self.splits = self._timeouts_in_a_row = 0
        self._has_timed_out = False

    def begin(self, chunk: Suite, count: int) -> None:
        """Set up a task's calls at its first chunk, whose first `count` contexts may be donors."""
        task = chunk.task.name
        if task not in self.collectors:
            wanted, rows = self.plan.outputs, np.arange(min(count, DONORS))
            if "changed" in wanted:
                names = self.plan.setups[task].inert.names
                log.info("setting_leak changes these settings of %s: %s.", task, names)
            borrows = not {"crossed", "shuffled", "changed"}.isdisjoint(wanted)
            self.collectors[task] = OutputCollector(
                self._model,
                self.plan.setups[task],
                wanted,
                self._config.seed,
                self._sampling,
                fetched(take_contexts(chunk, rows)) if borrows else None,
                self._training(task) if "decoded" in wanted else None,
                self._simulators.get(task),
                self._config.timeout,
            )

    def answers(self, suite: Suite, count: int, wanted: range | None = None) -> Answers:
        """The outputs for a batch's first `count` rows: stored ones, and then new ones.

        `wanted` are the rows that this host scores, if that is not all.
        """
        missing = np.arange(count) if wanted is None else np.arange(wanted.start, wanted.stop)
        pieces, failures = list[tuple[np.ndarray, Outputs]](), dict[int, Failure]()
        if self.reuse:
            given = self.collectors[suite.task.name].needed(suite)
            inputs = input_sketch(given, self._capabilities)
            ask = functools.partial(self._asked_again, suite, count)
            pieces = self.reuse.read(suite, inputs, missing, self._limit, ask)
            for rows, _ in pieces:
                missing = np.setdiff1d(missing, rows, assume_unique=True)
        for rows, outcome in self._calls(suite, missing, count, self._deadline):
            if isinstance(outcome, dict):
                pieces.append((rows, outcome))
                if self.reuse:
                    self.reuse.write(suite, inputs, rows, outcome)
                self.predicted += len(rows)
            else:
                failures.update(dict.fromkeys(rows.tolist(), outcome))
                self.failures.update(dict.fromkeys(suite.contexts.ids[rows].tolist(), outcome))
            self._deadline.progressed = True
        return assemble(pieces, len(suite), failures)

    def _asked_again(self, suite: Suite, count: int, rows: np.ndarray) -> Answers:
        """Live answers to check stored ones against. They are neither stored nor counted."""
        pieces, failures = [], {}
        for call_rows, outcome in self._calls(suite, rows, count, Deadline(None)):
            if isinstance(outcome, dict):
                pieces.append((call_rows, fetched(outcome)))
            else:
                failures.update(dict.fromkeys(call_rows.tolist(), outcome))
        return assemble(pieces, len(suite), failures)

    def _calls(
        self, suite: Suite, wanted: np.ndarray, count: int, deadline: Deadline
    ) -> Iterator[tuple[np.ndarray, Outputs | Failure]]:
        """The rows of each call with its outcome. A call that fails is split, to find its cause."""
        if self._capabilities.seeding == "batch":
            # Its draws depend on the batch, so it must get the batches of an unbroken run.
            calls = np.arange(count) // self._limit
            wanted = np.flatnonzero(np.isin(calls, calls[wanted]))
        pending = [wanted] if len(wanted) else []
        while pending and not deadline.passed:
            rows = pending.pop()
            if len(rows) > self._limit:
                pending += [rows[self._limit :], rows[: self._limit]]
                continue
            outcome = self._attempt(suite, rows, count)
            if isinstance(outcome, Failure) and len(rows) > 1 and self._may_split(outcome):
                self.splits += 1
                if outcome.kind == "out_of_memory":
                    self._limit, self.halvings = (len(rows) + 1) // 2, self.halvings + 1
                    log.warning("Out of memory. Retrying with %d contexts a call.", self._limit)
                pending += np.array_split(rows, 2)[::-1]
            else:
                yield rows, outcome

    def _may_split(self, failure: Failure) -> bool:
        return failure.kind != "timeout" or self._timeouts_in_a_row < _MOST_TIMEOUTS

    def efficiency(self, suite: Suite) -> Efficiency:
        """Time the model on one call's worth of the suite, or say why that failed."""
        suite = gathered(take_contexts(suite, np.arange(min(len(suite), self._limit))))
        caller = self.collectors[suite.task.name].caller(suite)
        try:
            return within(self._config.timeout, lambda: measure(caller))
        except Exception as error:
            is_failure = is_from_model(error) or isinstance(error, TimedOutError)
            if isinstance(error, WamprobeError) or not is_failure:
                raise
            return {"error": error_text(error)}

    def _ask(self, batch: Suite) -> Outputs:
        """Call the model on a batch, spread over the devices if its arrays allow that."""
        collector, shape = self.collectors[batch.task.name], (batch.task.name, len(batch))
        try:
            outputs = collector.outputs(spread(batch) if self._spreads else gathered(batch))
        except Exception as error:
            if not (self._spreads and "incompatible devices" in str(error)):
                raise
            name, self._spreads = self._capabilities.name, False
            log.warning("The arrays of %s are tied to one device, so it runs on that alone.", name)
            return self._ask(batch)
        # A device reports errors late. A compiled program that has run once needs no such wait.
        is_proven = self._capabilities.compiled and shape in self._tried
        if not is_proven or self._config.timeout or self.reuse:
            with model_code():
                jax.block_until_ready(outputs)
            self._tried.add(shape)
        return outputs

    def _attempt(self, suite: Suite, rows: np.ndarray, count: int) -> Outputs | Failure:
        """Call the model on these rows, and turn an error of its own into a Failure."""
        size = min(self._limit, len(suite)) if self._capabilities.compiled else len(rows)
        is_whole = len(rows) == count and size == len(suite)
        batch = self.collectors[suite.task.name].needed(suite)
        if not is_whole:
            batch = take_contexts(batch, np.pad(rows, (0, size - len(rows)), "edge"))
        try:
            outputs = self._ask(batch)
        except TimedOutError as error:
            return self._timed_out(error, len(rows))
        except Exception as error:
            kind = "out_of_memory" if _is_out_of_memory(error) else "exception"
            # Fewer contexts help, whoever ran out of memory.
            is_retried = kind == "out_of_memory" and len(rows) > 1
            if isinstance(error, WamprobeError) or not (is_retried or is_from_model(error)):
                raise
            if len(rows) == 1 and len(self.failures) < _LOGGED_TRACEBACKS:
                log.info("The model raised on %s.", batch.contexts.ids[0], exc_info=True)
            return Failure(kind, error_text(error))
        self._timeouts_in_a_row = 0
        return outputs

    def _timed_out(self, error: TimedOutError, contexts: int) -> Failure:
        if contexts > 1 and not self._has_timed_out:
            name = self._capabilities.name
            log.warning("%s from %s. Retrying with fewer contexts, to find the cause.", error, name)
        self._has_timed_out, self._timeouts_in_a_row = True, self._timeouts_in_a_row + 1
        if contexts == 1:
            return Failure("timeout", f"{error} for this context alone.")
        return Failure(
            "timeout",
            f"{error} for a call of {contexts} contexts, which was not split, as "
            f"{_MOST_TIMEOUTS} calls in a row had timed out.",
        )
