"""What `compare` says of the steps at which two models differ. Each takes a pair's `horizon`."""

from wamprobe_jax.reporting.charts.plots import Series, chart
from wamprobe_jax.reporting.document import Block, Figure, Gallery, Paragraph, Section, Table
from wamprobe_jax.reporting.text import axis_title, counted, number, probability
from wamprobe_jax.storage.comparison_types import HorizonComparison, Stretch


def _steps(stretch: Stretch) -> str:
    first, last = stretch["first"], stretch["last"]
    return f"step {first}" if first == last else f"steps {first} to {last}"


def finding(horizon: HorizonComparison) -> str:
    """One sentence, which places a difference only roughly, as a cluster test does."""
    claims = [
        f"{'higher' if stretch['difference'] > 0 else 'lower'} around {_steps(stretch)} "
        f"(p = {probability(stretch['p'])})"
        for stretch in horizon["stretches"]
        if stretch["significant"]
    ]
    if not claims:
        return "Over the horizon, no stretch of steps shows a clear difference in error"
    return f"Over the horizon, b's error is {', and '.join(claims)}"


def _method(horizon: HorizonComparison) -> str:
    contexts = counted(horizon["n"], "context")
    basis = f"by sign flips on {contexts}"
    if horizon["permuted"] != "signs":
        basis = f"by exchanging training seeds, which speaks for these {contexts} alone"
    return (
        f"A cluster-mass test of the error behind {horizon['metric']}, {basis}. Each p is for a "
        "whole stretch, and allows for the search over steps. It does not show that any one step "
        "differs, or where a difference begins or ends, or that the other steps are alike."
    )


def _stretches(horizon: HorizonComparison) -> Table:
    unit = f" ({horizon['unit']})" if horizon["unit"] else ""
    cells = [
        [
            _steps(stretch),
            number(stretch["difference"]),
            number(stretch["mass"]),
            probability(stretch["p"]),
        ]
        for stretch in horizon["stretches"]
    ]
    return Table("", ["stretch", f"mean of b - a{unit}", "sum of t", "p"], cells)


def _figures(horizon: HorizonComparison) -> Gallery:
    steps, a, b = horizon["steps"], horizon["mean_a"], horizon["mean_b"]
    gaps = [None if x is None or y is None else y - x for x, y in zip(a, b, strict=True)]
    clear = [stretch for stretch in horizon["stretches"] if stretch["significant"]]
    marked = [
        gap if any(stretch["first"] <= step <= stretch["last"] for stretch in clear) else None
        for step, gap in zip(steps, gaps, strict=True)
    ]
    changes = [Series("b - a", steps, gaps, style=2)]
    if clear:
        changes.append(Series("in a significant stretch", steps, marked, line=False, style=3))
    unit, zero = horizon["unit"], Series("no difference", [steps[0], steps[-1]], [0, 0])
    errors = [Series("a", steps, a), Series("b", steps, b)]
    levels = chart(errors, x_title="step", y_title=axis_title("error", unit), y_range=(0, 0))
    apart = chart(changes, x_title="step", y_title=axis_title("b - a", unit), guide=zero)
    return Gallery([Figure("", [levels], "Mean error"), Figure("", [apart], "Its difference")])


def section(horizon: HorizonComparison, *, with_figures: bool) -> Section:
    """The section on the steps of the horizon: the finding, the stretches and the method."""
    figures: list[Block] = [_figures(horizon)] if with_figures else []
    first, last = Paragraph(f"{finding(horizon)}."), Paragraph(_method(horizon), "faint")
    return Section("Steps of the horizon", [first, *figures, _stretches(horizon), last])
