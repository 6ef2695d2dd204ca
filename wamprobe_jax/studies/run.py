"""From a study's name to its stored result."""

import dataclasses
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Final, Literal, TypedDict

from wamprobe_jax.catalog.studies import STUDIES
from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.hashing import digest, plain
from wamprobe_jax.core.paths import expanded
from wamprobe_jax.core.registry import import_object
from wamprobe_jax.runtime.config import anchored
from wamprobe_jax.runtime.lifecycle import RunSpec, attempting
from wamprobe_jax.storage import run_folder
from wamprobe_jax.storage.atomic import safe_name, write_json
from wamprobe_jax.storage.documents import checked, read_json, read_yaml, shipped_configs
from wamprobe_jax.storage.metadata_types import RunMetadata, RunStatus
from wamprobe_jax.storage.own_files import remove_files
from wamprobe_jax.studies.base import Estimate, Figure, Outcome, Progress, Row, Settings, Study

STUDY_VERSION: Final = 1
STUDY_FILE = "study.json"
_MAY_NAME_FILES = {
    *("model", "baselines", "benchmark", "families", "problem"),
    *("policy", "reward", "tracker"),
}
_PATHS = {"checkpoints", "outcomes", "scores_path", "blocks_path"}
# What a study resumes from. It is removed whole, so it has a name that no one else would choose.
_WORK = ".wamprobe-resume"


class StoredCurve(TypedDict):
    name: str
    x: Sequence[float | None]
    y: Sequence[Estimate | None]
    line: bool


class StoredFigure(TypedDict):
    name: str
    caption: str
    x_title: str
    y_title: str
    curves: list[StoredCurve]
    log_x: bool
    diagonal: bool


class StudyDocument(TypedDict):
    """study.json"""

    schema_version: Literal[1]
    name: str
    question: str
    settings: dict[str, Any]
    failure_count: int
    findings: list[list[str]]
    """Each claim with its evidence."""
    notes: list[str]
    tables: dict[str, list[Row]]
    figures: list[StoredFigure]


def _stored_figure(figure: Figure) -> StoredFigure:
    return {
        "name": figure.name,
        "caption": figure.caption,
        "x_title": figure.x_title,
        "y_title": figure.y_title,
        "curves": [
            {"name": curve.name, "x": curve.x, "y": curve.y, "line": curve.line}
            for curve in figure.curves
        ],
        "log_x": figure.log_x,
        "diagonal": figure.diagonal,
    }


@dataclasses.dataclass
class StudyResult:
    """A finished study: its settings, what it found, and where it is stored."""

    name: str
    question: str
    settings: dict[str, Any]
    outcome: Outcome
    metadata: RunMetadata
    folder: Path | None
    failure_count: int = 0

    def _repr_html_(self) -> str:
        return import_object("wamprobe_jax.reporting.display:study_html")(self)

    @property
    def document(self) -> StudyDocument:
        """What `study.json` holds."""
        outcome = self.outcome
        document: StudyDocument = {
            "schema_version": STUDY_VERSION,
            "name": self.name,
            "question": self.question,
            "settings": self.settings,
            "failure_count": self.failure_count,
            "findings": [list(finding) for finding in outcome.findings],
            "notes": outcome.notes,
            "tables": {table.name: [dict(row) for row in table.rows] for table in outcome.tables},
            "figures": [_stored_figure(figure) for figure in outcome.figures],
        }
        return plain(document)


def _users_keys(file: Path) -> dict[str, Any]:
    """A user's config, with the files that it names taken from its folder."""
    keys = read_yaml(file)
    if "hypothesis" not in keys:
        raise InputError(f"{file} needs a `hypothesis`: say what you expect before you look.")
    for key in _MAY_NAME_FILES & set(keys):
        keys[key] = _beside(file, keys[key])
    for key in _PATHS & set(keys):
        if isinstance(keys[key], str):
            keys[key] = file.resolve().parent / expanded(keys[key])
    if isinstance(named := keys.get("policy"), dict):
        keys["policy"] = {key: _beside(file, entry) for key, entry in named.items()}
    return keys


