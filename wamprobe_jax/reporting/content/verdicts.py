"""A run's verdicts, and the tests that they rest on."""

from collections.abc import Iterator, Sequence

from wamprobe_jax.evaluation.summary.verdicts import BY_DIRECTION
from wamprobe_jax.reporting.charts import panels
from wamprobe_jax.reporting.document import Block, Paragraph, Section, Table
from wamprobe_jax.reporting.glossary import Json, Models, failed_tests, is_baseline, marked
from wamprobe_jax.reporting.text import SKIPPED
from wamprobe_jax.runtime.result import verdict_sentence

_WORST_FIRST = ("failed", "unclear", "passed", "not_run")
_MARKS = {"failed": " ✗", "unclear": " ?"}
_COLUMNS = {
    "size": "size",
    "timing": "steps late",
    "untouched": "untouched",
    "offset": "offset",
    "drift": "drift",
    "accuracy": "error",
}
_KEY = (
    "Shares of the true motion, for the worst part of the state. A right model has a size of 1 "
    "and 0 elsewhere, and copy-last has an error of 1. ✗ fails, and ? is unclear."
)
_DIRECTION_ALONE = (
    "An earlier release gave this verdict, from direction alone. Score the model again to test "
    "its size, timing and accuracy too."
)


def _tests(model: Json) -> Sequence[Json]:
    """The tests behind a model's verdict. Results of earlier releases list none."""
    return model["verdict"].get("tests", ())


def _is_untested(model: Json) -> bool:
    return model["verdict"]["code"] == "follows" and not _tests(model)


def _cell(model: Json, kind: str) -> str:
    """The value of a model's worst test of one kind, with a mark unless it passed."""
    ideal = float(kind == "size")
    alike = [t for t in _tests(model) if t["name"].startswith(kind) and t["status"] != "not_run"]
    if not alike:
        return SKIPPED
    worst = min(alike, key=lambda t: (_WORST_FIRST.index(t["status"]), -abs(t["value"] - ideal)))
    spec = "z.3g" if worst["value"] > 99 else "z.2f"
    value = format(worst["value"], "g" if kind == "timing" else spec)
    return value + _MARKS.get(worst["status"], "")


def main_tests(models: Models) -> list[Block]:
    """The numbers of the main tests beside direction, for each model that took any."""
    rows = [
        [marked(name, model), *cells]
        for name, model in models.items()
        if set(cells := [_cell(model, kind) for kind in _COLUMNS]) != {SKIPPED}
    ]
    return [Table("", ["model", *_COLUMNS.values()], rows, note=_KEY)] if rows else []


def sentences(models: Models) -> Iterator[Paragraph]:
    """Each verdict with its test, with whatever else failed, and with what was compared."""
    for name, model in models.items():
        verdict = model["verdict"]
        details = [f"{verdict['test']}."]
        if len(failed := failed_tests(model)) > 1 and verdict["code"] not in BY_DIRECTION:
            details.append(f"It fails {', '.join(failed)}.")
        if _is_untested(model):
            details.append(_DIRECTION_ALONE)
        if verdict.get("basis", "states") != "states":
            details.append(f"Judged on {verdict['basis']}.")
        yield Paragraph(f"{verdict_sentence(model)}:", lead=name, details=details)


def every_test(model: Json, title: str = "") -> Table:
    """All the tests behind a model's verdict, with those that failed first."""
    tests = sorted(_tests(model), key=lambda test: _WORST_FIRST.index(test["status"]))
    rows = [[test["name"], test["status"].replace("_", " "), test["detail"]] for test in tests]
    note = f"Judged on {model['verdict']['basis']}." if rows else ""
    return Table(title, ["test", "outcome", "evidence"], rows, 3, note)


def in_report(models: Models) -> Section:
    """The section with every verdict's tests. A user's model that fails one starts open."""
    folds = [
        Section(
            marked(name, model),
            [every_test(model)],
            fold="open" if failed_tests(model) and not is_baseline(name, model) else "closed",
            aside=panels.verdict(model),
        )
        for name, model in models.items()
    ]
    untested = [
        Paragraph(_DIRECTION_ALONE, lead=f"{name}:")
        for name, model in models.items()
        if _is_untested(model)
    ]
    return Section("What the verdicts rest on", [*untested, *main_tests(models), *folds])
