import itertools

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from scipy.spatial.distance import cosine, pdist
from scipy.spatial.transform import Rotation

from wamprobe_jax import metrics

K, H, D = 5, 4, 3
seeds = st.integers(0, 10_000)


def context(seed):
    random = np.random.default_rng(seed)
    truth = random.normal(size=(K, H, D))
    return truth + random.normal(size=truth.shape), truth, random.normal(size=(K, H, 2))


def plain_ade(a, b):
    return np.linalg.norm(a - b, axis=-1).mean()


@given(seeds)
def test_pair_metrics_equal_scipy_and_their_definitions(seed):
    predicted, truth, actions = context(seed)
    said, true, moves = (pdist(x.reshape(K, -1)) for x in (predicted, truth, actions))
    pairs = list(itertools.combinations(range(K), 2))
    cosines = np.array(
        [
            1 - cosine((predicted[i] - predicted[j]).ravel(), (truth[i] - truth[j]).ravel())
            for i, j in pairs
        ]
    )

    def drop(p):
        costs = np.array([[plain_ade(p[i], truth[j]) for j in range(K)] for i in range(K)])
        return costs[~np.eye(K, dtype=bool)].mean() - np.diag(costs).mean()

    small = moves <= moves.mean()
    expected = {
        "ads": stats.pearsonr(moves, said).statistic,
        "ads_truth": stats.pearsonr(true, said).statistic,
        "separation": said.mean() / true.mean(),
        "cda": cosines.mean(),
        "cda_small": cosines[small].mean(),
        "cda_large": cosines[~small].mean(),
        "cda_positive": (cosines > 0).mean(),
        "cda_positive_large": (cosines[~small] > 0).mean(),
        "shuffle_drop": drop(predicted) / drop(truth),
    }
    found = metrics.contrast(predicted, truth, actions)
    for name, value in expected.items():
        assert getattr(found, name) == pytest.approx(value, abs=1e-5), name
    assert metrics.action_dependence(predicted, actions) == pytest.approx(expected["ads"], abs=1e-5)
    assert metrics.direction_cosine(predicted, truth) == pytest.approx(expected["cda"], abs=1e-5)
    assert metrics.shuffle_drop(predicted, truth) == pytest.approx(
        expected["shuffle_drop"], abs=1e-5
    )


@given(seeds, st.permutations(range(K)))
def test_branch_order_changes_nothing(seed, order):
    arrays = context(seed)
    before, after = metrics.contrast(*arrays), metrics.contrast(*(a[order] for a in arrays))
    np.testing.assert_allclose(before[:-2], after[:-2], atol=1e-5)


def test_a_constant_prediction_scores_chance_exactly():
    _, truth, actions = context(0)
    found = metrics.contrast(np.full_like(truth, 0.3), truth, actions)
    assert [found.ads, found.ads_truth, found.cda, found.shuffle_drop, found.separation] == [0] * 5
    assert found.cda_positive == 0.5


def test_only_the_data_can_make_a_value_undefined():
    predicted, truth, actions = context(0)
    same = metrics.contrast(predicted, np.ones_like(truth), actions)
    assert np.isnan([same.cda, same.shuffle_drop, same.ads_where_affected]).all()
    assert np.isfinite(same.ads)
    assert np.isnan(metrics.action_dependence(predicted[:2], actions[:2]))
    assert np.isnan(metrics.action_dependence(predicted, np.ones_like(actions)))


@pytest.mark.parametrize("bad", [np.nan, np.inf])
def test_a_non_finite_prediction_gives_nan_unless_it_is_masked(bad):
    predicted, truth, actions = context(1)
    where = np.ones((K, H), bool)
    where[2, 3] = False
    clean = metrics.contrast(predicted, truth, actions, where=where)
    predicted[2, 3, 0] = bad
    assert np.isnan(metrics.contrast(predicted, truth, actions)[:-2]).all()
    np.testing.assert_array_equal(
        metrics.contrast(predicted, truth, actions, where=where)[:-2], clean[:-2]
    )
    assert np.isnan(
        [metrics.ade(predicted, truth)[2], metrics.fde(predicted[2, ::-1], truth[2])]
    ).all()


def test_masking_a_branch_or_steps_equals_removing_them():
    arrays = context(2)
    present = np.array([True, False, True, True, True])
    masked = metrics.contrast(*arrays, where=present)
    np.testing.assert_allclose(
        masked[:-2], metrics.contrast(*(a[present] for a in arrays))[:-2], atol=1e-5
    )
    early = metrics.contrast(*arrays, where=np.tile(np.arange(H) < 2, (K, 1)))
    np.testing.assert_allclose(
        early[:-2], metrics.contrast(*(a[:, :2] for a in arrays))[:-2], atol=1e-5
    )


def test_a_pair_is_compared_on_its_shared_steps():
    truth = np.array([[0.0, 0.0], [1.0, 1.0]])[..., None]
    predicted = np.array([[0.0, 0.0], [1.0, -9.0]])[..., None]
    assert metrics.direction_cosine(predicted, truth, where=[[True, False], [True, True]]) == 1


