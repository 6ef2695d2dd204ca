"""What a whole run costs as a model's latents grow to the width of patch tokens.

python benchmarks_perf/bench_latents.py
"""

import dataclasses
import functools
import json
import sys

from timing import hardware_line, measure_process, print_table, verdict

WIDTHS, CONTEXTS, MOST_BYTES = (1000, 10_000, 100_000), 64, 4e9
NOISE = 1.2


def run(width):
    """Score a model that knows the truth, and encodes it as `width` random features."""
    import numpy as np

    import wamprobe_jax as wp
    from wamprobe_jax.models.baselines import unchanged
    from wamprobe_jax.models.stored_futures import EditedTruth

    @functools.cache
    def weights(size):
        return np.random.default_rng(0).standard_normal((size, width), np.float32)

    def encoded(states):
        flat = np.asarray(states).reshape(-1, states.shape[-1]) @ weights(states.shape[-1])
        return np.maximum(flat, 0, out=flat).reshape(*states.shape[:-1], width)

    class Tokens(EditedTruth):
        def encode(self, observation):
            return encoded(observation.states)

        def predict_future(self, request):
            states = super().predict_future(request)
            return dataclasses.replace(states, future=encoded(states.future))

    model = Tokens("tokens", unchanged, future="latents", inputs=("state",))
    result = wp.evaluate(model, "blockpush", contexts=CONTEXTS)
    scores = result.summary["results"]["blockpush"]["tokens"]
    assert abs(scores["metrics"]["cda"]["mean"] - 1) < 1e-4
    assert scores["verdict"]["code"] == "follows", scores["verdict"]
    print(json.dumps(scores["metrics"]["readout_error"]["mean"]))


def main():
    print(hardware_line(("jax", "numpy")), end="\n\n")
    costs = [measure_process([sys.executable, __file__, str(width)]) for width in WIDTHS]
    growth = costs[-1].seconds / costs[-2].seconds
    is_met = costs[-1].peak_bytes < MOST_BYTES and growth <= NOISE * WIDTHS[-1] / WIDTHS[-2]
    targets = ["", "", verdict("under 4 GB, and at most 10 times the row above", is_met)]
    rows = (
        (
            f"{width:,}",
            f"{cost.seconds:.0f} s",
            f"{cost.peak_bytes / 1e9:.2f} GB",
            f"{1000 * json.loads(cost.stdout):.2g} mm",
            target,
        )
        for width, cost, target in zip(WIDTHS, costs, targets, strict=True)
    )
    print_table(("Width", "Time", "Peak memory", "The probe's error", "Target"), rows)
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(run(int(sys.argv[1])) if sys.argv[1:] else main())