def _settings(name: str, study: Study, file: Path | None, flags: dict[str, Any]) -> Settings:
    """The shipped configs, under the user's file, under the flags."""
    from_file = {} if file is None else _users_keys(file)
    variant = study.variant(from_file | flags) if study.variant else None
    shipped, data = shipped_configs("studies"), dict[str, Any]()
    for layer in (name, variant):
        data |= read_yaml(shipped[layer]) if layer in shipped else {}
    if file is not None:
        data |= from_file
        checked(study.settings, data, file)
    for key in flags:
        if key not in study.settings.model_fields:
            raise InputError(f"The study {name} has no setting {key!r}.")
    return checked(study.settings, data | flags, "Options")


def _beside(file: Path, entry: Any) -> Any:
    """An entry of a config, with the files that it names taken from the config's folder."""
    if isinstance(entry, list):
        return [_beside(file, item) for item in entry]
    if isinstance(entry, str):
        return _beside(file, {"source": entry})["source"]
    if isinstance(entry, dict) and "model" in entry:
        return entry | {"model": _beside(file, entry["model"])}
    return anchored(entry, file.resolve().parent) if isinstance(entry, dict) else entry


def _remove_earlier_study(folder: Path) -> None:
    """Remove only the files that an earlier `study.json` lists, as the user may have more."""
    try:
        earlier = read_json(folder / STUDY_FILE, version=STUDY_VERSION)
        tables = [f"tables/{safe_name(name)}.csv" for name in earlier["tables"]]
        figures = [f"figures/{safe_name(figure['name'])}.svg" for figure in earlier["figures"]]
    except (InputError, KeyError, TypeError):
        return
    remove_files(folder, [*tables, *figures, STUDY_FILE])


def _remove_work(folder: Path) -> None:
    shutil.rmtree(folder / _WORK, ignore_errors=True)


def _trained_elsewhere(journal: Progress) -> list[tuple[str, str]]:
    """One finding for all the models that share a training environment."""
    names: dict[str, list[str]] = {}
    for name, words in journal.elsewhere.items():
        names.setdefault(words, []).append(name)
    return [
        (
            f"{models[0]} was {words}."
            if len(models) == 1
            else f"{len(models)} models were {words}.",
            f"These figures say little of a model outside its environment: {', '.join(models)}.",
        )
        for words, models in names.items()
    ]


def run_study(
    name: str,
    *,
    config: str | Path | None = None,
    output: str | Path | None = None,
    overwrite: bool = False,
    progress: Callable[[str, int, int], None] | None = None,
    write: Callable[[StudyResult], object] | None = None,
    **flags: Any,
) -> StudyResult:
    """Conduct the study of this name, and store it under `output` if that is given.

    `flags` override keys of the config. None means not given. `write` writes the reports.
    """
    entry = STUDIES[name]
    study: Study = import_object(entry.factory)
    flags = {key: value for key, value in flags.items() if value is not None}
    settings = _settings(name, study, None if config is None else Path(config), flags)
    shown = plain(settings.model_dump(mode="json", fallback=lambda x: f"<{type(x).__name__}>"))
    doubt = "a finished study keeps no record of whether its models and data have changed"
    spec = RunSpec(digest([name, shown]), config=shown, metadata={}, doubt=doubt)
    folder = None if output is None else Path(output)
    settings.check()
    journal = Progress(progress, work=folder and folder / _WORK)
    with attempting(spec, folder, overwrite=overwrite) as attempt, journal.at_end:
        if folder is not None:
            _remove_earlier_study(folder)
            if overwrite:
                _remove_work(folder)
        outcome = study.conduct(settings, journal)
        outcome.findings[:0] = _trained_elsewhere(journal)
        outcome.findings += [
            (f"{model} had {count:,} {what}.", "Its figures here cover only the rest.")
            for (model, what), count in journal.trouble.items()
            if count
        ]
        failures = sum(n for (_, what), n in journal.trouble.items() if what.startswith("failed"))
        failures += outcome.unmeasured + outcome.failures
        metadata = attempt.final_metadata()
        result = StudyResult(name, entry.summary, shown, outcome, metadata, folder, failures)
        if folder is not None:
            write_json(folder / STUDY_FILE, result.document)
            if write:
                write(result)
            status: RunStatus = "partial" if outcome.unmeasured else "complete"
            run_folder.write_metadata(folder, metadata, status)
            if status == "complete":
                _remove_work(folder)
    return result
