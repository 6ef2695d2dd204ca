"""What a run gives: in memory, and as a folder."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Final, Generic, TypeVar

import pyarrow as pa

from wamprobe_jax.core.printable import printable_lines
from wamprobe_jax.core.registry import import_object
from wamprobe_jax.storage import run_folder
from wamprobe_jax.storage.atomic import write_json
from wamprobe_jax.storage.documents import read_json
from wamprobe_jax.storage.metadata_types import RunMetadata, RunStatus
from wamprobe_jax.storage.tables import read_table, write_table

RESULT_VERSION: Final = 1


SummaryType = TypeVar("SummaryType", bound=Mapping[str, Any])


def verdict_sentence(model: Mapping[str, Any]) -> str:
    """The verdict of a model in a summary, which says if it was trained on another environment."""
    sentence, elsewhere = model["verdict"]["sentence"], model["verdict"].get("elsewhere")
    return f"{sentence} ({elsewhere})" if elsewhere else sentence


def elsewhere_notes(results: Mapping[str, Mapping[str, Any]]) -> list[str]:
    """A sentence for each model of a summary's results that was trained on another environment."""
    notes = (
        f"{name} was {words}, so these scores do not show how good it is where it was trained."
        for models in results.values()
        for name, model in models.items()
        if (words := model["verdict"].get("elsewhere"))
    )
    return list(dict.fromkeys(notes))


@dataclass(repr=False)
class Result(Generic[SummaryType]):
    """A run's verdicts, intervals and tables. docs/reference/results.md describes every field.

    `summary` is a typed dictionary: a `Summary`, or from `mpc` an `MpcSummary`.
    """

    summary: SummaryType
    comparisons: dict[str, Any]
    examples: dict[str, Any]
    per_context: pa.Table
    per_branch: pa.Table | None
    metadata: RunMetadata = field(default_factory=RunMetadata)
    folder: Path | None = None
    per_step: pa.Table | None = None

    @property
    def failure_count(self) -> int:
        """How many contexts failed, over all benchmarks and models."""
        by_model = self.summary["results"].values()
        return sum(model["failure_count"] for models in by_model for model in models.values())

    def scalars(self) -> dict[str, float]:
        """Each metric's mean as `BENCHMARK/MODEL/METRIC`, for a logger, if it is defined."""
        return {
            f"{benchmark}/{name}/{metric}": float(entry["mean"])
            for benchmark, models in self.summary["results"].items()
            for name, model in models.items()
            for metric, entry in model["metrics"].items()
            if entry.get("mean") is not None
        }

    def __repr__(self) -> str:
        verdicts = {
            benchmark: {name: verdict_sentence(model) for name, model in models.items()}
            for benchmark, models in self.summary["results"].items()
        }
        return printable_lines(f"Result({json.dumps(verdicts, indent=2, ensure_ascii=False)})")

    def _repr_html_(self) -> str:
        return import_object("wamprobe_jax.reporting.display:result_html")(self)

    def save(self, folder: Path) -> None:
        """Write the result files into a folder that this process has claimed."""
        write_table(folder / "per_context", self.per_context)
        if self.per_branch is not None:
            write_table(folder / "per_branch", self.per_branch)
        if self.per_step is not None:
            write_table(folder / "per_step", self.per_step)
        write_json(folder / "examples.json", self.examples, indent=None)
        write_json(folder / "comparisons.json", self.comparisons)
        write_json(folder / "summary.json", self.summary)
        status: RunStatus = "partial" if self.summary["partial"] else "complete"
        run_folder.write_metadata(folder, self.metadata, status)

    @classmethod
    def load(cls: type["Result[Any]"], folder: str | Path) -> "Result[Any]":
        """A stored run, after checking every result file against its recorded hash."""
        folder = Path(folder)
        folder = folder.parent if folder.name == "summary.json" else folder
        metadata = run_folder.verified_metadata(folder)
        summary, comparisons, examples = (
            read_json(folder / f"{name}.json", version=RESULT_VERSION)
            for name in ("summary", "comparisons", "examples")
        )
        per_branch, per_step = (
            read_table(folder / name) if f"{name}.parquet" in metadata["files"] else None
            for name in ("per_branch", "per_step")
        )
        per_context = read_table(folder / "per_context")
        return cls(
            summary, comparisons, examples, per_context, per_branch, metadata, folder, per_step
        )


def stacked(tables: Sequence[pa.Table]) -> pa.Table:
    """One table, with nulls where a model has no such column."""
    return pa.concat_tables(tables, promote_options="permissive")
