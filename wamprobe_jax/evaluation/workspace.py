"""The files that a run writes while it works: predictions and shards, to resume from."""

import contextlib
import dataclasses
import secrets
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from wamprobe_jax import __version__
from wamprobe_jax.core import caches
from wamprobe_jax.core.hashing import digest
from wamprobe_jax.core.suite import Suite
from wamprobe_jax.evaluation import shards
from wamprobe_jax.evaluation.collection import ContextTable, ModelScores
from wamprobe_jax.evaluation.jobs import (
    EvaluatedModel,
    Job,
    is_repeatable,
    readouts_of,
    scores_repeat,
)
from wamprobe_jax.evaluation.predict.outputs import RETRIED
from wamprobe_jax.evaluation.predict.reuse import Reuse
from wamprobe_jax.evaluation.saving import Saving
from wamprobe_jax.runtime.config import RunConfig
from wamprobe_jax.runtime.hosts import Hosts
from wamprobe_jax.runtime.launch import seconds_from
from wamprobe_jax.runtime.lifecycle import Attempt, RunSpec, attempting
from wamprobe_jax.storage import run_folder
from wamprobe_jax.storage import saved_predictions as saved
from wamprobe_jax.storage.atomic import write_json
from wamprobe_jax.storage.prediction_store import WRITER_LENGTH, PredictionStore, SharedCache


@contextlib.contextmanager
def attempting_jobs(
    spec: RunSpec,
    config: RunConfig,
    jobs: Sequence[Job],
    *,
    needs_folder: bool | Path,
    hosts: Hosts,
) -> Iterator[Attempt]:
    """Start a run in its `output`, or in a default folder if it `needs_folder`.

    A path there says where default folders go, in place of `runs/`.
    """
    folder = config.output
    if folder is None and needs_folder:
        name = jobs[0].benchmark.info.name if len(jobs) == 1 else "run"
        folder = spec.default_folder(name, Path("runs") if needs_folder is True else needs_folder)
    with attempting(spec, folder, overwrite=config.overwrite, hosts=hosts) as attempt:
        if folder is not None and hosts.leads:
            models = {
                e.name: e.plan.setup.capabilities for job in jobs for e in job.evaluated_models
            }
            write_json(folder / "capabilities.json", {"schema_version": 1, "models": models})
        yield attempt


