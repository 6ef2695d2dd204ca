"""What a whole run would ask of an H100, counted with no GPU.

    .ci/h100-env FOLDER
    WAMPROBE_H100_PYTHON=FOLDER/bin/python python benchmarks_perf/bench_h100.py [--small]

It watches a real run on the CPU that is sized for the card's memory, and compiles for the card each
stage of that run and every program between them. It exits with 1 if a target is missed. `--small`
tries it on less work, and judges no target.
"""

import argparse
import collections
import contextlib
import contextvars
import functools
import importlib
import os
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import h100
import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, jaxpr_as_fun
from timing import hardware_line, print_table, verdict

CHECKOUT = Path(__file__).resolve().parents[1]
LISTED_PROGRAMS = 10
MOST_BYTES_ON_THE_CPU = 10**9
Outputs = list[jax.Array]


class Call(NamedTuple):
    """One compiled program, whether a stage, another jitted function or a lone operation."""

    name: str
    jaxpr: ClosedJaxpr
    is_stage: bool
    """Whether a `Program` called it."""

    @property
    def signature(self) -> tuple[Any, ...]:
        """The same for a program that is traced again."""
        return self.name, tuple(self.jaxpr.in_avals), tuple(self.jaxpr.out_avals)


@contextlib.contextmanager
def intercepted(handle: Callable[[Call, Callable[[], Outputs]], Outputs]) -> Iterator[None]:
    """Every call of a compiled program goes to `handle`, with a function that runs it.

    Watching `Program` alone would miss the launches between stages.
    """
    from wamprobe_jax import private_jax
    from wamprobe_jax.programs import Program

    call_stage = Program.__call__
    in_stage = contextvars.ContextVar("in_stage", default=False)

    def stage(*arguments: Any, **static: Any) -> Any:
        before = in_stage.set(True)
        try:
            return call_stage(*arguments, **static)
        finally:
            in_stage.reset(before)

    def hook(name: str, jaxpr: Any, run: Callable[[], Outputs]) -> Outputs:
        return handle(Call(name, jaxpr, in_stage.get()), run)

    with mock.patch.object(Program, "__call__", stage), private_jax.intercepting_calls(hook):
        yield


@contextlib.contextmanager
def on_reaching_the_summary(notify: Callable[[], None]) -> Iterator[None]:
    """Call `notify` when a run has scored every context, and calls its `summarise`."""

    def announced(summarise: Callable[..., Any], *arguments: Any, **options: Any) -> Any:
        notify()
        return summarise(*arguments, **options)

    # The package loads its modules on first use.
    importlib.import_module("wamprobe_jax.api")
    with contextlib.ExitStack() as patches:
        for name, module in list(sys.modules.items()):
            if name.startswith("wamprobe_jax.") and callable(
                summarise := vars(module).get("summarise")
            ):
                wrapped = functools.partial(announced, summarise)
                patches.enter_context(mock.patch.object(module, "summarise", wrapped))
        yield


class Recording:
    """The programs that some work calls, how often, and what each costs on the card."""

    def __init__(self) -> None:
        self.scoring: collections.Counter[Call] = collections.Counter()
        self.summary: collections.Counter[Call] = collections.Counter()
        self.costs: dict[Call, h100.Cost] = {}
        self.outputs: dict[tuple[Any, ...], Outputs] = {}
        self._is_scoring = True

    def begin_summary(self) -> None:
        self._is_scoring = False

    def record(self, call: Call, run: Callable[[], Outputs]) -> Outputs:
        if call not in self.costs:
            self.costs[call] = h100.cost_of(jaxpr_as_fun(call.jaxpr), *call.jaxpr.in_avals)
        if self._is_scoring:
            self.scoring[call] += 1
            self.outputs[call.signature] = jax.block_until_ready(run())
            return self.outputs[call.signature]
        self.summary[call] += 1
        if self.costs[call].temporary_bytes <= MOST_BYTES_ON_THE_CPU:
            return run()
        # Resampling in the card's tiles would exhaust this machine's memory.
        return [jax.device_put(np.zeros(aval.shape, aval.dtype)) for aval in call.jaxpr.out_avals]

    def replay(self, call: Call, run: Callable[[], Outputs]) -> Outputs:
        """A device that takes no time."""
        return self.outputs[call.signature]

    def total(self, calls: collections.Counter[Call]) -> h100.Cost:
        return h100.total([(times, self.costs[call]) for call, times in calls.items()])

    @property
    def chunks(self) -> int:
        """How often scoring called the program that writes the most."""
        return self.scoring[max(self.scoring, key=lambda call: self.costs[call].written_bytes)]


