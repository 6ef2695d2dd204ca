"""The reports of `compare`. Each takes what comparison.json holds."""

from collections.abc import Iterator

from wamprobe_jax.reporting import glossary
from wamprobe_jax.reporting.content import horizon, tables
from wamprobe_jax.reporting.document import (
    Block,
    Document,
    Paragraph,
    Records,
    Section,
    Table,
    faint,
)
from wamprobe_jax.reporting.text import counted, number
from wamprobe_jax.storage.comparison_types import (
    SIDES,
    ComparisonDocument,
    MetricComparison,
    PairComparison,
    Side,
)

_OUTCOMES = {
    "better": "better",
    "worse": "worse",
    "same": "within the margin",
    "unclear": "not clearly different",
}


def _side_names(stored: ComparisonDocument, side: Side) -> str:
    runs = [run["run"] for run in stored[side]]
    return ", ".join(runs) + (f" ({len(runs)} training seeds)" if len(runs) > 1 else "")


def _sides(stored: ComparisonDocument) -> list[Block]:
    return [Paragraph(_side_names(stored, side), lead=f"{side}:") for side in SIDES]


def _title(pair: PairComparison) -> str:
    return f"{pair['benchmark']}: {pair['b']} (b) against {pair['a']} (a)"


def _counts(stored: ComparisonDocument, pair: PairComparison) -> str:
    a, b = (", ".join(map(str, pair["failed"][side])) for side in SIDES)
    row, lost = ("episode", "Unstable") if stored["kind"] == "mpc" else ("context", "Failed")
    return (
        f"{counted(pair['contexts'], row)}, weighted equally whatever their task, and "
        f"resampled by {pair['resampled_by']}. "
        + (f"Success: {names}. " if (names := glossary.criteria(pair["tasks"])) else "")
        + f"{lost}: {a} in a, and {b} in b."
    )


def _margins(stored: ComparisonDocument) -> str:
    given = {"*": 0, **stored["settings"]["margins"]}
    usual = f"{given.pop('*'):g}"
    named = [f"{value:g} for {name}" for name, value in given.items()]
    return ", ".join([*named, f"and otherwise {usual}"]) if named else usual


def _method(stored: ComparisonDocument) -> str:
    settings = stored["settings"]
    correction = settings.get("correction", "benjamini-hochberg").title()
    if correction == "Max-T":
        correction = "step-down max-T" + (" and Bonferroni" if len(stored["pairs"]) > 1 else "")
    test = "a sign-flip test"
    if stored["test"] != "sign-flip":
        test = "resampling training seeds along with contexts"
    elif stored["kind"] == "mpc":
        test += " (for success, McNemar's exact test, with Bonett and Price's interval)"
    text = (
        f"Differences are b minus a, with {glossary.level(settings)} intervals from "
        f"{settings['bootstrap']:,} resamples. The effect size is Cohen's d_z. q is the "
        f"{correction} adjustment of p from {test}. Better and worse mean that the "
        f"whole interval (not adjusted) lies beyond the margin, which is {_margins(stored)}."
    )
    if any(any(counts) for pair in stored["pairs"] for counts in pair["failed"].values()):
        text += (
            " A failed context counts at the metric's worst value, or is left out if it has none."
        )
    return text


def _differences(pair: PairComparison, prefix: str = "") -> Iterator[Table]:
    """The primary comparisons, and then the exploratory ones."""
    for family, exploratory in (("Primary", False), ("Exploratory", True)):
        rows = [row for row in pair["comparisons"] if row["exploratory"] == exploratory]
        yield tables.comparisons(f"{prefix}{family} comparisons", rows, named=False)


def _changed_most(row: MetricComparison) -> Table:
    cells = [
        [context["context_id"], *map(number, (context["a"], context["b"], context["difference"]))]
        for context in row["changed_most"]
    ]
    return Table(f"Largest changes in {row['metric']}", ["context", "a", "b", "b - a"], cells)


def _faults(stored: ComparisonDocument) -> list[Paragraph]:
    """The regressions that no table shows."""
    faults = (fault for fault in stored["regressions"] if fault["kind"] != "worse")
    return [Paragraph(fault["message"], "warning") for fault in faults]


