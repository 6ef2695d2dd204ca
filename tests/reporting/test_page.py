import base64
import io
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

import wamprobe_jax as wp
from wamprobe_jax.reporting import files
from wamprobe_jax.reporting.charts import drawing
from wamprobe_jax.reporting.charts.branches import branch_picture


class Page(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.texts = set(), [], []
        self.feed(html)
        self.text = " ".join(" ".join(self.texts).split())

    def handle_starttag(self, tag, attrs):
        self.tags.add(tag)
        self.links += [value for key, value in attrs if key in ("src", "href")]

    def handle_data(self, data):
        self.texts.append(data.strip())


def with_strips(result):
    stream = io.BytesIO()
    Image.new("RGB", (16, 8)).save(stream, "PNG")
    png = base64.b64encode(stream.getvalue()).decode()
    example = result.examples["examples"]["pointmass"]["mine"]["worst"]
    example["strips"] = [{"steps": [1, 12], "truth": png, "predicted": png}]
    return png


def test_the_page_says_what_the_run_found(result, models):
    text = Page(files.render(result, "html")).text
    cda = models["mine"]["metrics"]["cda"]
    assert 0 < cda["failed"] < 12
    for said in (
        "wrong-direction* moves the wrong way",
        models["oracle"]["verdict"]["test"],
        f"{cda['failed']} failed, worst {cda['worst_case_mean']:.3f}",
        models["mine"]["failures"][0]["context_id"],
        "the model does not predict pixels psnr every model",
        "Success: in-goal",
        "no spread",
        "Primary comparisons",
        "Exploratory comparisons",
        "Error over the horizon",
        result.summary["benchmarks"]["pointmass"]["identity"],
    ):
        assert said in text
    assert text.index("Depending on the action is not enough") < text.index("Mean distance from")
    assert "Partial" not in text


def test_the_page_needs_nothing_else(result):
    png = with_strips(result)
    page = Page(files.render(result, "html"))
    assert "script" not in page.tags
    assert all(link.startswith(("#", "data:")) for link in page.links)
    assert page.links.count(f"data:image/png;base64,{png}") == 2


def test_a_model_with_no_pictures_is_told_why(result, models):
    assert "No paths or film strips" not in files.render(result, "html")
    result.examples["examples"]["pointmass"] = {name: {} for name in models}
    del models["mine"]["metrics"]["ade"]
    text = Page(files.render(result, "html")).text
    assert "drawn for mine: contexts are chosen by their error, and none of ade," in text
    assert "drawn for oracle, wrong-direction: no context has both an error and" in text
    assert "The typical context" not in text


def test_names_stay_text(result, name):
    page = Page(files.render(result, "html"))
    assert "script" not in page.tags
    assert name in page.texts
    assert f"On pointmass, {name} has failures" in page.text


def test_a_partial_run_says_so(result):
    result.summary["partial"] = True
    assert "Partial result" in Page(files.render(result, "html")).text


def test_metrics_go_under_their_sections_even_when_not_installed(result, models):
    metrics = models["mine"]["metrics"]
    metrics |= {"from_a_plug_in": metrics["ade"], "psnr": {**metrics["cda"], "unit": "dB"}}
    text = Page(files.render(result, "html")).text
    assert "Other metrics 1 metric from_a_plug_in lower is better This metric is not" in text
    assert "(never ranked) 1 metric psnr not ranked" in text


def test_groups_seeds_risk_and_cost_are_shown_when_stored(result, models):
    mine = models["mine"]
    result.summary["benchmarks"]["pointmass"]["tasks"]["other"] = {"success": None, "reward": None}
    mine["by_task"]["other"] = {"cda": {**mine["metrics"]["cda"], "mean": 0.321}}
    mine["by_phase"] = {"free": mine["metrics"], "contact": mine["metrics"]}
    mine["metrics"]["ade"]["seeds"] = {"means": [1, 2, 3], "sd": 0.654, "sd_within_context": 2}
    mine["curves"]["risk_coverage"] = {"coverage": [0.5, 1], "risk": [1, None], "unit": "m"}
    mine["efficiency"] = {
        **{"first_call_seconds": 0.5, "steady_seconds": 0.0025, "branches_per_second": 38400},
        **{"contexts_per_call": 12, "sampling_steps": None, "device": "cpu"},
        **{"peak_memory_bytes": 2**30, "peak_memory_of": "process"},
    }
    text = Page(files.render(result, "html")).text
    for said in ("other higher is better mine 0.321", "cda ↑ by phase", "ade (m) ↓ 3 0.654"):
        assert said in text
    assert "Risk and coverage" in text
    assert "mine cpu 500 2.50 38,400 12 - 1,024 (process)" in text


def test_an_interval_is_drawn_where_its_values_lie():
    entry = {"ci": [-0.5, 0.5], "worst_case_mean": -0.8}
    mark = ElementTree.fromstring(drawing.interval_mark(drawing.Axis(-1, 1), 0.2, entry))
    span = mark.find("line[@class='ci']")
    assert (span.get("x1"), span.get("x2")) == ("25%", "75%")
    assert [circle.get("cx") for circle in mark.iter("circle")] == ["60%", "10%"]


def test_mirrored_branches_are_drawn_mirrored(result):
    example = result.examples["examples"]["pointmass"]["wrong-direction"]["typical"]
    picture = ElementTree.fromstring(branch_picture(example, "wrong-direction"))
    paths = [re.split("[ ,]", line.get("points")) for line in picture.findall("{*}polyline")]
    moves = np.array([np.float64(p[-2:]) - np.float64(p[:2]) for p in paths if len(p) > 4])
    truth, predicted = moves.reshape(2, 8, 2)[:, ::-1]
    stored = np.array(example["fields"][0]["truth"])
    stored = (stored[:, -1] - stored[:, 0]) * [1, -1]
    scale = np.abs(truth).max() / np.abs(stored).max()
    # Places are rounded to a tenth of a pixel.
    np.testing.assert_allclose(truth, stored * scale, atol=0.3)
    np.testing.assert_allclose(predicted, -truth, atol=0.3)


@pytest.mark.parametrize("offset", [0.0, np.nan])
def test_one_still_or_failed_context_of_one_number_has_every_output(tmp_path, offset):
    truth = np.ones((1, 2, 1, 1))
    result = wp.score(predicted=truth + offset, truth=truth, name="mine", metrics="ade")
    written = files.write_reports(result, tmp_path)
    assert all("mine" in path.read_text(encoding="utf-8") for path in written)
    assert not re.search(r"\bnan\b", written[0].read_text(encoding="utf-8"))


def test_branches_differ_by_marker_and_one_future_for_all_is_drawn_as_that(result):
    example = result.examples["examples"]["pointmass"]["oracle"]["typical"]

    def shapes():
        picture = ElementTree.fromstring(branch_picture(example, "oracle"))
        ends = picture.findall("{*}path[@class='marker']")
        return [re.sub("^M[^m]*", "", end.get("d")) for end in ends], [*picture.itertext()]

    drawn, texts = shapes()
    assert len(set(drawn[:8])) == 8
    assert drawn[:8] == drawn[8:16]
    assert "every action" not in texts
    field = example["fields"][0]
    field["predicted"] = [field["predicted"][1]] * 8
    drawn, texts = shapes()
    assert drawn[8] not in drawn[:8]
    assert "every action" in texts
