"""From a closed-loop config to its Result."""

import contextlib
import dataclasses
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from wamprobe_jax.control.config import MpcConfig
from wamprobe_jax.control.model_scorers import refuse_unable
from wamprobe_jax.control.records import Records
from wamprobe_jax.control.runner import Runner, scorer_names
from wamprobe_jax.control.summary import summarise
from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.hashing import digest, plain
from wamprobe_jax.evaluation.benchmarks import load_benchmark
from wamprobe_jax.evaluation.execution import Progress
from wamprobe_jax.evaluation.jobs import Job, plan_job, refuse_repeats
from wamprobe_jax.evaluation.loading import load_readouts
from wamprobe_jax.evaluation.run import loaded_models
from wamprobe_jax.evaluation.workspace import default_folder
from wamprobe_jax.runtime import provenance
from wamprobe_jax.runtime.claims import claimed, is_repeatable
from wamprobe_jax.runtime.hosts import ALONE, Hosts
from wamprobe_jax.runtime.result import Result
from wamprobe_jax.simulation.generated import GeneratedBenchmark

_OFFLINE_SPLITS = ("long_horizon", "ood_action_scale")


def _environment(config: Any) -> GeneratedBenchmark:
    # Unsized, or stored data would be refused for its size rather than for what it is.
    benchmark = load_benchmark(config.model_copy(update={"contexts": None, "horizon": None}))
    if not isinstance(benchmark, GeneratedBenchmark):
        hint = " For LIBERO, use --env libero." if "libero" in config.source else ""
        raise InputError(f"{config.source} is stored data, and a robot needs a simulator.{hint}")
    for simulator in benchmark.simulators:
        if not hasattr(simulator, "advance"):
            raise InputError(f"The simulator of {simulator.task.name} has no method `advance`.")
        if simulator.task.reward is None:
            raise InputError(f"The task {simulator.task.name} has no reward to plan for.")
    splits = tuple(split for split in benchmark.splits if split not in _OFFLINE_SPLITS)
    if not splits:
        raise InputError(
            "long_horizon and ood_action_scale change only the offline branches. In closed loop, "
            "raise --steps, --horizon or the planner's `reach`."
        )
    sizes = {"contexts": config.contexts, "horizon": config.horizon}
    return dataclasses.replace(benchmark, splits=splits, **sizes)


@contextlib.contextmanager
def _claimed(
    config: MpcConfig,
    jobs: Sequence[Job],
    folder: Path | None,
    metadata: dict[str, Any],
    hosts: Hosts,
) -> Iterator[Records]:
    if folder is None or not hosts.leads:
        yield Records(folder, metadata["identity"])
        return
    settings, overwrite = config.model_dump(exclude={"run"}) | metadata["run"], config.run.overwrite
    with claimed(folder, metadata, settings, jobs, overwrite=overwrite):
        records = Records(folder, metadata["identity"])
        if overwrite or not is_repeatable(jobs) or not records.batch_sizes():
            records.clear()
        hosts.invite(metadata["identity"], folder)
        yield records


def run_mpc(
    config: MpcConfig,
    *,
    models: Mapping[int, Any] | None = None,
    readouts: Mapping[str, Any] | None = None,
    needs_folder: bool = False,
    progress: Progress | None = None,
    with_exploitability: bool = True,
    hosts: Hosts = ALONE,
) -> Result:
    """Play the episodes. A model that cannot plan is refused before any of them."""
    started, run = time.monotonic(), config.run
    benchmarks = [_environment(entry) for entry in run.benchmark]
    refuse_repeats("environment", [benchmark.info.name for benchmark in benchmarks])
    with loaded_models(run, models or {}) as loaded:
        readers = load_readouts(run, readouts or {})
        jobs = [plan_job(run, benchmark, loaded, readers) for benchmark in benchmarks]
        for entrant in (entrant for job in jobs for entrant in job.entrants):
            for situation in entrant.plan.situations.values():
                refuse_unable(situation)
        total = sum(config.episodes * len(scorer_names(config, job)) for job in jobs)
        shared = run.model_dump(include={"seed", "bootstrap", "confidence", "interval", "ranking"})
        own = config.model_dump(exclude={"run"})
        settings = plain({**own, **shared, "readouts": readers.identities()})
        keys = [
            [job.benchmark.info.identity, [(e.name, e.key) for e in job.entrants]] for job in jobs
        ]
        metadata = {
            "identity": digest(["mpc", settings, run.batch_size, keys]),
            **provenance.at_start(),
            "hosts": hosts.count,
            "seed": run.seed,
            "run": plain(
                {**shared, **run.model_dump(include={"model", "benchmark"}, exclude_none=True)}
            ),
            "models": {e.name: {"fingerprint": e.fingerprint} for e in jobs[0].entrants},
        }
        folder = run.output
        if folder is None and needs_folder:
            folder = default_folder(jobs, metadata["identity"])
        folder = folder if hosts.leads else hosts.invitation(metadata["identity"])
        with _claimed(config, jobs, folder, metadata, hosts) as records:
            runner = Runner(config, records, progress, with_exploitability, total, hosts)
            contests = [runner.contest(job) for job in jobs]
            hosts.leave_to_leader()
            result = summarise(config, settings, contests)
            seconds = round(time.monotonic() - started, 3)
            result.metadata, result.folder = plain({**metadata, "seconds": seconds}), folder
            if folder is not None:
                result.save(folder)
    return result
