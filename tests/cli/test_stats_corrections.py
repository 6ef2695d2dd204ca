import itertools
import json
from pathlib import Path

import numpy as np
import pytest
from scipy import stats as reference

SCORES = np.random.default_rng(0).normal(size=(8, 3)) + np.array([0, 0.5, 2])
COMMAND = ["stats", "scores.csv", "--value", "score", "--by", "model", "--json"]
PAIRED = [*COMMAND, "--pair", "context"]


@pytest.fixture
def stats(cli):
    rows = (f"m{model},c{context},{x}" for (context, model), x in np.ndenumerate(SCORES))
    Path("scores.csv").write_text("\n".join(["model,context,score", *rows]))
    return cli


def test_each_correction_gives_its_q(stats):
    def found(correction, key="q"):
        code, out, err = stats(*PAIRED, "--correction", correction)
        assert (code, err, json.loads(out)["correction"]) == (0, "", correction)
        return np.array([row[key] for row in json.loads(out)["comparisons"]])

    p = found("holm", "p")
    order = np.argsort(p)
    assert found("holm")[order] == pytest.approx(np.maximum.accumulate(p[order] * [3, 2, 1]))
    expected = reference.false_discovery_control(p, method="by")
    assert found("benjamini-yekutieli") == pytest.approx(expected)

    signs = np.array(list(itertools.product((1, -1), repeat=8)))[..., None]
    differences = SCORES[:, [1, 2, 2]] - SCORES[:, [0, 0, 1]]
    t = np.abs(reference.ttest_1samp(signs * differences, 0, axis=1).statistic)
    order = np.argsort(-t[0])
    steps = [np.mean(t[:, order[n:]].max(1) >= t[0, order[n]] - 1e-9) for n in range(3)]
    assert found("max-t")[order] == pytest.approx(np.maximum.accumulate(steps))


def test_too_few_resamples_are_named_and_max_t_needs_pairs(stats):
    code, _, err = stats(*PAIRED, "--bootstrap", "30", "--correction", "holm")
    assert code == 0
    assert "--bootstrap 60 or more" in " ".join(err.split())
    code, _, err = stats(*COMMAND, "--correction", "max-t")
    assert code == 2
    assert "needs --pair" in " ".join(err.split())
