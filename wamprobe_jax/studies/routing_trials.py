"""Keeps each finished training seed of the policy-routing study, so that a stopped one resumes."""

import json
import logging
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np

from wamprobe_jax.core import recheck
from wamprobe_jax.core.hashing import file_digest
from wamprobe_jax.routing.calls import Runner
from wamprobe_jax.routing.comparison import Cost, Method, Trial
from wamprobe_jax.routing.episodes import Edges, Played
from wamprobe_jax.storage.archives import DamagedFileError, read_archive, write_archive

log = logging.getLogger(__name__)
_KEY = "policy-routing trial 2"
_OUTCOMES = ("successes", "returns", "steps")


def _method(name: str | list[str | int]) -> Method:
    """JSON gives a pair back as a list."""
    return name if isinstance(name, str) else (str(name[0]), int(name[1]))


class TrialStore:
    """With no `folder`, nothing is kept.

    `unlearned` is how the live families have just played the study's scenes under fixed routers.
    A trial is reused only if they played the same when it was stored, and if the file at
    `blocks_path` is unchanged: those routers may never reach the block that was edited.
    """

    def __init__(
        self,
        folder: Path | None,
        runner: Runner,
        unlearned: Sequence[Played],
        blocks_path: Path | None = None,
    ) -> None:
        self._folder, self._runner, self._key = folder, runner, _KEY
        if blocks_path is not None:
            self._key += f" {file_digest(blocks_path)}"
        self._sketch = recheck.sketch(getattr(run, name) for run in unlearned for name in _OUTCOMES)

    def trial(self, number: str, run: Callable[[], Trial]) -> Trial:
        """The trial of this training seed: as it was stored, or else from `run`."""
        if self._folder is None:
            return run()
        path, before = self._folder / f"trial-{number}.npz", self._runner.endings.copy()
        if (trial := self._read(path, number)) is None:
            trial = run()
            self._write(path, trial, self._runner.endings - before)
        return trial

    def _read(self, path: Path, number: str) -> Trial | None:
        try:
            arrays = read_archive(path, key=self._key)
        except DamagedFileError:
            return None
        if recheck.sketches_differ(arrays["sketch"], self._sketch):
            log.warning("Training seed %s is stale, and is dropped: the policies differ.", number)
            path.unlink()
            return None
        methods, costs, exhausted, errors, phase_errors = json.loads(arrays["methods"].item())
        # The report counts every call of the study, also those of an earlier attempt.
        self._runner.endings += arrays["endings"]
        self._runner.errors = errors | self._runner.errors
        for family, earlier in phase_errors.items():
            self._runner.phase_errors.setdefault(family, {}).update(earlier)
        played = {
            _method(method): Played(
                *(arrays[f"{place}-{name}"] for name in _OUTCOMES),
                Edges._make(arrays[f"{place}-edge-{name}"] for name in Edges._fields),  # type: ignore[call-arg]
            )
            for place, method in enumerate(methods)
        }
        recheck.announce(f"Reused training seed {number}. The policies still play as they did.")
        return Trial(
            played,
            {_method(method): Cost(*cost) for method, cost in costs},
            {_method(method): share for method, share in exhausted},
        )

    def _write(self, path: Path, trial: Trial, endings: np.ndarray) -> None:
        methods = [list(trial.played), list(trial.costs.items()), list(trial.exhausted.items())]
        described = np.array(json.dumps([*methods, self._runner.errors, self._runner.phase_errors]))
        arrays = {"sketch": self._sketch, "methods": described, "endings": endings}
        for place, played in enumerate(trial.played.values()):
            arrays |= {f"{place}-{name}": getattr(played, name) for name in _OUTCOMES}
            arrays |= {f"{place}-edge-{name}": x for name, x in played.edges._asdict().items()}
        write_archive(path, arrays, key=self._key)
