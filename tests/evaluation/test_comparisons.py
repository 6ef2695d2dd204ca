import pytest

from wamprobe_jax.evaluation.summary.comparisons import adjust


@pytest.mark.parametrize(
    ("floor", "resamples", "advises"),
    [(1 / 16, 15, True), (2 / 2**5, 2000, False)],
    ids=["15 resamples", "all 32 signs of 5 pairs"],
)
def test_more_resamples_are_advised_only_where_they_would_help(floor, resamples, advises, caplog):
    adjust([{"p": count * floor, "exploratory": False} for count in range(1, 9)], resamples)
    assert ("Raise --bootstrap" in caplog.text) == advises
