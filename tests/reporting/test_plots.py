from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from wamprobe_jax.reporting.charts.drawing import Axis
from wamprobe_jax.reporting.charts.plots import Series, chart

SVG = "{http://www.w3.org/2000/svg}"


def drawn(*series, **options):
    return ElementTree.fromstring(chart(series, x_title="x (m)", y_title="y", **options))


def corners(picture):
    points = picture.find(f"{SVG}polyline").get("points")
    return np.array([point.split(",") for point in points.split()], float)


def texts(picture):
    return [element.text for element in picture.iter(f"{SVG}text")]


def test_a_log_axis_spaces_decades_evenly_and_leaves_out_what_it_cannot_draw():
    picture = drawn(Series("a", [0, 1, 10, 30, 100, 1000], [5, 0, 1, None, 2, 3]), log_x=True)
    steps = np.diff(corners(picture), axis=0)
    assert len(steps) == 3
    # Coordinates are rounded to a tenth.
    np.testing.assert_allclose(steps, np.broadcast_to(steps[0], (3, 2)), atol=0.21)
    assert steps[0, 0] > 0 > steps[0, 1]
    assert {"10", "100", "1000"} <= set(texts(picture))


def test_users_text_stays_text():
    nasty = '<script>&"'
    picture = drawn(Series(nasty, [1, 2], [1, 2]), x_marks={nasty: 1.5})
    assert texts(picture).count(nasty) == 2


def test_the_axis_covers_the_intervals():
    assert "100" in texts(drawn(Series("a", np.arange(2), np.ones(2), [0, 0], [100, np.nan])))


@pytest.mark.parametrize("line", [False, True])
def test_no_two_series_in_a_plot_need_colour_to_differ(line):
    series = [Series(f"m{n}", [1], [n], line=line, style=3 * n) for n in range(40)]
    plots = []
    for element in drawn(*series):
        if element.get("class") == "frame":
            plots.append(set())
        elif element.get("class") == "marker":
            plots[-1].add((element.get("d").partition("m")[2], element.get("fill") == "#fff"))
    assert [len(looks) for looks in plots] == [16, 16, 8]


def test_a_long_line_is_thinned_but_keeps_its_ends_and_spikes():
    y = np.zeros(4096)
    y[[1234, 2345]] = 1, -1
    places = corners(drawn(Series("a", np.arange(4096), y)))
    assert len(places) <= 202
    spikes = places[[places[:, 1].argmin(), places[:, 1].argmax()], 0]
    # Coordinates are rounded to a tenth, of some 300.
    along = (spikes - places[0, 0]) / np.ptp(places[:, 0])
    np.testing.assert_allclose(along, np.array([1234, 2345]) / 4095, atol=1e-3)


@given(st.floats(-1e9, 1e9), st.floats(1e-8, 1e3))
def test_ticks_are_named_by_their_values(low, spread):
    axis = Axis.around([low, low + spread * max(1, abs(low))])
    ticks = axis.ticks()
    assert len(ticks) >= 2
    for value, name in ticks.items():
        assert abs(float(name) - value) < 1e-3 * (axis.high - axis.low)


@pytest.mark.parametrize("log_x", [False, True])
@pytest.mark.parametrize("values", [[], [np.nan], [3], [3, 3]])
def test_little_or_nothing_to_draw(values, log_x):
    picture = chart([Series("a", values, values)], x_title="x", y_title="y", log_x=log_x)
    assert "nan" not in picture


def test_the_axis_reaches_a_guide_that_is_far_from_the_points():
    zero = Series("no difference", [1, 2], [0, 0])
    assert "0" in texts(drawn(Series("a", [1, 2], [-160, -170]), guide=zero))
