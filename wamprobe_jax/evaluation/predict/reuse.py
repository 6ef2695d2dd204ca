"""Serves a model's stored predictions, once its inputs and its live answers have borne them out."""

import collections
import functools
import logging
import math
import zlib
from collections.abc import Callable, Iterable, Sequence
from typing import TypedDict

import numpy as np

from wamprobe_jax.core import recheck
from wamprobe_jax.core.model import Capabilities
from wamprobe_jax.core.suite import Suite
from wamprobe_jax.evaluation.predict.outputs import Answers, Outputs
from wamprobe_jax.placement import fetched
from wamprobe_jax.storage.prediction_store import PredictionStore, StoredRows

log = logging.getLogger(__name__)
Ask = Callable[[np.ndarray], Answers]
"""Calls the live model for these rows of a batch, and stores nothing."""


class StoreFindings(TypedDict):
    """What one host tells the others of a model's stores, as JSON data."""

    stores: list[int]
    """The positions of those that proved stale."""
    writers: list[str]
    """The attempts whose predictions proved stale."""
    served: list[tuple[int, str]]
    """Each store and writer whose predictions the host has used."""


def input_sketch(suite: Suite, model: Capabilities) -> np.ndarray:
    """An [N, P] sketch of what the model is given. Frames count by their poses."""
    arrays = recheck.numbers_of(suite)
    if "pixels" in model.inputs and hasattr(suite.frames, "history_poses"):
        arrays.append(np.asarray(suite.frames.history_poses)[suite.frame_rows])  # type: ignore[union-attr]
    if "language" in model.inputs:
        texts, places = np.unique(suite.contexts.instructions, return_inverse=True)
        codes = np.array([zlib.crc32(text.encode()) for text in texts.tolist()], "<u4")
        arrays.append(codes.view(np.uint8).reshape(-1, 4)[places])
    return recheck.sketch(fetched(arrays))


def _rows_of(parts: Iterable[StoredRows]) -> np.ndarray:
    return np.sort(np.concatenate([np.zeros(0, int), *(part.rows for part in parts)]))


def _gap(part: StoredRows, live: Answers) -> recheck.Gap:
    """How far stored outputs are from live ones, over the rows that the live model has answered."""
    answered = part.where(live.done[part.rows])
    if not len(answered.rows):
        return recheck.Gap()
    return recheck.gap(
        answered.outputs, {name: x[answered.rows] for name, x in live.outputs.items()}
    )


