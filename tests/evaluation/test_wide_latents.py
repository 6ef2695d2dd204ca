"""Latents as wide as patch tokens. benchmarks_perf/bench_latents.py has their time and memory."""

import itertools

import jax
import numpy as np
import pytest

import wamprobe_jax as wp
from wamprobe_jax.features.probes import MOST_PROBE_INPUTS, LinearProbe
from wamprobe_jax.metrics.motion import motion_sums
from wamprobe_jax.metrics.pairs import pair_sums

WIDE = 1100


def test_wide_pair_sums_are_those_of_a_loop_over_pairs():
    predicted, truth = np.random.default_rng(0).normal(size=(2, 3, 4, WIDE)).astype(np.float32)
    where = np.arange(4)[None] < np.array([[4], [2], [3]])
    predicted[~where] = np.nan
    found = pair_sums(predicted, truth, where=where)
    for pair, (i, j) in enumerate(itertools.combinations(range(3), 2)):
        (p_i, p_j), (y_i, y_j) = (x[[i, j]][:, where[i] & where[j]] for x in (predicted, truth))
        swapped, right = (
            sum(np.linalg.norm(np.float64(p - y), axis=1).sum() for p, y in pairs)
            for pairs in ([(p_i, y_j), (p_j, y_i)], [(p_i, y_i), (p_j, y_j)])
        )
        expected = ((p_i - p_j) ** 2).sum(), ((p_i - p_j) * (y_i - y_j)).sum(), swapped - right
        np.testing.assert_allclose([own[pair] for own in found[:3]], expected, 1e-5, 1e-3)


def test_wide_pair_sums_hold_no_copy_of_the_columns_for_each_pair():
    futures = jax.ShapeDtypeStruct((16, 4, 50_000), np.float32)
    held = jax.jit(pair_sums).lower(futures, futures).compile().memory_analysis()
    assert held.temp_size_in_bytes < 4 * futures.size


@pytest.mark.integration
def test_wide_motion_sums_add_up_those_of_their_columns():
    errors, moves = np.random.default_rng(0).normal(size=(2, 2, 3, 4, WIDE)).astype(np.float32)

    def summed(columns):
        own = moves[0, ..., columns]
        groups = np.ones((own.shape[-1], 1))
        return motion_sums(errors[..., columns], own, own > 0, groups)._asdict()

    whole, left, right = map(summed, (slice(None), slice(WIDE // 2), slice(WIDE // 2, None)))
    for name in whole.keys() - {"frames", "untouched_frames", "offset_vector", "drift_vector"}:
        np.testing.assert_allclose(whole[name], left[name] + right[name], 1e-4, 1e-2, err_msg=name)


@pytest.mark.parametrize("used", [slice(None), slice(-3, None)], ids=["all", "the last three"])
def test_a_folded_probe_reads_states_from_wide_latents_with_a_large_offset(used):
    generator, width = np.random.default_rng(0), 2 * MOST_PROBE_INPUTS + 5
    weights = np.zeros((2, width))
    weights[:, used] = generator.normal(size=weights[:, used].shape)
    states = generator.normal(size=(60, 2))
    latents = (1000 + states @ weights).astype(np.float32)
    probe = LinearProbe.fit_batches([latents[:0], latents[:20], latents[20:50]], states[:50])
    np.testing.assert_allclose(probe(latents[50:]), states[50:], atol=0.01)


class Still(wp.Model):
    """Encodes everything as zeros, and records the rows that it was asked for."""

    def __init__(self, width):
        self.capabilities = wp.Capabilities("still", future="latents")
        self.width, self.encoded, self.predicted = width, [], []

    def encode(self, observation):
        self.encoded.append(len(observation.states))
        return np.zeros((*observation.states.shape[:2], self.width), np.float32)

    def predict_future(self, request):
        self.predicted.append(len(request.seeds))
        shape = (*request.seeds.shape, *request.actions.shape[1:3], self.width)
        return wp.Predictions(request.context_ids, request.branch_ids, np.zeros(shape, np.float32))


@pytest.mark.integration
def test_wide_latents_get_small_batches_and_no_probe_that_nothing_reads(tmp_path, monkeypatch):
    model, options = Still(100_000), {"contexts": 3, "metrics": "feature_ade"}
    result = wp.evaluate(model, "blockpush", **options, output=tmp_path / "run")
    assert model.predicted == [1, 1, 1]
    assert sum(model.encoded) == 1 + 3 * 8, "one blank observation, and each context's branches"
    found = result.summary["results"]["blockpush"]["still"]
    assert (found["states_from"], found["metrics"]["feature_ade"]["mean"]) == (None, 0)

    sizes, scorer = [], "wamprobe_jax.evaluation.scorer.readings"
    monkeypatch.setattr(scorer, lambda _, __, suite, ___: sizes.append(len(suite)) or {})
    again = wp.score(tmp_path / "run", metrics="feature_ade,ade")
    assert sizes == [1, 1, 1]
    assert "give --tracker" in again.summary["results"]["blockpush"]["still"]["skipped"]["ade"]
