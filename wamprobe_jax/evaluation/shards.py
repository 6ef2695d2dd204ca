"""Every model's scores on one span of contexts, as a file.

Shards carry a host's work to the leader, and let a run that saves no predictions resume. They are
named by the contexts' positions, so any number of hosts or devices can use them.
"""

import json
import logging
import re
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from wamprobe_jax.core.hashing import plain
from wamprobe_jax.evaluation.collection import ContextTable, ModelScores, TablePiece
from wamprobe_jax.evaluation.predict.outputs import RETRIED, Failure
from wamprobe_jax.evaluation.spans import merged, within
from wamprobe_jax.evaluation.spot_checks import Sketches
from wamprobe_jax.evaluation.variety import ContextTraits
from wamprobe_jax.storage.archives import DamagedFileError, read_archive, write_archive

log = logging.getLogger(__name__)
FOLDER, SHARD_VERSION, SHARD_SECONDS = "shards", 2, 30


def _failures_in(failures: dict[int, Failure], span: range) -> list[Any]:
    return [[row, *failure] for row, failure in failures.items() if row in span]


def _failures_of(rows: list[Any]) -> dict[int, Failure]:
    return {row: Failure(kind, message) for row, kind, message in rows}


def _sampled(entries: Sequence[Sequence[np.ndarray]], span: range) -> list[np.ndarray]:
    """Entries of (positions, arrays...), joined and cut to the span."""
    columns = [np.concatenate(column) for column in zip(*entries, strict=True)]
    return [c[(columns[0] >= span.start) & (columns[0] < span.stop)] for c in columns]


def _packed_table(table: ContextTable, span: range) -> dict[str, Any]:
    piece, sink = table.piece(span), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, piece.contexts.schema) as stream:
        stream.write_table(piece.contexts)
    return {
        "contexts": np.frombuffer(sink.getvalue(), np.uint8),
        "branches": piece.branches,
        "unstable": _failures_in(table.unstable, span),
        "variety": [[row, *traits] for row, traits in table.variety.traits.items() if row in span],
    }


def _packed_scores(scores: ModelScores, span: range) -> dict[str, Any]:
    """One model's scores on a span, as nested data and arrays."""
    places = slice(span.start, span.stop)
    return {
        "status": scores.status[places],
        "values": {name: values[places] for name, values in scores.values.items()},
        "branches": {name: values[places] for name, values in scores.branches.items()},
        "sums": {name: sums[places] for name, sums in scores.sums.items()},
        "failures": _failures_in(scores.failures, span),
        "totals": scores.total(span),
        "rows": {
            name: [list(batches[0][1]), _sampled([(at, *x.values()) for at, x in batches], span)]
            for name, batches in scores.rows.items()
            if batches
        },
        "patterns": _sampled(scores.patterns, span),
        "efficiency": scores.efficiency,
        "examples": scores.examples,
        "witnesses": [item for item in scores.spot_checks.sketches.items() if item[0] in span],
    }


def _unpack_scores(scores: ModelScores, span: range, packed: dict[str, Any]) -> None:
    """Add what `_packed_scores` gave to a model's scores."""
    places = slice(span.start, span.stop)
    scores.status[places] = packed["status"]
    for kind in ("values", "branches"):
        for name, values in packed[kind].items():
            getattr(scores, kind)[name][places] = values
    for name, sums in packed.get("sums", {}).items():
        scores.put_sums(name, places, sums)
    scores.failures |= _failures_of(packed["failures"])
    scores.totals.append((span.start, packed["totals"]))
    for name, (keys, (positions, *inputs)) in packed["rows"].items():
        scores.rows[name].append((positions, dict(zip(keys, inputs, strict=True))))
    if packed["patterns"]:
        scores.patterns.append(tuple(packed["patterns"]))
    scores.efficiency = scores.efficiency or packed["efficiency"]
    for kind, example in packed["examples"].items():
        kept = scores.examples.setdefault(kind, example)
        if kind == "worst" and example["value"] > kept["value"]:
            scores.examples[kind] = example