def step(state: jax.Array, action: jax.Array) -> jax.Array:
    """The model: it moves the pusher, and costs next to nothing itself."""
    return state.at[:2].add(0.075 * action)


def recorded_run(evaluate: Callable[[], Any], contexts: int) -> Recording:
    recording = Recording()
    with intercepted(recording.record), on_reaching_the_summary(recording.begin_summary):
        result = evaluate()
    assert recording.summary, "The run ended without calling `summarise`."
    assert result.failure_count == 0
    assert np.isfinite(result.per_context["ade"].to_numpy()).sum() == contexts
    return recording


class ScoringEndedError(Exception):
    """Stops a replayed run before its summary."""


def clocks() -> np.ndarray:
    return np.array([time.perf_counter(), time.process_time()])


def host_seconds(evaluate: Callable[[], Any], recording: Recording) -> np.ndarray:
    """Wall and processor time until the summary, when each program answers from the recording."""

    def stop() -> None:
        raise ScoringEndedError(clocks())

    with intercepted(recording.replay), on_reaching_the_summary(stop):
        started = clocks()
        try:
            evaluate()
        except ScoringEndedError as ended:
            return ended.args[0] - started
    raise AssertionError("The run ended without calling `summarise`.")


def bootstrap_cost(count: int, resamples: int) -> h100.Cost:
    from wamprobe_jax import stats

    values = jax.device_put(np.random.default_rng(0).normal(size=count).astype(np.float32))
    recording = Recording()
    recording.begin_summary()
    with intercepted(recording.record):
        stats.bootstrap(0, values, resamples=resamples)
    return recording.total(recording.summary)


def compilations(work: Callable[[], Any]) -> list[str]:
    """The name of each program that XLA compiles during `work`, which starts with no cache."""
    names: list[str] = []

    def listen(event: str, seconds: float, **details: Any) -> None:
        if event == "/jax/core/compile/backend_compile_duration":
            names.append(details["fun_name"])

    jax.clear_caches()
    jax.monitoring.register_event_duration_secs_listener(listen)
    work()
    jax.monitoring.unregister_event_duration_listener(listen)
    return names


def print_costs(recording: Recording) -> None:
    def cells(name: str, calls: float, cost: h100.Cost, parts: int = 1) -> tuple[str, ...]:
        return (
            name,
            f"{calls / parts:,.0f}",
            f"{cost.launches / parts:,.0f}",
            f"{cost.written_bytes / parts / 1e9:,.2f} GB",
            f"{cost.memory_bytes / 1e9:,.2f} GB",
            str(cost.open_loops),
        )

    def sum_of(name: str, calls: collections.Counter[Call], parts: int = 1) -> tuple[str, ...]:
        return cells(name, calls.total(), recording.total(calls), parts)

    everything, chunks = recording.scoring + recording.summary, recording.chunks
    by_name: dict[str, collections.Counter[Call]] = collections.defaultdict(collections.Counter)
    for call, times in everything.items():
        by_name[f"`{call.name}`"][call] = times
    names = sorted(by_name, key=lambda name: -recording.total(by_name[name]).launches)
    rows = [sum_of(name, by_name[name]) for name in names[:LISTED_PROGRAMS]]
    if rest := [by_name[name] for name in names[LISTED_PROGRAMS:]]:
        rows.append(sum_of(f"{len(rest)} others", sum(rest, collections.Counter())))
    loose = {call: times for call, times in recording.scoring.items() if not call.is_stage}
    rows += [
        sum_of("Scoring outside any stage", collections.Counter(loose)),
        sum_of(f"Each chunk, of {chunks:,}", recording.scoring, chunks),
        sum_of("The summary", recording.summary),
        sum_of("The whole run", everything),
    ]
    print_table(("Programs", "Calls", "Launches", "Written", "Memory", "Open loops"), rows)


