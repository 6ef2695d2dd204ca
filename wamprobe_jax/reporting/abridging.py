"""Keeps a page under its limit of size, and says what that left out.

Nothing on a page grows with contexts or episodes. Models, tasks, metrics and pictures do, so each
has a limit, and the limits are halved until the page fits.
"""

import dataclasses
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

from wamprobe_jax.reporting import glossary
from wamprobe_jax.reporting.document import Block, Gallery, Paragraph, Section, Table
from wamprobe_jax.reporting.glossary import GROUPS, Json
from wamprobe_jax.runtime.result import Result

MAX_PAGE_BYTES = 4_900_000
_FEW_ROWS = 256
T = TypeVar("T")


class Limits(NamedTuple):
    """The most that a page shows of each kind of thing."""

    parts: int = 256
    """Benchmarks in a run, pairs in a comparison, or blocks of one kind in a section."""
    models: int = 256
    """On one benchmark."""
    metrics: int = 1024
    rows: int = 1024
    """In one table, in a benchmark's comparisons, or in its breakdown by task over all models."""
    picture_bytes: int = 3_000_000

    def halved(self) -> "Limits":
        """The next limits to try. Rows and pictures go first, as a whole model is missed more."""
        less = Limits(*(max(1, most // 2) for most in self))
        if self.rows > _FEW_ROWS:
            return self._replace(rows=less.rows, picture_bytes=less.picture_bytes)
        return less


@dataclass
class Abridger:
    """Cuts a run or a document to its limits, and counts what it leaves out."""

    limits: Limits
    left_out: Counter[str] = field(default_factory=Counter)
    picture_bytes: int = 0

    def _first(self, items: Sequence[T], most: int, what: str) -> Sequence[T]:
        self.left_out[what] += max(0, len(items) - most)
        return items[:most]

    def _first_keys(self, items: Mapping[str, T], most: int, what: str) -> dict[str, T]:
        return dict(self._first(list(items.items()), most, what))

    def _affords(self, size: int, what: str) -> bool:
        """Whether a picture fits. Once one does not, no later one does, so there are no gaps."""
        self.picture_bytes += size
        fits = self.picture_bytes <= self.limits.picture_bytes
        self.left_out[what] += not fits
        return fits

    def _models(self, models: glossary.Models) -> dict[str, Any]:
        """The models and metrics that fit. The user's and the headlines are the last to go."""
        limits = self.limits
        models = self._first_keys(glossary.users_first(models), limits.models, "models")
        names = glossary.metric_names(models)
        by_rank = list(dict.fromkeys([*glossary.headlines(names), *names]))
        metrics = set(self._first(by_rank, limits.metrics, "metrics"))
        most = max(2, limits.rows // max(1, len(models)))

        def shown(entries: Json) -> dict[str, Any]:
            return {name: entry for name, entry in entries.items() if name in metrics}

        kept = {
            name: {**model, "metrics": shown(model["metrics"])} for name, model in models.items()
        }
        for kind in GROUPS:
            labels = dict.fromkeys(
                k for model in models.values() for k in model.get(f"by_{kind}", {})
            )
            labels = self._first_keys(labels, most, f"{kind}s")
            for model in kept.values():
                groups = model.get(f"by_{kind}", {})
                model[f"by_{kind}"] = {key: shown(groups[key]) for key in labels if key in groups}
        return kept

    def _examples(self, examples: Json, models: Iterable[str]) -> dict[str, Any]:
        """The examples that fit. Every model gets a first film strip before any gets a second."""
        kept = {
            name: {k: {**e} for k, e in examples[name].items()}
            for name in models
            if name in examples
        }
        shown = [example for by_kind in kept.values() for example in by_kind.values()]
        strips = [(n, e, strip) for e in shown for n, strip in enumerate(e.pop("strips", ()))]
        for _, example, strip in sorted(strips, key=lambda entry: entry[0]):
            if self._affords(len(strip["truth"]) + len(strip["predicted"]), "film strips"):
                example.setdefault("strips", []).append(strip)
        return kept

    def result(self, result: Result) -> Result:
        """Cut a run before its document is built, which would otherwise take too long."""
        chosen = self._first_keys(result.summary["results"], self.limits.parts, "benchmarks")
        results = {name: self._models(models) for name, models in chosen.items()}
        compared: dict[str, list[Any]] = {name: [] for name in results}
        for row in result.comparisons["comparisons"]:
            models = results.get(row["benchmark"], {})
            if all(row["metric"] in models.get(row[side], {}).get("metrics", ()) for side in "ab"):
                compared[row["benchmark"]].append(row)
        rows = [
            row
            for on_benchmark in compared.values()
            for row in self._first(
                sorted(on_benchmark, key=lambda row: row["exploratory"]),
                self.limits.rows,
                "comparisons",
            )
        ]
        stored = result.examples["examples"]
        examples = {
            name: self._examples(stored.get(name, {}), shown_models)
            for name, shown_models in results.items()
        }
        notes = self._first(result.summary["notes"], self.limits.parts, "notes")
        return dataclasses.replace(
            result,
            summary={**result.summary, "results": results, "notes": notes},
            comparisons={"comparisons": rows},
            examples={"examples": examples},
        )

    def blocks(self, blocks: Iterable[Block]) -> list[Block]:
        """The first few blocks of each kind in every section, and the figures that fit."""
        kept, seen = [], Counter[str]()
        for block in blocks:
            kind = _kind(block)
            seen[kind] += 1
            if seen[kind] > self.limits.parts:
                self.left_out[kind] += 1
                continue
            if isinstance(block, Section):
                notes = self._first(block.notes, self.limits.parts, "notes")
                block = block._replace(notes=notes, blocks=self.blocks(block.blocks))
            elif isinstance(block, Gallery):
                fit = [f for f in block.figures if self._affords(sum(map(len, f.pictures)), kind)]
                block = block._replace(figures=fit)
            kept.append(block)
        return kept

    def warnings(self) -> Iterator[Paragraph]:
        """A warning that counts what was left out, if anything was."""
        if counts := ", ".join(f"{what}: {count:,}" for what, count in (+self.left_out).items()):
            text = f"To stay small, this page leaves out some of the result ({counts})."
            yield Paragraph(f"{text} The result's JSON files hold everything.", "warning")


def _kind(block: Block) -> str:
    match block:
        case Section():
            return f"{block.kind}s"
        case Paragraph():
            return f"{block.tone}s" if block.tone in ("finding", "warning") else "notes"
    return "tables" if isinstance(block, Table) else "figures"


def fitted(render: Callable[[Abridger], Iterator[str]]) -> str:
    """The fullest page that fits. A rendering is given up as soon as it is too large."""
    limits = Limits()
    while limits != limits.halved():
        pieces, size = [], 0
        for piece in render(Abridger(limits)):
            pieces.append(piece)
            size += len(piece.encode())
            if size > MAX_PAGE_BYTES:
                break
        else:
            return "".join(pieces)
        limits = limits.halved()
    return "".join(render(Abridger(limits)))