def _write(path: Path, content: Any, key: str) -> None:
    """Nested data as JSON, with its arrays beside it."""
    arrays: dict[str, np.ndarray] = {}

    def aside(value: Any) -> Any:
        if not isinstance(value, np.ndarray):
            return plain(value)
        name = str(len(arrays))
        arrays[name] = value
        return {"$array": name}

    text = json.dumps(content, default=aside)
    write_archive(path, {**arrays, "content": np.frombuffer(text.encode(), np.uint8)}, key=key)


def _read(path: Path, key: str) -> Any:
    arrays = read_archive(path, key=key)
    return json.loads(
        arrays["content"].tobytes(),
        object_hook=lambda entry: arrays[entry["$array"]] if "$array" in entry else entry,
    )


class Shards:
    """Writes and reads the shards of one benchmark. `key` hashes all that decides a score."""

    def __init__(
        self,
        folder: Path,
        key: str,
        table: ContextTable,
        models: Sequence[ModelScores],
        seconds: float,
    ) -> None:
        self._folder, self._key, self._table, self._models = folder, key, table, models
        self._seconds, self._saved_at = seconds, time.monotonic()
        self._unsaved: list[range] = []
        self.written: list[range] = []

    def _place(self, span: range) -> tuple[Path, str]:
        name = f"{span.start:09}-{span.stop:09}"
        return self._folder / f"{name}.npz", f"{SHARD_VERSION} {self._key} {name}"

    def scored(self, span: range) -> None:
        """Note that every model has scored these contexts, and save them if it is time."""
        self._unsaved.append(span)
        if time.monotonic() - self._saved_at >= self._seconds:
            self.save()

    def save(self) -> None:
        """Write every span that was scored since the last call."""
        for span in merged(self._unsaved):
            models = [_packed_scores(scores, span) for scores in self._models]
            path, key = self._place(span)
            _write(path, {**_packed_table(self._table, span), "models": models}, key)
            self.written.append(span)
        self._unsaved, self._saved_at = [], time.monotonic()

    def _unpack(self, span: range, packed: dict[str, Any]) -> None:
        contexts = pa.ipc.open_stream(pa.py_buffer(packed["contexts"])).read_all()
        self._table.put(span.start, TablePiece(contexts, packed["branches"]))
        self._table.unstable |= _failures_of(packed["unstable"])
        self._table.variety.traits |= {
            row: ContextTraits(*traits) for row, *traits in packed.get("variety", ())
        }
        for scores, of_model in zip(self._models, packed["models"], strict=True):
            _unpack_scores(scores, span, of_model)

    def load(self, span: range) -> None:
        """Add a shard that another host has just written."""
        self._unpack(span, _read(*self._place(span)))

    def resume(self, why_stale: Callable[[list[range], list[Sketches]], str | None]) -> list[range]:
        """Add the shards of earlier attempts, unless they are stale.

        `why_stale` is given their contexts, and each model's spot checks.
        """
        earlier = self._earlier()
        sketches: list[Sketches] = [
            dict(item for packed in earlier.values() for item in packed["models"][n]["witnesses"])
            for n in range(len(self._models))
        ]
        if earlier and (reason := why_stale(list(earlier), sketches)):
            message = "The scores in %s are stale: %s. They are dropped, and made again."
            log.warning(message, self._folder, reason)
            for span in earlier:
                self._place(span)[0].unlink(missing_ok=True)
            return []
        for span, packed in earlier.items():
            self._unpack(span, packed)
        return merged(list(earlier))

    def _earlier(self) -> dict[range, dict[str, Any]]:
        """The shards of earlier attempts, but for those in which a model's call failed."""
        done: dict[range, dict[str, Any]] = {}
        for path in sorted(self._folder.glob("*.npz")):
            if not (ends := re.fullmatch(r"(\d{9})-(\d{9})", path.stem)):
                continue
            span = range(int(ends[1]), int(ends[2]))
            try:
                packed = _read(*self._place(span))
            except DamagedFileError as error:
                log.warning("%s Its contexts will be scored again.", error)
                path.unlink(missing_ok=True)
                continue
            kinds = {kind for of_model in packed["models"] for _, kind, _ in of_model["failures"]}
            if kinds.intersection(RETRIED) or within(list(done)[-1:], span.start, span.stop):
                path.unlink(missing_ok=True)
                continue
            done[span] = packed
        return done
