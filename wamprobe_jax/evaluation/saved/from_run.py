"""Jobs that score a run's own `predictions/` folder."""

import dataclasses
import functools
import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from wamprobe_jax.core.suite import Suite
from wamprobe_jax.datasets.manifest import KNOWN_TRACKERS
from wamprobe_jax.evaluation.jobs import EvaluatedModel, Job, plan_for
from wamprobe_jax.evaluation.needs import ModelSetup
from wamprobe_jax.evaluation.plan import Plan
from wamprobe_jax.evaluation.predict.outputs import Answers, Failure, Source, assemble
from wamprobe_jax.features.readouts import Readouts
from wamprobe_jax.runtime.config import RunConfig
from wamprobe_jax.storage import saved_predictions as saved
from wamprobe_jax.storage.archives import DamagedFileError
from wamprobe_jax.storage.prediction_store import PredictionStore

log = logging.getLogger(__name__)


@dataclass
class _SavedOutputs(Source):
    """The Source that reads a model's outputs from a run's folder."""

    plan: Plan
    model: saved.SavedModel
    folder: Path

    def __post_init__(self) -> None:
        self._store = PredictionStore(self.folder, self.model.key, repair=False)

    def answers(self, suite: Suite, count: int) -> Answers:
        ids = suite.contexts.ids[:count]
        answers = assemble(list(self._store.read(ids)), len(suite), {})
        # An earlier attempt may have stored an answer where the model has since failed.
        answers.done[:count] &= ~np.isin(ids, list(self.model.failures))
        for row in np.flatnonzero(~answers.done[:count]).tolist():
            if ids[row] not in self.model.failures:
                raise DamagedFileError(f"{self.folder} has lost its prediction for {ids[row]}.")
            answers.failures[row] = Failure(*self.model.failures[ids[row]])
        return answers


def run_jobs_of(
    root: Path, manifest: saved.Manifest, config: RunConfig, readouts: Readouts
) -> list[Job]:
    """Plan a job for each benchmark of a run's saved predictions."""
    if lacking := sorted(manifest.readouts.keys() - readouts.identities().keys()):
        log.warning("The run used its own %s. Name them again to get its numbers.", lacking)
    jobs = []
    for run in manifest.benchmarks:
        tracker = run.info.tracker if run.info.tracker in KNOWN_TRACKERS else None
        run = dataclasses.replace(run, info=dataclasses.replace(run.info, tracker=tracker))
        benchmark, evaluated_models = saved.SavedBenchmark(root, run), []
        for model in run.models:
            capabilities, info = model.capabilities, benchmark.info
            steps = capabilities.frame_steps(info.horizon)
            setup = ModelSetup(
                info,
                info.tasks[0],
                capabilities,
                steps,
                model.samples,
                readouts,
                saved=model.outputs,
            )
            folder = saved.model_folder(root, info, capabilities.name, model.key)
            if capabilities.future == "latents" and "future" in model.outputs:
                future = PredictionStore(folder, model.key, repair=False).example("future")
                if future is not None:
                    setup = dataclasses.replace(setup, latent_size=future.shape[-1])
            plan = plan_for(config, setup)
            key = None if model.key == saved.UNFINGERPRINTED else model.key
            opened = functools.partial(_SavedOutputs, plan, model, folder)
            evaluated_models.append(EvaluatedModel(plan, key, saved=opened))
        jobs.append(Job(benchmark, tuple(evaluated_models)))
    return jobs
