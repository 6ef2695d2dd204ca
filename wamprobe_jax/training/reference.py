"""Trains a reference model on a benchmark's training split."""

import dataclasses
import functools
import logging
import time
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.limits import check_range
from wamprobe_jax.core.model import Capabilities
from wamprobe_jax.core.python_calls import python_call
from wamprobe_jax.core.recheck import suite_sketch
from wamprobe_jax.core.suite import repeats
from wamprobe_jax.models.learned import checkpoint
from wamprobe_jax.models.learned.architectures import build
from wamprobe_jax.models.learned.base import Architecture
from wamprobe_jax.models.learned.coding import Branch, Coder, Scales
from wamprobe_jax.models.learned.heads import Targets, head_loss, init_heads
from wamprobe_jax.models.learned.model import Description, LearnedModel, Weights
from wamprobe_jax.models.learned.video import Clip
from wamprobe_jax.simulation.rollout import as_key
from wamprobe_jax.training import loop
from wamprobe_jax.training.config import resolve_training
from wamprobe_jax.training.examples import fitted_to, gather, heads_of, training_split
from wamprobe_jax.training.folder import RESUME, Recipe, training_folder
from wamprobe_jax.training.series_store import stored_series

Progress = Callable[[str, int, int], None]
"""Gets what is being done, how much of it is done, and how much there is."""
log = logging.getLogger(__name__)
_Batch = tuple[Branch | Clip, Targets]
_BLOW_UP = 4.0


def _warn_of_blow_up(name: str, losses: Sequence[float]) -> None:
    if losses[-1] > _BLOW_UP * min(losses):
        log.warning(
            "The training of %s seems to have diverged: its loss ended at %.3g, after a low of "
            "%.3g. Train it again with a lower --learning-rate.",
            name,
            losses[-1],
            min(losses),
        )


def _first_weights(
    architecture: Architecture,
    heads: Sequence[str],
    coder: Coder,
    example: Branch | Clip,
    key: jax.Array,
) -> Weights:
    weights = {"network": architecture.init(coder, key)}
    if heads:
        weights["heads"] = init_heads(heads, architecture.head_inputs(coder, example), key)
    return weights


def _loss(
    architecture: Architecture, weights: Weights, coder: Coder, batch: _Batch, key: jax.Array
) -> jax.Array:
    """The dynamics' loss plus that of the heads, which learn from true steps on their own."""
    examples, targets = batch
    loss = architecture.loss(weights["network"], coder, examples, key)
    if "heads" not in weights:
        return loss
    inputs = jax.vmap(lambda example: architecture.head_inputs(coder, example))(examples)
    return loss + head_loss(weights["heads"], coder.scales, inputs, targets)


