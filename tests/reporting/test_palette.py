"""Colours as readers with each kind of colour blindness see them. Pages have no dark mode."""

import itertools
import re
from importlib import resources

import pytest
from coloraide import Color

from wamprobe_jax.reporting.charts import palette

SIGHTS = [(None, None), *itertools.product(("protan", "deutan", "tritan"), ("brettel", "machado"))]
# In CIEDE2000, about 1 can just be seen side by side. Thin lines that lie apart need much more.
APART = 10
STYLE = resources.files("wamprobe_jax.reporting").joinpath("formats/style.css").read_text("utf-8")
PAGE = dict(re.findall(r"--(\w+): (#\w+)", STYLE))


def nearest(colours, kind, method):
    seen = [
        Color(own).filter(kind, method=method).clip() if kind else Color(own) for own in colours
    ]
    return min(a.delta_e(b, method="2000") for a, b in itertools.combinations(seen, 2))


@pytest.mark.parametrize("sight", SIGHTS)
def test_series_and_verdicts_can_be_told_apart(sight):
    assert nearest([*palette.COLOURS, "white"], *sight) > APART
    assert nearest([PAGE["own"], PAGE["bad"], PAGE["ink"]], *sight) > APART


@pytest.mark.parametrize(
    ("kind", "pair"),
    [
        ("protan", ("#d55e00", "#8c7a00")),
        ("deutan", ("#d62728", "#2ca02c")),
        ("tritan", ("#cc79a7", "#e69f00")),
    ],
)
def test_the_measure_catches_colours_that_only_others_tell_apart(kind, pair):
    assert nearest(pair, kind, "brettel") < APART < nearest(pair, None, None) / 2


@pytest.mark.parametrize("ground", ["#fff", *re.findall(r"background: (#\w{6});", STYLE)])
def test_text_has_the_contrast_that_wcag_asks(ground):
    for colour in (palette.INK, palette.FAINT, *(PAGE[k] for k in ("ink", "faint", "own", "bad"))):
        assert Color(colour).contrast(ground) >= 4.5
