"""Keeps a page under its limit of size, and says what that left out.

Nothing on a page grows with contexts or episodes. Models, tasks, metrics and pictures do, so a page
has room for so many of each, and the room is halved until the page fits.
"""

import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from wamprobe_jax.reporting.content import glossary
from wamprobe_jax.reporting.document import Section, Sheet
from wamprobe_jax.runtime.result import Result

MAX_PAGE_BYTES = 4_900_000
_FEW_ROWS = 256
_GROUPS = ("task", "split", "phase")
T = TypeVar("T")


class Room(NamedTuple):
    """The most that is shown."""

    parts: int = 256
    """Benchmarks in a run, pairs in a comparison, or sections, notes and findings."""
    models: int = 256
    """On one benchmark. Also the tables in a section."""
    metrics: int = 1024
    rows: int = 1024
    """In one table, in a benchmark's comparisons, or in its breakdown by task over all models."""
    picture_bytes: int = 3_000_000

    def halved(self) -> "Room":
        """Rows and pictures go first, since a reader misses a whole model more."""
        less = Room(*(max(1, most // 2) for most in self))
        if self.rows > _FEW_ROWS:
            return self._replace(rows=less.rows, picture_bytes=less.picture_bytes)
        return less


@dataclass
class Abridger:
    room: Room
    left_out: dict[str, int] = field(default_factory=dict)
    spent: int = 0

    def _note(self, what: str, count: int) -> None:
        if count > 0:
            self.left_out[what] = self.left_out.get(what, 0) + count

    def first(self, items: Sequence[T], most: int, what: str) -> Sequence[T]:
        self._note(what, len(items) - most)
        return items[:most]

    def _first_keys(self, items: Mapping[str, T], most: int, what: str) -> dict[str, T]:
        self._note(what, len(items) - most)
        return dict(itertools.islice(items.items(), most))

    def _affords(self, size: int, what: str) -> bool:
        fits = self.spent + size <= self.room.picture_bytes
        self.spent += size * fits
        self._note(what, not fits)
        return fits

    def _models(self, models: glossary.Models) -> dict[str, Any]:
        """The user's models and the headline metrics are the last to go."""
        room = self.room
        models = self._first_keys(glossary.own_first(models), room.models, "models")
        names = glossary.metric_names(models)
        by_rank = list(dict.fromkeys([*glossary.headlines(names), *names]))
        metrics = set(self.first(by_rank, room.metrics, "metrics"))
        most = max(2, room.rows // max(1, len(models)))

        def shown(entries: Mapping[str, Any]) -> dict[str, Any]:
            return {name: entry for name, entry in entries.items() if name in metrics}

        kept = {name: {**own, "metrics": shown(own["metrics"])} for name, own in models.items()}
        for kind in _GROUPS:
            labels = dict.fromkeys(k for own in models.values() for k in own.get(f"by_{kind}", {}))
            labels = self._first_keys(labels, most, f"{kind}s")
            for own in kept.values():
                groups = own.get(f"by_{kind}", {})
                own[f"by_{kind}"] = {key: shown(groups[key]) for key in labels if key in groups}
        return kept

    def _examples(self, examples: Mapping[str, Any], models: Iterable[str]) -> dict[str, Any]:
        """Every model gets its first film strip before any gets a second."""
        kept = {
            name: {kind: {**own, "strips": []} for kind, own in examples[name].items()}
            for name in models
            if name in examples
        }
        strips = [
            (place, name, kind, strip)
            for name in kept
            for kind, own in examples[name].items()
            for place, strip in enumerate(own.get("strips", []))
        ]
        for place, name, kind, strip in sorted(strips, key=lambda own: own[0]):
            if self._affords(len(strip["truth"]) + len(strip["predicted"]), "film strips"):
                own = kept[name][kind]
                own["strips"].append({**strip, "branch": own["branches"][place]})
        return kept

    def result(self, result: Result) -> Result:
        chosen = self._first_keys(result.summary["results"], self.room.parts, "benchmarks")
        results = {name: self._models(models) for name, models in chosen.items()}
        compared: dict[str, list[Any]] = {name: [] for name in results}
        for row in result.comparisons["comparisons"]:
            models = results.get(row["benchmark"], {})
            if all(row["metric"] in models.get(row[side], {}).get("metrics", ()) for side in "ab"):
                compared[row["benchmark"]].append(row)
        rows = [
            row
            for own in compared.values()
            for row in self.first(
                sorted(own, key=lambda row: row["exploratory"]), self.room.rows, "comparisons"
            )
        ]
        stored = result.examples["examples"]
        examples = {
            name: self._examples(stored.get(name, {}), own) for name, own in results.items()
        }
        notes = self.first(result.summary["notes"], self.room.parts, "notes")
        return dataclasses.replace(
            result,
            summary={**result.summary, "results": results, "notes": notes},
            comparisons={"comparisons": rows},
            examples={"examples": examples},
        )

    def comparison(self, document: Mapping[str, Any]) -> dict[str, Any]:
        room = self.room
        pairs = [
            {**pair, "comparisons": self.first(pair["comparisons"], room.metrics, "comparisons")}
            for pair in self.first(document["pairs"], room.parts, "pairs")
        ]
        faults = [fault for fault in document["regressions"] if fault["kind"] != "worse"]
        return {
            **document,
            "pairs": pairs,
            "regressions": self.first(faults, room.parts, "regressions"),
            "notes": self.first(document["notes"], room.parts, "notes"),
        }

    def _section(self, section: Section) -> Section:
        return section._replace(
            notes=self.first(section.notes, self.room.parts, "notes"),
            tables=self.first(section.tables, self.room.models, "tables"),
            figures=[own for own in section.figures if self._affords(len(own[1]), "figures")],
            strips=[
                own for own in section.strips if self._affords(sum(map(len, own[1])), "figures")
            ],
        )

    def sheet(self, sheet: Sheet) -> Sheet:
        most = self.room.parts
        return sheet._replace(
            lead=self.first(sheet.lead, most, "notes"),
            findings=self.first(sheet.findings, most, "findings"),
            sections=[self._section(own) for own in self.first(sheet.sections, most, "sections")],
        )

    def said(self) -> str:
        """Nothing, if everything is shown."""
        counts = ", ".join(f"{what}: {count:,}" for what, count in self.left_out.items())
        return counts and (
            f"To stay small, this page leaves out some of the result ({counts}). "
            "The result's JSON files hold everything."
        )


def fitted(render: Callable[[Abridger], Iterator[str]]) -> str:
    """The fullest page that fits. A rendering is given up as soon as it is too large."""
    room = Room()
    while room != room.halved():
        pieces, size = [], 0
        for piece in render(Abridger(room)):
            pieces.append(piece)
            if (size := size + len(piece.encode())) > MAX_PAGE_BYTES:
                break
        else:
            return "".join(pieces)
        room = room.halved()
    return "".join(render(Abridger(room)))