class Row(NamedTuple):
    work: str
    figure: float
    most: float | None = None
    style: str = "{:,.0f}"

    @property
    def met(self) -> bool:
        return self.most is None or self.figure <= self.most


def print_targets(rows: Sequence[Row]) -> None:
    def cells(row: Row) -> tuple[str, ...]:
        target = "" if row.most is None else verdict(row.style.format(row.most), row.met)
        return row.work, row.style.format(row.figure), target

    print_table(("Work", "Figure", "At most"), map(cells, rows))


def measure(small: bool) -> bool:
    """Print both tables, and return whether every target was met."""
    import wamprobe_jax as wp

    contexts, resamples = (256, 200) if small else (10**6, 10**4)
    baselines = {"contexts": 16, "metrics": "ade"} if small else {"contexts": 1000}
    programs = compilations(lambda: wp.evaluate(benchmark="blockpush", **baselines))
    print(f"Compiled for six baselines: {dict(collections.Counter(programs))}", file=sys.stderr)

    # The compiled programs have been dispatched from C++, which would hide their next calls.
    jax.clear_caches()
    jax.config.update("jax_default_device", jax.devices()[0])
    model = wp.from_jax(step)

    def evaluate() -> Any:
        return wp.evaluate(model, "blockpush", contexts=contexts)

    recording = recorded_run(evaluate, contexts)
    whole = recording.total(recording.scoring + recording.summary)
    host, busy = np.median([host_seconds(evaluate, recording) for _ in range(3)], axis=0)
    bootstrap = bootstrap_cost(contexts, resamples)
    run, values = f"{contexts:,} contexts of one model", f"{contexts:,} values {resamples:,} times"
    rows = [
        Row(f"Launches for {run}, with the summary", whole.launches, 20_000),
        Row("The host's own time before that summary", host, 0.5, "{:.2f} s"),
        Row("The same as processor time", busy, None, "{:.2f} s"),
        Row(
            "The host's own time for each chunk", 1000 * host / recording.chunks, None, "{:.1f} ms"
        ),
        Row(f"Launches to bootstrap {values}", bootstrap.launches, 2000),
        Row("Its memory", bootstrap.memory_bytes / 1e9, h100.MEMORY / 4e9, "{:.1f} GB"),
        Row("Its open loops", bootstrap.open_loops, 0),
        Row("Programs compiled for six baselines on two devices", len(programs), 30),
    ]
    if small:
        rows = [row._replace(most=None) for row in rows]
    print(hardware_line(("jax", "jax-cuda13-plugin")), end="\n\n")
    print_costs(recording)
    print_targets(rows)
    return all(row.met for row in rows)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--small", action="store_true")
    small = parser.parse_args().small
    if python := os.environ.pop("WAMPROBE_H100_PYTHON", None):
        os.execv(python, [python, *sys.argv])
    if not h100.has_compiler():
        parser.error("XLA's GPU compiler is missing. Run .ci/h100-env, as --help shows.")
    sys.path.insert(0, str(CHECKOUT))
    os.environ["WAMPROBE_DEVICE_MEMORY"] = str(h100.JAX_MEMORY)
    # A stored trace holds the CPU's form of a program.
    os.environ.pop("WAMPROBE_TRACES", None)
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_enable_compilation_cache", False)
    jax.config.update("jax_num_cpu_devices", 2)
    return 0 if measure(small) else 1


if __name__ == "__main__":
    sys.exit(main())
