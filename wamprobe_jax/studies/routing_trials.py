"""Keeps each finished training seed of the policy-routing study, so that a stopped one resumes."""

import json
import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from wamprobe_jax.core import recheck
from wamprobe_jax.routing.comparison import Cost, Method, Trial
from wamprobe_jax.routing.episodes import Edges, Played
from wamprobe_jax.storage.archives import DamagedFileError, read_archive, write_archive

log = logging.getLogger(__name__)
_KEY = "policy-routing trial 1"
_OUTCOMES = ("successes", "returns", "steps")


def _method(name: str | list[str | int]) -> Method:
    """JSON gives a pair back as a list."""
    return name if isinstance(name, str) else (str(name[0]), int(name[1]))


class TrialStore:
    """With no `folder`, nothing is kept.

    `unlearned` is how the live families have just played the study's scenes under fixed routers.
    A trial is reused only if they played the same when it was stored.
    """

    def __init__(self, folder: Path | None, unlearned: Sequence[Played]) -> None:
        self._folder = folder
        self._sketch = recheck.sketch(getattr(own, name) for own in unlearned for name in _OUTCOMES)

    def read(self, number: str) -> Trial | None:
        """The trial of this training seed, or None if it must be run."""
        if self._folder is None:
            return None
        path = self._folder / f"trial-{number}.npz"
        try:
            arrays = read_archive(path, key=_KEY)
        except DamagedFileError:
            return None
        if recheck.sketches_differ(arrays["sketch"], self._sketch):
            log.warning("Training seed %s is stale, and is dropped: the policies differ.", number)
            path.unlink()
            return None
        methods, costs, exhausted = json.loads(arrays["methods"].item())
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

    def write(self, number: str, trial: Trial) -> Trial:
        """Keep a trial, and hand it back."""
        if self._folder is None:
            return trial
        methods = [list(trial.played), list(trial.costs.items()), list(trial.exhausted.items())]
        arrays = {"sketch": self._sketch, "methods": np.array(json.dumps(methods))}
        for place, played in enumerate(trial.played.values()):
            arrays |= {f"{place}-{name}": getattr(played, name) for name in _OUTCOMES}
            arrays |= {f"{place}-edge-{name}": own for name, own in played.edges._asdict().items()}
        write_archive(self._folder / f"trial-{number}.npz", arrays, key=_KEY)
        return trial
