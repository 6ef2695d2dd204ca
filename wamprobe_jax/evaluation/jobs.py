"""A job is one benchmark with the models to score on it, planned but not yet run."""

import dataclasses
import functools
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from wamprobe_jax import __version__
from wamprobe_jax.core.errors import InputError, UnsupportedCapabilityError
from wamprobe_jax.core.fingerprints import declared_fingerprint, named_object
from wamprobe_jax.core.hashing import digest
from wamprobe_jax.core.model import Capabilities
from wamprobe_jax.core.suite import Benchmark, BenchmarkInfo, repeats
from wamprobe_jax.core.task import Task
from wamprobe_jax.evaluation.loading import LoadedModel
from wamprobe_jax.evaluation.needs import (
    ModelSetup,
    reads_states,
    scores_decisions,
    scores_episodes,
    scores_proposals,
)
from wamprobe_jax.evaluation.plan import Plan, choose_metrics, make_plan
from wamprobe_jax.evaluation.predict.latent_size import latent_size
from wamprobe_jax.evaluation.predict.outputs import Source
from wamprobe_jax.features.readouts import Readouts
from wamprobe_jax.runtime.config import RunConfig
from wamprobe_jax.simulation.settings import InertSettings, inert_settings
from wamprobe_jax.simulation.simulator import Simulator

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class EvaluatedModel:
    """One model of a job, with its plan.

    It has a live `model`, or a function that opens its `saved` outputs.

    `key` hashes all that decides the outputs. It is None if the model cannot be fingerprinted,
    or the suite does not repeat.
    """

    plan: Plan
    key: str | None
    fingerprint: str | None = None
    model: LoadedModel | None = None
    saved: Callable[[], Source] | None = None

    @property
    def name(self) -> str:
        return self.plan.setup.capabilities.name

    @property
    def is_baseline(self) -> bool:
        """Whether it reads the truth or nothing at all, and so is no model under test."""
        model = self.plan.setup.capabilities
        return model.privileged or not model.inputs


@dataclass(frozen=True)
class Job:
    """One benchmark, and the models to score on it."""

    benchmark: Benchmark
    evaluated_models: tuple[EvaluatedModel, ...]


def is_repeatable(jobs: Sequence[Job]) -> bool:
    """Whether fingerprints vouch that another attempt gives the same results."""
    return all(evaluated.key for job in jobs for evaluated in job.evaluated_models)


def scores_repeat(jobs: Sequence[Job]) -> bool:
    """Whether another attempt gives the same scores, which the user's readouts decide too."""
    readouts = vars(jobs[0].evaluated_models[0].plan.setup.readouts).values()
    return is_repeatable(jobs) and all(readout.is_hashed for readout in readouts if readout)


def readouts_of(jobs: Sequence[Job]) -> dict[str, str]:
    """The identities of the tracker, the reward and the feature maps, which all jobs share."""
    return jobs[0].evaluated_models[0].plan.setup.readouts.identities()


def refuse_repeats(kind: str, names: Sequence[str]) -> None:
    """Refuse two models, or two benchmarks, of one name."""
    for name in names:
        if names.count(name) > 1:
            raise InputError(
                f"Two {kind}s are named {name!r}. In a YAML file, give each its own `name`."
            )


def simulators_of(benchmark: Benchmark) -> dict[str, Simulator]:
    """A benchmark's simulators, by task. Stored data has none."""
    return {simulator.task.name: simulator for simulator in getattr(benchmark, "simulators", ())}


def _inert_settings(benchmark: Benchmark, task: Task) -> InertSettings:
    """The settings of a task that its physics ignores.

    A kept suite's settings are tried in its origin's simulator, but its frames are fixed.
    """
    origin = getattr(benchmark, "origin", None)
    simulator = simulators_of(origin or benchmark).get(task.name)
    inert = inert_settings(task, simulator if simulator and simulator.task == task else None)
    return inert._replace(in_poses=None) if origin else inert


def plan_for(config: RunConfig, setup: ModelSetup) -> Plan:
    """Choose the config's metrics, and plan which of them run in this setup."""
    names, tasks = [*config.metrics, *config.primary], setup.info.tasks
    if "default" in names and setup.info.is_noisy:
        names.append("calibration_energy")
    if "cda" in names and setup.states_from in ("tracker", "probe"):
        names.append("cda_states")  # The verdict rests on it where the readout is sound.
    metrics = choose_metrics(names, tasks)
    # Most models propose nothing, and most worlds never end. Only who asked need be told so.
    named = choose_metrics([name for name in names if name != "default"], tasks)
    if not setup.capabilities.proposes_actions:
        metrics = tuple(m for m in metrics if m in named or not scores_proposals(m))
    if not {"rewards", "terminated"} & set(setup.info.holds):
        metrics = tuple(m for m in metrics if m in named or not scores_episodes(m))
    if "values" not in setup.info.holds:
        metrics = tuple(m for m in metrics if m in named or not scores_decisions(m))
    fits_probe = config.ranking == "states" or any(map(reads_states, metrics))
    setup = dataclasses.replace(setup, ranking=config.ranking, fits_probe=fits_probe)
    return make_plan(setup, metrics)