def test_tolerance_hides_rounding_but_the_default_is_exact():
    truth = np.array([0.0, 1e-6]).reshape(2, 1, 1)
    assert metrics.direction_cosine(-truth, truth) == -1
    assert np.isnan(metrics.direction_cosine(-truth, truth, tolerance=1e-4))


def test_small_differences_far_from_the_origin_survive_float32():
    predicted, truth, _ = context(3)
    predicted, truth = (np.float32(x + 1e4) for x in (predicted, truth))
    exact = np.linalg.norm(predicted.astype(float) - truth, axis=-1)
    np.testing.assert_allclose(metrics.ade(predicted, truth), exact.mean(1), rtol=1e-6)
    np.testing.assert_allclose(metrics.fde(predicted, truth), exact[:, -1], rtol=1e-6)


def test_mask_drop_uses_the_no_op_prediction():
    predicted, truth, _ = context(4)
    expected = plain_ade(predicted[2], truth) - plain_ade(predicted, truth)
    assert metrics.mask_drop(predicted, truth, np.arange(K) == 2) == pytest.approx(
        expected, abs=1e-5
    )
    assert np.isnan(metrics.mask_drop(predicted, truth, np.zeros(K, bool)))


def test_rotations_use_the_geodesic_angle_with_either_sign():
    a, b = Rotation.random(H, rng=0), Rotation.random(H, rng=1)
    qa, qb = (r.as_quat(scalar_first=True) for r in (a, b))
    expected = 0.5 * (a * b.inv()).magnitude()
    for predicted in (qa, -qa, 3 * qa):
        found = metrics.step_errors(predicted, qb, rotations=((0, 4, 0.5),))
        np.testing.assert_allclose(found, expected, atol=1e-5)
    assert metrics.ade(-qb, qb, rotations=((0, 4, 1.0),)) == 0
    assert metrics.ade(0 * qb, qb, rotations=((0, 4, 1.0),)) == pytest.approx(np.pi)
    wrapped = metrics.ade([[3.1, 1.0]], [[-3.1, 1.0]], rotations=((0, 1, 1.0),))
    assert wrapped == pytest.approx(2 * np.pi - 6.2, abs=1e-5)


class TestNull:
    # Six branches are tabulated, and seven are ranked.
    @pytest.mark.parametrize("absent", [1, 2])
    def test_it_matches_enumerating_every_permutation(self, absent):
        predicted, _, actions = context(5)
        said = pdist(predicted.reshape(K, -1))
        exact = np.array(
            [
                stats.pearsonr(pdist(actions[list(order)].reshape(K, -1)), said).statistic
                for order in itertools.permutations(range(K))
            ]
        )
        # Absent branches must take no part in the permutations.
        padded = [np.insert(a, [1] * absent, 9.0, axis=0)[None] for a in (predicted, actions)]
        where = np.insert(np.ones((K, H), bool), [1] * absent, False, axis=0)[None]
        test = metrics.action_dependence_null(
            jax.random.key(0), *padded, permutations=4000, where=where
        )
        assert test.statistic == pytest.approx(exact[0], abs=1e-5)
        apart = np.abs(np.asarray(test.null)[:, None] - exact[None])
        assert apart.min(1).max() < 1e-5
        assert stats.chisquare(np.bincount(apart.argmin(1), minlength=len(exact))).pvalue > 1e-3
        # Four standard errors of 4,000 draws.
        assert test.p_value == pytest.approx((exact >= exact[0]).mean(), abs=0.032)
        assert test.effect == pytest.approx(exact[0] / exact.std(), abs=0.1)

    def test_its_false_positive_rate_is_nominal(self):
        random = np.random.default_rng(0)
        # Branch 0 is always an outlier, as the no-op is in real suites.
        actions = random.normal(size=(1000, 12, K, 1, 2)) + 3 * (np.arange(K) == 0)[:, None, None]
        predicted = random.normal(size=(1000, 12, K, 1, 2))
        keys = jax.random.split(jax.random.key(0), 1000)
        p = jax.vmap(lambda *a: metrics.action_dependence_null(*a, permutations=99).p_value)(
            keys, predicted, actions
        )
        # Three standard errors of 1,000 trials.
        assert (np.asarray(p) <= 0.0501).mean() == pytest.approx(0.05, abs=0.021)

    @pytest.mark.parametrize("branches", [5, 8])
    def test_contexts_are_permuted_independently(self, branches):
        predicted, actions = np.random.default_rng(6).normal(size=(2, branches, H, D))
        one, many = (
            metrics.action_dependence_null(
                jax.random.key(1), *(np.repeat(a[None], n, 0) for a in (predicted, actions))
            )
            for n in (1, 289)  # several blocks, the last of them padded
        )
        assert many.statistic == pytest.approx(float(one.statistic), abs=1e-5)
        assert many.null.std() == pytest.approx(np.std(one.null).item() / 17, rel=0.1)

    def test_a_constant_model_has_no_effect_and_p_of_one(self):
        actions = context(7)[2][None]
        test = metrics.action_dependence_null(jax.random.key(0), np.ones((1, K, H, D)), actions)
        assert (test.effect, test.p_value) == (0, 1)