class _Audit:
    """Checks one store, batch by batch, against the live model."""

    def __init__(self, contexts: int) -> None:
        self._rate = recheck.sample_size(contexts) / contexts
        self._met = self.asked = 0
        self._covered: set[tuple[str, ...]] = set()
        self._rounding: dict[str, float] = {}
        self._asks_for_all = False

    def _sample(
        self, suite: Suite, inputs: np.ndarray, parts: Sequence[StoredRows], calls: np.ndarray
    ) -> np.ndarray:
        """This batch's share of the rows to check, with one of each writer and each split."""
        rows = _rows_of(parts)
        self._met += len(rows)
        quota = math.ceil(self._rate * self._met) - self.asked
        most = 0
        if not self.asked:
            quota, most = max(quota, recheck.sample_size(len(rows))), len(rows) // 3
        is_chosen = np.zeros(len(calls), bool)
        if quota > 0:
            starts = inputs if suite.history is None else fetched(suite.history)[:, -1]
            picked = rows[recheck.extremes(starts[rows], quota, most)]
            for row in picked:
                if is_chosen[rows].sum() < len(picked):
                    is_chosen |= calls == calls[row]
        splits = suite.contexts.splits[rows]
        groups: list[tuple[tuple[str, ...], np.ndarray]] = [
            ((suite.task.name, split), rows[splits == split]) for split in np.unique(splits)
        ]
        by_writer = collections.defaultdict(list)
        for part in parts:
            by_writer[part.writer].append(part)
        groups += [((writer,), _rows_of(written)) for writer, written in by_writer.items()]
        for group, members in groups:
            if group not in self._covered and not is_chosen[members].any():
                is_chosen |= calls == calls[members[0]]
            self._covered.add(group)
        return rows[is_chosen[rows]]

    def _is_rounding(self, part: StoredRows, gap: recheck.Gap, live: Answers, ask: Ask) -> bool:
        """Whether the gap comes from the smaller batch alone, since the very same call has none."""
        if gap.excess <= self._rounding.get(part.writer, 1):
            return True
        if not gap.may_be_rounding or np.array_equal(np.flatnonzero(live.done), part.rows):
            return False
        again = ask(part.rows)
        self.asked += int((~live.done[part.rows]).sum())
        if again.failures or _gap(part, again).differs:
            return False
        self._rounding[part.writer] = 4 * gap.excess
        return True

    def check(
        self,
        suite: Suite,
        inputs: np.ndarray,
        parts: Sequence[StoredRows],
        calls: np.ndarray,
        ask: Ask,
    ) -> tuple[dict[str, str], list[int]]:
        """The writers that are stale with what changed, and the rows that now have no answer."""
        known = (part for part in parts if part.inputs is not None)
        if moved := [p for p in known if recheck.sketches_differ(p.inputs, inputs[p.rows])]:
            reason = "they were made for other starts, actions or instructions"
            return dict.fromkeys((part.writer for part in moved), reason), []
        every = _rows_of(parts)
        rows = every if self._asks_for_all else self._sample(suite, inputs, parts, calls)
        if not len(rows):
            return {}, []
        live = ask(rows)
        if live.failures and not self._asks_for_all:
            # A passing fault must not cost the store, nor may it hide a change.
            self._asks_for_all, rows = True, every
            live = ask(rows)
        self.asked += len(rows)
        gaps = sorted(
            ((_gap(part, live), part) for part in parts), key=lambda pair: -pair[0].excess
        )
        for gap, part in gaps:
            if gap.differs and not self._is_rounding(part, gap, live, ask):
                reason = f"asked again, it gives another `{gap.name}`"
                return {other.writer: reason for size, other in gaps if size.differs}, []
        return {}, list(live.failures)