class Workspace:
    """Writes and prunes a run's predictions and shards. With no `folder`, only the cache."""

    def __init__(
        self,
        config: RunConfig,
        jobs: Sequence[Job],
        saving: Saving,
        folder: Path | None,
        hosts: Hosts,
    ) -> None:
        self._config, self._jobs, self.folder, self._hosts = config, jobs, folder, hosts
        self._runs: list[saved.SavedRun] = []
        self._writer = hosts.share(secrets.token_hex(WRITER_LENGTH // 2))
        self._saving, self.keeps = saving, saving.predictions
        self._root = folder / "predictions" if folder and self.keeps else None
        # Saved predictions resume a run by themselves, and a run that may stop needs its order.
        is_ordered = config.max_seconds or config.stop_when
        self.resumes_scores = not (self.keeps or is_ordered) and scores_repeat(jobs)
        self._scratch = contextlib.ExitStack()

    def close(self) -> None:
        """Remove the predictions that were kept only from one look to the next."""
        self._scratch.close()

    def _model_folder(self, job: Job, evaluated: EvaluatedModel) -> Path:
        assert self._root is not None
        key = evaluated.key or saved.UNFINGERPRINTED
        return saved.model_folder(self._root, job.benchmark.info, evaluated.name, key)

    def reuse(self, job: Job, evaluated: EvaluatedModel) -> Reuse | None:
        """Where this model's predictions are stored and found again. None if they are not."""
        stores, key = [], evaluated.key or saved.UNFINGERPRINTED
        if self._root is not None:
            folder, manifest = self._model_folder(job, evaluated), self._root / saved.MANIFEST
            stores.append(PredictionStore(folder, key, repair=True, manifest=manifest))
        # Baselines are quicker to work out again than to keep.
        if self.keeps and self._config.cache and evaluated.key and not evaluated.is_baseline:
            stores.append(SharedCache(self._config.cache / key, key, repair=True))
        if self._config.stop_when and not (stores or evaluated.is_baseline):
            scratch = self._scratch.enter_context(tempfile.TemporaryDirectory(prefix="wamprobe-"))
            stores.append(PredictionStore(Path(scratch), key, repair=True))
        model = evaluated.plan.setup.capabilities
        return Reuse(stores, model, job.benchmark.info.contexts, self._writer) if stores else None

    def trim_cache(self) -> None:
        """Bring the prediction cache within its size limit."""
        if self._config.cache:
            caches.trim(caches.folders_with(self._config.cache))

    @property
    def saves_truth(self) -> bool:
        return self._root is not None

    def save_chunk(self, job: Job, number: int, chunk: Suite) -> None:
        """Save one chunk of the truth beside the predictions."""
        assert self._root is not None
        # Executions are saved with the predictions, so scoring restores nothing.
        truth = dataclasses.replace(chunk, snapshots=None)
        saved.write_chunk(self._root, job.benchmark.info, "truth", number, truth)

    def shards(
        self, job: Job, identity: str, table: ContextTable, models: Sequence[ModelScores]
    ) -> shards.Shards | None:
        """The shards of a job, or None where no other host and no later attempt could use them."""
        if self.folder is None or not (self.resumes_scores or self._hosts.count > 1):
            return None
        metrics = [
            [(m.name, m.version) for m in evaluated.plan.metrics]
            for evaluated in job.evaluated_models
        ]
        key = digest([__version__, identity, metrics])
        folder = saved.benchmark_folder(self.folder / shards.FOLDER, job.benchmark.info)
        seconds = seconds_from("WAMPROBE_SHARD_SECONDS", shards.SHARD_SECONDS)
        return shards.Shards(folder, key, table, models, seconds)

    def drop_shards(self) -> None:
        if self.folder is not None:
            run_folder.prune(self.folder / shards.FOLDER, set())
            with contextlib.suppress(OSError):
                (self.folder / shards.FOLDER).rmdir()

    def finish_job(
        self,
        job: Job,
        table: ContextTable,
        collected: Sequence[ModelScores],
        training: Sequence[Suite],
    ) -> None:
        """Save a scored job's training contexts, and note the job for the manifest."""
        if self._root is None:
            return
        info, ids = job.benchmark.info, table.contexts()["context_id"]
        for number, suite in enumerate(training):
            saved.write_chunk(self._root, info, "training", number, suite)
        models = tuple(
            saved.SavedModel(
                evaluated.plan.setup.capabilities,
                evaluated.key or saved.UNFINGERPRINTED,
                evaluated.plan.outputs,
                evaluated.plan.setup.samples,
                {ids[row].as_py(): f for row, f in scores.failures.items() if f.kind in RETRIED},
            )
            for evaluated, scores in zip(job.evaluated_models, collected, strict=True)
        )
        self._runs.append(saved.SavedRun(info, models, len(training)))

    def write_manifest(self) -> None:
        """Mark the saved predictions as whole."""
        if self._root is not None:
            settings = self._config.model_dump(include=saved.SCORING_SETTINGS)
            manifest = saved.Manifest(tuple(self._runs), settings, readouts_of(self._jobs))
            saved.write_manifest(self._root, manifest)

    def notes(self) -> list[str]:
        """What the summary says of files that were not written."""
        notes = list(self._saving.notes)
        if self.folder is None:
            return notes
        models = (evaluated for job in self._jobs for evaluated in job.evaluated_models)
        unhashed = (model.name for model in models if model.model and not model.fingerprint)
        for name in dict.fromkeys(unhashed):
            notes.append(f"{name} cannot be fingerprinted, so it is never cached or resumed.")
        return notes

    def drop_stale_files(self) -> None:
        """Remove what an earlier attempt left and this one must not use. Other hosts wait."""
        if self.folder is not None and self._hosts.leads:
            self._drop_stale_predictions(self.folder / "predictions")
            if self._config.overwrite:
                self.drop_shards()
        self._hosts.share(None)

    def _drop_stale_predictions(self, root: Path) -> None:
        keep: set[Path] = set()
        if self._root is not None:
            for job in self._jobs:
                for evaluated in job.evaluated_models:
                    folder = self._model_folder(job, evaluated)
                    keep.add(folder)
                    if evaluated.key is None:
                        run_folder.remove_saved(folder)
        if self._config.overwrite and (root / saved.MANIFEST).exists():
            # Only an unfinished run has anything to resume.
            keep = set()
        # The manifest says that the folder is whole, so it goes before anything that it lists.
        if self._config.overwrite or not is_repeatable(self._jobs):
            (root / saved.MANIFEST).unlink(missing_ok=True)
        if self._config.overwrite:
            run_folder.prune(root, keep | {folder.parent for folder in keep})
