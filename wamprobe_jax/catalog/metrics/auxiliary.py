"""How frames look, and what a model costs. None of these ranks models."""

from wamprobe_jax.core.metric import Card, Metric

_PIXELS = Card(
    "Pixel fidelity",
    "auxiliary",
    question="Do the frames look like the true ones?",
    formula="PSNR, capped at 100 dB so that equal frames have a mean, and SSIM with a Gaussian "
    "window of 11 and sigma 1.5, both as in scikit-image. The moving region is where the true "
    "frame differs from the last observed one by more than 5% of the range.",
    fooled_by="Most pixels are background, so repeating the last frame scores well.",
)
_LEARNED = Card(
    "Learned distances",
    "auxiliary",
    question="Do the frames look alike to a feature extractor?",
    formula="The perceptual distance is one less the cosine of two frames' embeddings. The "
    "Fréchet distance, squared, is between Gaussians fitted to the embeddings of every branch's "
    "last frame. The extractor's identity is part of the unit.",
    fooled_by="The Fréchet distance compares sets, so shuffling the futures among the actions "
    "leaves it unchanged. It is biased upwards in small samples, and so has no interval.",
)
_COST = Card(
    "Efficiency",
    "efficiency",
    question="What does a prediction cost?",
    formula="The first call and the median of five more on one batch, each waited for. For a "
    "model that takes no candidates, a call is its action together with its future. Peak "
    "memory is the device's where JAX reports it, and otherwise the whole process's.",
    fooled_by="It depends on the hardware and the batch size, which are recorded with it. The "
    "peak includes the suite and any model that ran earlier in the process.",
)

_PSNR = Metric(
    "psnr",
    _PIXELS,
    "Peak signal-to-noise ratio.",
    kernel="wamprobe_jax.metrics:psnr",
    inputs="predicted=frames truth=true_frames data_range cap=psnr_cap",
    needs="pixels",
    unit="dB",
    range=(0.0, 100.0),
    better="higher",
    selection="default",
)
_PERCEPTUAL = Metric(
    "perceptual_distance",
    _LEARNED,
    "Cosine distance between the embeddings of predicted and true frames.",
    kernel="wamprobe_jax.metrics:perceptual_distance",
    inputs="predicted=embeddings truth=true_embeddings",
    needs="pixels extractor",
    unit="{extractor}",
    range=(0.0, 2.0),
    selection="default",
)

ENTRIES = [
    _PSNR,
    _PSNR.variant(
        "ssim",
        "Structural similarity.",
        kernel="wamprobe_jax.metrics:ssim",
        inputs="predicted=frames truth=true_frames data_range",
        needs="pixels ssim_window",
        unit="",
        range=(-1.0, 1.0),
    ),
    _PSNR.variant(
        "moving_region_error",
        "Mean absolute error where the true scene has changed.",
        kernel="wamprobe_jax.metrics:moving_region_error",
        inputs="predicted=frames truth=true_frames reference=last_frame data_range",
        needs="pixels last_frame",
        unit="",
        range=(0.0, 1.0),
        better="lower",
    ),
    _PSNR.variant(
        "own_action_psnr",
        "`psnr` against the frames that the model's own action really gives.",
        inputs="predicted=own_frames truth=own_true_frames data_range cap=psnr_cap",
        needs="proposal pixels own_future executed",
    ),
    _PERCEPTUAL,
    _PERCEPTUAL.variant(
        "dinov2_distance",
        "The perceptual distance under `facebook/dinov2-small`, which it downloads.",
        inputs="predicted=dinov2_embeddings truth=true_dinov2_embeddings",
        needs="pixels",
        unit="{dinov2}",
        selection="named",
    ),
    _PERCEPTUAL.variant(
        "frechet_distance",
        "Fréchet distance between the sets of predicted and true last frames.",
        kernel="wamprobe_jax.metrics:frechet_distance",
        inputs="predicted=last_embeddings truth=true_last_embeddings",
        range=(0.0, None),
        aggregation="pooled",
    ),
    Metric(
        "efficiency",
        _COST,
        "First-call and steady latency, branches per second, peak memory and sampling steps.",
        kernel="wamprobe_jax.evaluation.predict.efficiency:measure",
        inputs="",
        needs="live_model",
        better=None,
        aggregation="timing",
    ),
]