def _finding(stored: ComparisonDocument, pair: PairComparison) -> Paragraph:
    details = [
        f"b is {words} on {counted(len(names), 'metric')}: {', '.join(names)}"
        for outcome, words in _OUTCOMES.items()
        if (names := [row["metric"] for row in pair["comparisons"] if row["outcome"] == outcome])
    ]
    if steps := pair.get("horizon"):
        details.append(horizon.finding(steps))
    return Paragraph(_counts(stored, pair), "finding", f"{_title(pair)}.", details)


def _horizon(pair: PairComparison, *, with_figures: bool = False) -> list[Section]:
    steps = pair.get("horizon")
    return [horizon.section(steps, with_figures=with_figures)] if steps else []


def _pair(stored: ComparisonDocument, pair: PairComparison) -> Section:
    changes = []
    for row in (row for row in pair["comparisons"] if row["changed_most"]):
        meaning = glossary.term(row["metric"]).meaning if stored["kind"] == "run" else ""
        changes.append(_changed_most(row)._replace(note=meaning))
    first, others = changes[:1], changes[1:]
    rest = Section(f"On {counted(len(others), 'other metric')}", others, fold="closed")
    blocks: list[Block] = [
        *_differences(pair),
        *_horizon(pair, with_figures=True),
        Section("The contexts that changed most", [*first, rest]),
    ]
    return Section(
        _title(pair), [*blocks, *faint([f"Suite identity: {pair['identity']}"])], kind="pair"
    )


def report(stored: ComparisonDocument) -> Document:
    """The full report of a comparison."""
    worse = faint(fault["message"] for fault in stored["regressions"] if fault["kind"] == "worse")
    first: list[Block] = [*(_finding(stored, pair) for pair in stored["pairs"]), *_faults(stored)]
    first += faint([f"{_method(stored)} {glossary.ARROW_KEY}", *stored["notes"]])
    facts = [tables.facts(f"Side {side}", run) for side in SIDES for run in stored[side]]
    blocks: list[Block] = [
        *_sides(stored),
        Section("Findings", [*first, Section("Regressions", worse, fold="closed")]),
        *(_pair(stored, pair) for pair in stored["pairs"]),
        Section("Provenance", [*facts, tables.facts("Settings", stored["settings"])]),
    ]
    return Document(blocks, "comparison", "What changed from a to b, on the same contexts?")


def terminal_summary(stored: ComparisonDocument) -> Document:
    """Each pair's differences and the contexts that changed most, and then the notes."""
    blocks = _sides(stored)
    for pair in stored["pairs"]:
        rows = {r["metric"]: r for r in pair["comparisons"] if r["changed_most"] and r["better"]}
        changes = (_changed_most(rows[name]) for name in glossary.headlines(rows)[:2])
        blocks.append(
            Section(
                _title(pair),
                [*_differences(pair), *_horizon(pair), *changes],
                [_counts(stored, pair)],
            )
        )
    notes = (Paragraph(f"Note: {note}") for note in stored["notes"])
    return Document([*blocks, *faint([_method(stored)]), *notes])


def notebook_summary(stored: ComparisonDocument) -> Document:
    """Each pair's differences, and then the regressions and the notes."""
    blocks: list[Block] = []
    for pair in stored["pairs"]:
        blocks += [*_differences(pair, f"{_title(pair)}. "), *_horizon(pair)]
    return Document([*blocks, *faint([_method(stored)]), *_faults(stored), *faint(stored["notes"])])


def paper_tables(stored: ComparisonDocument) -> Document:
    """The tables of differences, for a paper.

    Each table names its sides over their means: by model, or by run if the models are alike.
    """
    blocks = []
    for pair in stored["pairs"]:
        a, b = (
            pair[side] if pair["a"] != pair["b"] else _side_names(stored, side) for side in SIDES
        )
        named = {"mean a": f"{a} (a)", "mean b": f"{b} (b)"}
        for table in _differences(pair, f"{_title({**pair, 'a': a, 'b': b})}. "):
            header = [named.get(title, title) for title in table.header]
            blocks.append(table._replace(header=header, note=_counts(stored, pair)))
    return Document(blocks, method=" ".join([_method(stored), *stored["notes"]]))


def records(stored: ComparisonDocument) -> Records:
    """A row for each benchmark, pair of models and metric."""
    names = "benchmark a b metric unit better mean_a mean_b difference ci_low ci_high"
    tests = "effect_size p q n exploratory margin outcome"
    rows = (row for pair in stored["pairs"] for row in pair["comparisons"])
    return Records(f"{names} {tests}".split(), rows)