class _Training:
    """Checked settings with every default filled in. Nothing is simulated until `run`."""

    def __init__(self, file: str | Path | None, **settings: Any) -> None:
        self._began = time.monotonic()
        config, source = resolve_training(None if file is None else Path(file), **settings)
        architecture = build(config.architecture, config.options)
        contexts = config.contexts or config.max_contexts or source.contexts or source.max_contexts
        self.data = training_split(
            source, contexts or architecture.training_contexts, exact=bool(config.contexts)
        )
        self.config, self.architecture = config, fitted_to(architecture, self.data.info)
        usual_steps = loop.MAX_STEPS if config.max_seconds else architecture.training_steps
        self.steps = config.steps or usual_steps
        self.batch_size = config.batch_size or architecture.batch_size
        self.learning_rate = config.learning_rate or architecture.learning_rate
        default_name = f"{architecture.name}-blind" if config.hide_action else architecture.name
        self.name = Capabilities(config.name or default_name).name

    def recipe(self) -> Recipe:
        return {
            "architecture": self.architecture.name,
            "options": self.architecture.model_dump(),
            "hide_action": self.config.hide_action,
            "benchmark": self.data.info.name,
            "contexts": self.data.info.contexts,
            "data": self.data.info.identity,
            "steps": self.steps,
            "max_seconds": self.config.max_seconds,
            "batch_size": self.batch_size,
            "learning_rate": self.learning_rate,
            "seed": self.config.seed,
            "name": self.name,
        }

    def data_sketch(self) -> list[list[float]]:
        """A sketch of the data's first chunk, to tell later whether the data is still the same."""
        camera = getattr(self.architecture, "camera", None)
        cameras = {camera: self.data.info.cameras[camera]} if camera else {}
        return suite_sketch(next(self.data.chunks()), cameras)

    def _seconds_left(self) -> float | None:
        limit = self.config.max_seconds
        return limit and max(0.0, limit - (time.monotonic() - self._began))

    def _progress(self, done: int) -> tuple[int, int]:
        """The work done and its total.

        They are steps, or under a time limit hundredths of whichever is nearer its end.
        """
        if not (limit := self.config.max_seconds):
            return done, self.steps
        share = max(done / self.steps, (time.monotonic() - self._began) / limit)
        return round(100 * min(1, share)), 100

    def run(
        self, keep: Collection[int], progress: Progress | None, folder: Path | None = None
    ) -> dict[int, LearnedModel]:
        """The models at these steps. If time runs out, the last one stands for `self.steps`."""
        architecture, config, info = self.architecture, self.config, self.data.info
        report = progress or (lambda *_: None)
        examples = gather(
            self.data,
            architecture,
            hide_action=config.hide_action,
            progress=lambda done: report("Preparing examples", done, info.contexts),
        )
        scales, heads = [group.scales for group in examples], heads_of(info)

        def coders(scales: list[Scales]) -> list[Coder]:
            return [
                Coder(group.domain.layout, s) for group, s in zip(examples, scales, strict=True)
            ]

        @jax.jit
        def init(
            scales: list[Scales], firsts: list[Branch | Clip], words: jax.Array
        ) -> list[Weights]:
            pairs = zip(coders(scales), firsts, strict=True)
            return [_first_weights(architecture, heads, *pair, as_key(words)) for pair in pairs]

        def loss(
            params: list[Weights], batches: list[_Batch], key: jax.Array, scales: list[Scales]
        ) -> Any:
            parts = zip(params, coders(scales), batches, strict=True)
            return sum(_loss(architecture, *part, key) for part in parts) / len(params)

        firsts = jax.tree.map(lambda array: array[0], [group.arrays for group in examples])

        fitted = loop.fit(
            loss,
            init(scales, firsts, np.array([1, config.seed], np.uint32)),
            [(group.arrays, group.targets) for group in examples],
            steps=self.steps,
            batch_size=self.batch_size,
            optimizer=loop.adam(self.learning_rate, self.steps),
            seed=config.seed,
            extra=scales,
            keep=keep,
            progress=lambda done, _, loss: report(
                f"Training, loss {loss:.4f}", *self._progress(done)
            ),
            folder=folder,
            max_seconds=self._seconds_left(),
        )
        last = max(fitted.losses, default=self.steps)
        _warn_of_blow_up(self.name, [fitted.untrained_loss, *fitted.losses.values()])
        description = Description(
            self.name,
            architecture.name,
            architecture.model_dump(),
            config.hide_action,
            info.name,
            self.steps,
            info.history,
            tuple(group.domain for group in examples),
            heads,
        )

        def model(steps: int, params: list[Weights]) -> LearnedModel:
            name = self.name if steps == last else f"{self.name}-{steps}"
            weights = [{**p, "scales": s} for p, s in zip(params, scales, strict=True)]
            return LearnedModel(dataclasses.replace(description, name=name, steps=steps), weights)

        models = {steps: model(steps, params) for steps, params in fitted.kept.items()}
        return models | ({self.steps: model(last, fitted.params)} if last < self.steps else {})


@python_call
def train(
    benchmark: Any = None,
    *,
    config: str | Path | None = None,
    progress: Progress | None = None,
    **settings: Any,
) -> LearnedModel:
    """Train a model, as `wamprobe-jax train` does.

    Args:
        benchmark: A name, a YAML file, a dataset, an environment, a Suite, or a mapping as in a
            run's config. Only its `train` split is read.
        config: A YAML file, which the other arguments override.
        settings: Any key of the config, such as `architecture`, `options`, `hide_action`, `steps`,
            `max_seconds`, `contexts` or `seed`. Files are written only with `output`. The same
            call then resumes a stopped training, or loads a finished one.
    """
    training = _Training(config, benchmark=benchmark, **settings)
    folder, last = training.config.output, training.steps
    if folder is None:
        return training.run([last], progress)[last]
    recipe, options = training.recipe(), {"overwrite": training.config.overwrite}
    options["repeats"] = repeats(training.data.info.recipe)
    with training_folder(folder, recipe, training.data_sketch(), **options):
        if (folder / checkpoint.MANIFEST).exists():
            return checkpoint.load(folder)
        model = training.run([last], progress, folder / RESUME)[last]
        checkpoint.save(model, folder)
        loop.remove_saved_steps(folder / RESUME)
    return model


@python_call
def train_series(
    benchmark: Any,
    at: Collection[int],
    *,
    config: str | Path | None = None,
    progress: Progress | None = None,
    resume_from: Path | None = None,
    **settings: Any,
) -> dict[int, LearnedModel]:
    """The models at these step counts of one training, in order. Step 0 is untrained.

    `settings` are those of `train`, and `steps` is by default the largest count. Models before
    the last step are named like `mlp-200`. Nothing is written: `save` does that. With a scratch
    folder in `resume_from`, a series that was finished there is not trained again.
    """
    if not len(at):
        raise InputError("Give at least one step count.")
    for count in at:
        check_range("A step count", count, 0, settings.get("steps") or loop.MAX_STEPS)
    counts = sorted(map(int, at))
    settings["steps"] = settings.get("steps") or max(1, counts[-1])
    training = _Training(config, benchmark=benchmark, **settings)
    if training.config.output is not None:
        raise InputError("train_series writes nothing. Save a model with training.save.")
    if training.config.max_seconds is not None:
        raise InputError("train_series keeps fixed step counts, so it takes no max_seconds.")
    if resume_from is None:
        return training.run(counts, progress)
    run = functools.partial(training.run, counts, progress)
    return stored_series(Path(resume_from), training.recipe(), counts, training.data_sketch(), run)
