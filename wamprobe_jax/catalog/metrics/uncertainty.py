"""Does it know what it does not know?"""

from wamprobe_jax.core.metric import Card, Metric

_SAMPLES = Card(
    "Summaries of samples",
    "uncertainty",
    question="How good are the best sample and the mean sample, and how far apart are samples?",
    formula="`ade` is a mean over samples. These are the lowest ADE among them, the "
    "ADE of their mean, and the mean ADE between two of them.",
    fooled_by="Best-of-S rewards variety and falls as S grows. The mean of samples may be a "
    "future that cannot happen.",
)
_CALIBRATION = Card(
    "Calibration",
    "uncertainty",
    question="Do the samples spread as far as they err, and most where they err most?",
    formula="The fair energy score is ADE less half the spread, whose term divides by S(S - 1). "
    "A deterministic model has no spread. "
    "ECE is the mean gap between nominal and observed coverage of the central 10% to 90% "
    "intervals, from the truth's rank among the samples, over the whole suite. The risk-coverage "
    "curve is the mean `error_of_mean` of the contexts with the least spread, as more are "
    "admitted.",
    fooled_by="Wide samples that ignore the action can be calibrated. ECE is a distance, so noise "
    "keeps it a little above 0 even for a calibrated model.",
)

_BEST = Metric(
    "best_of_samples",
    _SAMPLES,
    "ADE of the best sample.",
    kernel="wamprobe_jax.metrics:best_of_samples",
    inputs="samples=residuals truth=no_residual where=valid",
    needs="future samples",
    unit="{future}",
    per_sample=False,
)
_ECE = _BEST.variant(
    "calibration_ece",
    "Mean gap between nominal and observed coverage.",
    card=_CALIBRATION,
    kernel="wamprobe_jax.metrics:calibration_error",
    inputs="coverage",
    unit="",
    range=(0.0, 0.5),
    aggregation="rows",
)
_CORRELATION = _ECE.variant(
    "calibration_spread_error",
    "Rank correlation, over contexts, of spread with `error_of_mean`.",
    kernel="wamprobe_jax.metrics:spread_correlation",
    inputs="spread=context_spread errors=context_error",
    range=(-1.0, 1.0),
    better="higher",
)

ENTRIES = [
    _BEST,
    _BEST.variant(
        "error_of_mean", "ADE of the mean sample.", kernel="wamprobe_jax.metrics:error_of_mean"
    ),
    _BEST.variant(
        "sample_spread",
        "Mean ADE between two samples.",
        kernel="wamprobe_jax.metrics:sample_spread",
        inputs="samples=residuals where=valid",
        better=None,
    ),
    _BEST.variant(
        "calibration_energy",
        "The fair energy score, which is proper. It is a default in a noisy world.",
        card=_CALIBRATION,
        kernel="wamprobe_jax.metrics:energy_score",
        needs="future",
    ),
    _ECE,
    Metric(
        "calibration_nll",
        _CALIBRATION,
        "Gaussian negative log density of the truth, per coordinate.",
        kernel="wamprobe_jax.metrics:gaussian_nll",
        inputs="mean=residual variance truth=no_residual where=valid",
        needs="future variance",
        unit="nats, in {future}",
        range=(None, None),
    ),
    _CORRELATION.variant(
        "calibration_risk_area",
        "Area under the risk-coverage curve.",
        kernel="wamprobe_jax.metrics:risk_coverage_area",
        unit="{future}",
        range=(0.0, None),
        better="lower",
    ),
    _CORRELATION,
    _CORRELATION.variant(
        "calibration_spread_regret",
        "Rank correlation, over contexts, of spread with regret.",
        inputs="spread=context_spread errors=context_regret",
        needs="future samples two_branches returns scores",
    ),
]
