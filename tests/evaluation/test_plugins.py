import numpy as np

import wamprobe_jax as wp
from wamprobe_jax.catalog.metrics import METRICS

KERNEL = """
import numpy as np

def largest(predicted, truth):
    return np.abs(np.asarray(predicted) - np.asarray(truth)).max((1, 2, 3))
"""


def test_a_plugins_kernel_may_be_numpy_and_sees_each_sample(integrator, tmp_path, monkeypatch):
    (tmp_path / "their_metric.py").write_text(KERNEL)
    monkeypatch.syspath_prepend(tmp_path)
    card = METRICS["ade"].card
    entry = wp.Metric("largest", card, "", "their_metric:largest", "predicted truth", "future")
    monkeypatch.setitem(METRICS._items, "largest", entry)

    def offset(request, future):
        future[..., 0] += np.array([1, 2, 6])[None, :, None, None]
        return future

    model = integrator(offset, stochastic=True)
    scores = wp.evaluate(model, "pointmass", contexts=4, metrics="largest,ade").per_context
    np.testing.assert_allclose([scores["largest"], scores["ade"]], 3, atol=0.05)


def test_a_plugins_pooled_kernel_may_be_numpy(tmp_path, monkeypatch):
    (tmp_path / "their_count.py").write_text(
        "import numpy as np\ndef count(predicted, truth):\n    return len(np.asarray(predicted))"
    )
    monkeypatch.syspath_prepend(tmp_path)
    entry = METRICS["frechet_distance"].variant("count", "", kernel="their_count:count")
    monkeypatch.setitem(METRICS._items, "count", entry)
    options = {"contexts": 3, "branches": 2, "horizon": 2, "metrics": "count"}
    result = wp.evaluate("pixel-oracle", "pointmass", extractor=lambda x: x[:, 0, 0], **options)
    assert result.scalars() == {"pointmass/pixel-oracle/count": 6}
