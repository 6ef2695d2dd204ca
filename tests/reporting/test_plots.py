from xml.etree import ElementTree

import numpy as np
import pytest

from wamprobe_jax.reporting.plots import Series, chart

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
    picture = drawn(Series(nasty, [1, 2], [1, 2], labels=[nasty, ""]), x_marks={nasty: 1.5})
    assert texts(picture).count(nasty) == 3


def test_the_axis_covers_the_intervals():
    assert "100" in texts(drawn(Series("a", np.arange(2), np.ones(2), [0, 0], [100, np.nan])))


def test_labels_of_one_place_do_not_overlap():
    picture = drawn(Series("", [0, 1, 1, 1, 2], [0, 1, 1, 1, 2], labels=["", *"aaa", ""]))
    assert len({(t.get("x"), t.get("y")) for t in picture.iter(f"{SVG}text") if t.text == "a"}) == 3


@pytest.mark.parametrize("log_x", [False, True])
@pytest.mark.parametrize("values", [[], [np.nan], [3], [3, 3]])
def test_little_or_nothing_to_draw(values, log_x):
    picture = chart([Series("a", values, values)], x_title="x", y_title="y", log_x=log_x)
    assert "nan" not in picture
