"""The parts of a run's page that HTML and its style sheet lay out: panels, verdicts and frames."""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from markupsafe import Markup

from wamprobe_jax.reporting import glossary, text
from wamprobe_jax.reporting.charts.drawing import Axis, interval_mark, quartiles, tick_labels
from wamprobe_jax.reporting.glossary import Json, Models, is_baseline, marked
from wamprobe_jax.reporting.markup import element, prose

_MOST_VERDICT_COLUMNS = 5


def _axis(term: glossary.Term, entries: Sequence[Json]) -> Axis:
    """A panel's axis. A bounded share or correlation is drawn on its whole range."""
    values = [0, *(term.range if None not in term.range and not entries[0]["unit"] else ())]
    for entry in entries:
        values += [entry["mean"], entry.get("worst_case_mean"), *entry["ci"], *quartiles(entry)]
    return Axis.around(values)


def _remarks(entry: Json) -> str:
    """What the mean leaves out."""
    parts = [f"{entry[key]:,} {key}" for key in ("failed", "undefined") if entry.get(key)]
    if "worst_case_mean" in entry:
        parts.insert(1, f"worst {text.measure(entry['worst_case_mean'], entry['unit'])}")
    return entry.get("withheld") or ", ".join(parts)


def _spread(entry: Json) -> str:
    """A row's tooltip: the count, median, standard deviation and quantiles."""
    values = {"median": entry.get("median"), "SD": entry.get("sd")}
    values |= {f"{level}%": value for level, value in entry.get("quantiles", {}).items()}
    known = (f"{key} {text.number(value)}" for key, value in values.items() if value is not None)
    return ", ".join([f"n {entry['n']:,}", *known])


def _rows(models: Models, entries: Mapping[str, Json], axis: Axis) -> Iterator[Markup]:
    for name, entry in entries.items():
        ends = text.interval(entry) or "no interval"
        value = text.measure(entry["mean"], entry["unit"]), element("small", ends)
        yield element(
            "tr",
            element("th", marked(name, models[name]), scope="row"),
            element("td", interval_mark(axis, entry["mean"], entry)),
            element("td", *(["withheld"] if "withheld" in entry else value)),
            class_="baseline" if is_baseline(name, models[name]) else "own",
            title=_spread(entry),
        )
        if remarks := _remarks(entry):
            kind = "remarks failed" if entry.get("failed") else "remarks"
            yield element("tr", element("td", remarks, colspan=3, class_=kind))


def panels(models: Models, metric: str, title: str = "") -> Iterator[Markup]:
    """Every model's estimate on one axis. Each unit, such as one model's latents, has its own.

    A panel with no `title` shows the metric's name and meaning.
    """
    term, by_model = glossary.term(metric), glossary.entries(models, metric)
    for unit in dict.fromkeys(entry["unit"] for entry in by_model.values()):
        entries = {name: entry for name, entry in by_model.items() if entry["unit"] == unit}
        estimates = list(entries.values())
        axis, better = _axis(term, estimates), glossary.direction(metric, estimates[0])
        direction = element("span", glossary.DIRECTIONS[better], class_="faint")
        ticks = (element("td", cell) for cell in ("", tick_labels(axis), ""))
        axis_title = element("td", f"({unit or 'no unit'})", colspan=3, class_="axis-title")
        scale = element("tr", *ticks, class_="ticks"), element("tr", axis_title, class_="ticks")
        yield element(
            "section",
            element("h4", element("code", title or metric), direction),
            "" if title else element("p", prose(term.meaning), class_="faint"),
            element("table", *_rows(models, entries, axis), *scale),
            class_="panel",
        )


def grid(groups: Iterable[Iterable[Markup]]) -> Markup:
    """Panels side by side, as many as the page's width allows."""
    return element("div", *(panel for group in groups for panel in group), class_="panels")


def key(level: str, *, has_failures: bool) -> Markup:
    """The legend of the panels."""
    entry = {"ci": [4.5, 7.5], "quantiles": {"25": 1, "75": 11}}
    meaning = (
        f" The dot is the mean, the whiskers its {level} interval, and the band the middle half "
        "of the contexts."
    )
    ring = " A ring is the mean with failed contexts at their worst." if has_failures else ""
    return element("p", interval_mark(Axis(1, 11), 6, entry), meaning, ring, class_="key faint")


def verdict(model: Json) -> Markup:
    """A model's verdict, in the colour of its kind."""
    code, sentence = model["verdict"]["code"], model["verdict"]["sentence"]
    is_undecided = code in ("weak", "unclear", "unreadable", "collapsed")
    is_fault = not is_undecided and glossary.failed_tests(model)
    shown = element("span", sentence, class_=f"verdict {code}{' fault' if is_fault else ''}")
    if words := model["verdict"].get("elsewhere"):
        return shown + " " + element("span", f"({words})", class_="elsewhere")
    return shown


def verdict_matrix(results: Mapping[str, Models]) -> Markup:
    """A row for each model and a column for each benchmark. One benchmark leaves room for tests."""

    def cell(benchmark: str, model: Json | None) -> Markup:
        if model and len(results) == 1:
            return element("td", verdict(model), element("small", model["verdict"]["test"]))
        where = element("span", f"{benchmark}: ", class_="where")
        return element("td", where, verdict(model) if model else "not run")

    header = element("tr", *(element("th", title, scope="col") for title in ("model", *results)))
    everyone = {name: model for models in results.values() for name, model in models.items()}
    rows = (
        element(
            "tr",
            element("th", marked(name, model), scope="row"),
            *(cell(benchmark, models.get(name)) for benchmark, models in results.items()),
        )
        for name, model in everyone.items()
    )
    kind = "verdicts listed" if len(results) > _MOST_VERDICT_COLUMNS else "verdicts"
    return element("table", element("thead", header), *rows, class_=kind)


def film_strip(branch: str, strip: Json) -> Markup:
    """One branch's true frames over its predicted ones."""
    parts = [element("span"), element("b", branch)]
    for source, title in (("truth", "true"), ("predicted", "predicted")):
        image = Markup('<img src="data:image/png;base64,{}" alt="The {} frames">')
        count = f"--frames: {len(strip['steps'])}"
        frames = element("div", image.format(strip[source], title), class_="frames", style=count)
        parts += [element("span", title), frames]
    steps = element("div", *(element("span", step) for step in strip["steps"]), class_="steps")
    return element("div", *parts, element("span", "step"), steps, class_="strip")