def _capabilities(loaded: LoadedModel, info: BenchmarkInfo) -> Capabilities:
    """The model's capabilities, with whether it gives rewards and ends on this benchmark."""
    model = loaded.model
    declared, given = loaded.capabilities, set[str]()
    if hasattr(model, "step_outputs"):
        given = set(model.step_outputs(info.tasks[0]))
        # A baseline can pass on only what the suite holds.
        given = given & set(info.holds) if declared.privileged else given
    return dataclasses.replace(
        declared,
        gives_rewards=declared.gives_rewards or "rewards" in given,
        gives_termination=declared.gives_termination or "terminated" in given,
    )


def plan_model(
    config: RunConfig,
    benchmark: Benchmark,
    loaded: LoadedModel,
    readouts: Readouts,
    *,
    tries_a_step: bool = True,
) -> Plan:
    """Decide what is scored for one model on one benchmark.

    Without `tries_a_step` the model is never called. It then gives rewards and ends only if it
    declares them, and its latents are taken to be of the usual size.
    """
    info = benchmark.info
    capabilities = _capabilities(loaded, info) if tries_a_step else loaded.capabilities
    steps = capabilities.frame_steps(info.horizon)
    samples = config.samples if capabilities.stochastic else 1
    setup = dataclasses.replace(
        ModelSetup(info, info.tasks[0], capabilities, steps, samples, readouts),
        simulated=bool(simulators_of(benchmark)),
        matmul_precision=config.matmul_precision,
        find_inert=functools.cache(functools.partial(_inert_settings, benchmark)),
    )
    plan = plan_for(config, setup)
    if tries_a_step and "true_future" in plan.outputs and setup.future == "latents":
        size = latent_size(loaded.model, setup, config.timeout)
        plan = plan.with_setups(latent_size=size)
    return plan


def _fingerprint(loaded: LoadedModel, plan: Plan) -> str | None:
    """A hash of the model's code and weights, or None if they cannot be hashed."""
    model = loaded.model
    if not hasattr(model, "fingerprint"):
        return declared_fingerprint(model, loaded.config.source)
    parts = [model.fingerprint(task) for task in plan.setup.info.tasks]
    if loaded.capabilities.provenance.checkpoint_hash is not None:
        # A wrapper such as `with_actions` cannot know which object of a file it is.
        parts += named_object(loaded.config.source)
    return None if None in parts else digest(parts)


def _evaluated(config: RunConfig, loaded: LoadedModel, plan: Plan) -> EvaluatedModel:
    """The model with its plan, and the key under which its predictions are stored."""
    fingerprint, setup = _fingerprint(loaded, plan), plan.setup
    inputs = [
        __version__,
        dataclasses.replace(loaded.capabilities, name="-", description="", trained_on=()),
        loaded.config.options,
        loaded.config.sampling,
        setup.info.identity,
        setup.samples,
        config.seed,
        plan.outputs,
    ]
    if config.matmul_precision:  # Runs that do not set it keep the keys of earlier releases.
        inputs.append(config.matmul_precision)
    try:
        key = digest([fingerprint, *inputs])
    except TypeError as error:
        raise InputError(
            f"The options, sampling settings and provenance of {loaded.capabilities.name!r} are "
            f"recorded, so they must be numbers, text, lists or mappings. {error}."
        ) from None
    is_reusable = fingerprint and repeats(setup.info.recipe)
    return EvaluatedModel(plan, key if is_reusable else None, fingerprint, loaded)


def plan_job(
    config: RunConfig, benchmark: Benchmark, models: Sequence[LoadedModel], readouts: Readouts
) -> Job:
    """Plan every model on one benchmark.

    A model that cannot run is an error, unless it is a baseline that nobody asked for.
    """
    evaluated_models = []
    for loaded in models:
        try:
            evaluated_models.append(
                _evaluated(config, loaded, plan_model(config, benchmark, loaded, readouts))
            )
        except UnsupportedCapabilityError as error:
            if config.model:
                raise
            log.warning("%s It is left out.", error)
    if not evaluated_models:
        raise UnsupportedCapabilityError(f"No baseline can run {benchmark.info.name}.")
    if not any(evaluated.plan.metrics for evaluated in evaluated_models):
        log.warning("None of these metrics can run on %s. `doctor` says why.", benchmark.info.name)
    return Job(benchmark, tuple(evaluated_models))
