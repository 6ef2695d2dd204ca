"""A decision suite as it was first stored. The sample is never rewritten.

`benchmark build --benchmark pointmass --branching decisions --contexts 2 --branches 3 --horizon 3`
made it.
"""

from pathlib import Path

import numpy as np

import wamprobe_jax as wp

SAMPLE = Path(__file__).parent / "v1-decisions" / "dataset"


def test_it_opens_with_its_values_and_its_note():
    suite = wp.suite(SAMPLE, branching="decisions")
    stored = [[-3.03214, -2.938547, -2.926547], [-0.20269, -0.018942, -0.004045]]
    np.testing.assert_allclose(suite.values, stored, atol=1e-6)
    assert suite.contexts.phases.tolist() == ["progress 0-25%", "progress 50-75%"]
    assert "planned by the oracle's CEM" in suite.origin.info.notes[0]