class Reuse:
    """One model's stores on one benchmark: the run's own, if any, and then the cache.

    `writer` names this attempt, on every host. What it stored itself needs no check.
    """

    def __init__(
        self, stores: Sequence[PredictionStore], model: Capabilities, contexts: int, writer: str
    ) -> None:
        self.stores, self._model, self._contexts, self._writer = stores, model, contexts, writer
        self._stale_stores: set[int] = set()
        self._stale_writers: set[str] = set()
        self._start()

    def _start(self) -> None:
        self._audits = [_Audit(self._contexts) for _ in self.stores]
        self._served: collections.Counter[tuple[int, str]] = collections.Counter()

    @property
    def reused(self) -> int:
        """The contexts that came from earlier attempts."""
        return sum(count for (_, writer), count in self._served.items() if writer != self._writer)

    @property
    def read_back(self) -> int:
        """The contexts that this attempt had predicted itself, before a `restart`."""
        return self._served.total() - self.reused

    @property
    def rechecked(self) -> int:
        """The stored contexts that the model was asked for again, where they were then reused."""
        audits = enumerate(self._audits)
        return sum(audit.asked for position, audit in audits if position not in self._stale_stores)

    def _is_stale(self, position: int, writer: str) -> bool:
        is_condemned = position in self._stale_stores or writer in self._stale_writers
        return is_condemned and writer != self._writer

    def _drop(self, positions: Iterable[int], writers: Iterable[str]) -> None:
        """Empty these stores, and take what these writers left out of the others too."""
        self._stale_stores.update(positions)
        self._stale_writers.update(writers)
        # What a stale store has served was copied to the stores before it.
        self._stale_writers.update(
            writer for position, writer in self._served if position in self._stale_stores
        )
        for position, store in enumerate(self.stores):
            store.drop(functools.partial(self._is_stale, position))

    def _checked(
        self,
        position: int,
        suite: Suite,
        inputs: np.ndarray,
        rows: np.ndarray,
        calls: np.ndarray,
        ask: Ask,
    ) -> list[StoredRows]:
        """What one store holds of these rows and may serve."""
        store = self.stores[position]
        parts = [
            part._replace(rows=rows[part.rows])
            for part in store.parts(suite.contexts.ids[rows])
            if not self._is_stale(position, part.writer)
        ]

        def without(lacking: np.ndarray) -> list[StoredRows]:
            if self._model.seeding == "batch":  # Its calls are made whole or not at all.
                lacking = np.flatnonzero(np.isin(calls, calls[lacking]))
            left = (part.where(~np.isin(part.rows, lacking)) for part in parts)
            return [part for part in left if len(part.rows)]

        parts = without(np.setdiff1d(rows, _rows_of(parts)))
        if not (earlier := [part for part in parts if part.writer != self._writer]):
            return parts
        stale, failed = self._audits[position].check(suite, inputs, earlier, calls, ask)
        if not stale:
            return without(np.array(failed, int))
        message = "The predictions of %s in %s are stale: %s. They are dropped, and made again."
        log.warning(message, self._model.name, store.folder, next(iter(stale.values())))
        self._drop([position], stale)
        return [part for part in parts if part.writer == self._writer]

    def read(
        self, suite: Suite, inputs: np.ndarray, rows: np.ndarray, call_size: int, ask: Ask
    ) -> list[tuple[np.ndarray, Outputs]]:
        """The stored outputs for some of these rows of a batch, whose `input_sketch` is `inputs`.

        One call takes `call_size` rows at most.
        """
        # A compiled model's call is padded, so checking all of it costs what one row would.
        is_whole = self._model.compiled or self._model.seeding == "batch"
        calls = np.arange(len(suite)) // (min(call_size, len(suite)) if is_whole else 1)
        pieces = []
        for position in range(len(self.stores)):
            parts = self._checked(position, suite, inputs, rows, calls, ask)
            for part in parts:
                self._write(suite, part._replace(inputs=inputs[part.rows]), self.stores[:position])
                self._served[position, part.writer] += len(part.rows)
                pieces.append((part.rows, part.outputs))
            rows = np.setdiff1d(rows, _rows_of(parts), assume_unique=True)
        return pieces

    def write(self, suite: Suite, inputs: np.ndarray, rows: np.ndarray, outputs: Outputs) -> None:
        """Add the model's new outputs for these rows to every store. They may end in padding."""
        real = {name: fetched(array)[: len(rows)] for name, array in outputs.items()}
        self._write(suite, StoredRows(rows, real, inputs[rows], self._writer), self.stores)

    @staticmethod
    def _write(suite: Suite, part: StoredRows, stores: Sequence[PredictionStore]) -> None:
        written = None
        for store in stores:
            written = store.write(suite.contexts.ids[part.rows], part, twin=written)

    def findings(self) -> StoreFindings:
        """What this host has found stale and has served."""
        return {
            "stores": sorted(self._stale_stores),
            "writers": sorted(self._stale_writers),
            "served": list(self._served),
        }

    def settle(self, findings: Sequence[StoreFindings]) -> bool:
        """Drop what any host has found stale. True if some host had already scored part of it."""
        stores = [position for host in findings for position in host["stores"]]
        writers = [writer for host in findings for writer in host["writers"]]
        served = [pair for host in findings for pair in host["served"]]
        if stores:
            writers += [writer for position, writer in served if position in stores]
            self._drop(stores, writers)
        return any(self._is_stale(position, writer) for position, writer in served)

    def restart(self) -> None:
        """Forget what was served, so that the benchmark can be scored again from the stores."""
        self._start()
        for store in self.stores:
            store.refresh()
