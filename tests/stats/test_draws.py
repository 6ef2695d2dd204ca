import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats as reference

from wamprobe_jax.stats import draws
from wamprobe_jax.stats.units import Units, sampling_units

KEY = np.array([0, 7], np.uint32)
# A seeded goodness-of-fit test fails by chance this often.
ALPHA = 1e-3


def numbers(count):
    return np.arange(1, count + 1, dtype=np.int32)


# The known-answer vectors of Random123 (tests/kat_vectors): counter, key, output.
@pytest.mark.parametrize(
    ("rounds", "vector"),
    [
        (13, "00000000 00000000 00000000 00000000 9d1c5ec6 8bd50731"),
        (13, "ffffffff ffffffff ffffffff ffffffff fd36d048 2d17272c"),
        (13, "243f6a88 85a308d3 13198a2e 03707344 ba3e4725 f27d669e"),
        (20, "00000000 00000000 00000000 00000000 6b200159 99ba4efe"),
        (20, "ffffffff ffffffff ffffffff ffffffff 1cb996fc bb002be7"),
        (20, "243f6a88 85a308d3 13198a2e 03707344 c4923a9c 483df7a0"),
    ],
)
def test_threefry_matches_the_published_vectors(rounds, vector):
    words = jnp.asarray(np.array([int(word, 16) for word in vector.split()], np.uint32))
    output = draws.threefry2x32(words[2:4], words[0], words[1], rounds)
    np.testing.assert_array_equal(output, words[4:])


@pytest.mark.parametrize("limit", [2**16 - 1, 2**16, 1_000_003, 2**31 - 1])
def test_words_are_scaled_exactly(limit):
    words = np.append(np.random.default_rng(0).integers(2**32, size=10_000), [0, 2**32 - 1])
    scaled = jax.jit(draws.below, static_argnums=1)(words.astype(np.uint32), limit)
    np.testing.assert_array_equal(scaled, words * limit >> 32)


def test_counts_follow_the_multinomial_law():
    counts = np.asarray(jax.jit(draws.bootstrap_counts)(KEY, numbers(100_000), Units(5)))
    patterns, seen = np.unique(counts, axis=0, return_counts=True)
    assert len(patterns) == 126  # every way to put 5 draws in 5 rows, and no other total
    expected = reference.multinomial.pmf(patterns, 5, [0.2] * 5) * len(counts)
    assert reference.chisquare(seen, expected).pvalue > ALPHA


def test_short_rows_count_the_drawn_indices_in_batches():
    size = draws.POISSON_FROM - 1
    arguments = KEY, numbers(1056), Units(size)
    drawn = np.asarray(jax.jit(draws.bootstrap_indices)(*arguments))
    expected = [np.bincount(row, minlength=size) for row in drawn]
    np.testing.assert_array_equal(jax.jit(draws.bootstrap_counts)(*arguments), expected)


@pytest.fixture(scope="module", params=[draws.POISSON_FROM, draws.POISSON_FROM + 1])
def long_counts(request):
    """4,000 resamples of an even and an odd number of units, after the observed one."""
    asked = np.arange(4016, dtype=np.int32)
    counts = np.asarray(jax.jit(draws.bootstrap_counts)(KEY, asked, Units(request.param)))
    assert (counts[0] == 1).all()
    return counts[1:4001].astype(int)


def test_long_rows_keep_their_total_and_each_count_is_binomial(long_counts):
    size = long_counts.shape[1]
    assert (long_counts.sum(1) == size).all()
    chances = reference.binom.pmf(range(8), size, 1 / size)
    seen = np.bincount(np.minimum(long_counts, 8).ravel())
    expected = np.append(chances, 1 - chances.sum()) * long_counts.size
    assert reference.chisquare(seen, expected).pvalue > ALPHA
    # No unit is favoured.
    totals = long_counts.sum(0)
    assert reference.chisquare(totals).pvalue > ALPHA
    assert np.abs(totals - len(long_counts)).max() < 5 * np.sqrt(len(long_counts))


def test_long_rows_give_sums_the_multinomial_spread_and_skew(long_counts):
    values = np.random.default_rng(0).lognormal(0, 2, long_counts.shape[1]) + 1000
    # Poisson counts alone would add the variance of the total, which the 1000 makes large.
    indices = np.random.default_rng(1).integers(len(values), size=long_counts.shape)
    assert reference.ks_2samp(long_counts @ values, values[indices].sum(1)).pvalue > ALPHA


def test_counts_of_neighbouring_units_or_resamples_are_independent(long_counts):
    capped = np.minimum(long_counts, 3)
    for x, y in (
        (capped[:, :4096:2], capped[:, 1:4096:2]),
        (capped[::2], capped[1::2]),
    ):
        table = np.bincount((4 * x + y).ravel()).reshape(4, 4)
        assert reference.chi2_contingency(table).pvalue > ALPHA


def test_no_two_long_resamples_or_units_are_correlated(long_counts):
    # Their words come from those of a row and of a column, which a weak mix would let through.
    for table in (long_counts[:600], long_counts[:, :600].T):
        z = np.corrcoef(table)[np.triu_indices(600, 1)] * np.sqrt(table.shape[1] - 1)
        # Five standard errors of a variance of 179,700 values, and a chance of 4e-4.
        assert z.var() == pytest.approx(1, abs=5 * np.sqrt(2 / len(z)))
        assert np.abs(z).max() < 6


def test_the_corners_of_a_rectangle_of_crossed_words_are_unrelated():
    rows, columns = np.random.default_rng(0).integers(2**32, size=(2, 2, 1000), dtype=np.uint32)
    digits = draws.crossed_words(rows, columns) >> 29
    corners = [digits[row::2, column::2].ravel() for row in (0, 1) for column in (0, 1)]
    seen = np.bincount(np.ravel_multi_index(corners, (8,) * 4), minlength=8**4)
    assert reference.chisquare(seen).pvalue > ALPHA


def test_a_long_resample_depends_on_its_number_alone(long_counts):
    asked = np.arange(3000, 3016, dtype=np.int32)[::-1]
    counts = jax.jit(draws.bootstrap_counts)(KEY, asked, Units(long_counts.shape[1]))
    np.testing.assert_array_equal(counts, long_counts[asked - 1])


def test_draws_are_independent_across_rows_resamples_and_neighbouring_seeds():
    draw = jax.jit(draws.bootstrap_indices)
    drawn, other = (
        np.asarray(draw(key, numbers(1000), Units(1000))) // 100
        for key in (KEY, KEY + np.uint32([0, 1]))
    )
    for x, y in ((drawn[::2], drawn[1::2]), (drawn[:, ::2], drawn[:, 1::2]), (drawn, other)):
        assert reference.chisquare(np.bincount((10 * x + y).ravel())).pvalue > ALPHA


def test_strata_keep_their_sizes_and_lone_units_are_pooled():
    units = sampling_units(7, strata=list("abacbad"))
    assert sorted(np.bincount(units.stratum)) == [2, 2, 3]
    drawn = np.asarray(jax.jit(draws.bootstrap_indices)(KEY, numbers(200), units))
    assert (units.stratum[drawn] == units.stratum).all()
    assert len(np.unique(drawn)) == 7


def test_signs_are_fair_and_uncorrelated_across_word_boundaries():
    signs = np.asarray(jax.jit(lambda n: draws.signs(KEY, n, 70, exact=False))(numbers(20_000)))
    moments = signs.T.astype(float) @ signs / len(signs) - np.eye(70)
    limit = 5 / np.sqrt(len(signs))  # five standard errors, for the largest of 2,485 moments
    assert np.abs(moments).max() < limit
    assert np.abs(signs.mean(0)).max() < limit


@pytest.mark.parametrize(
    ("draw", "observed", "kinds"),
    [
        (lambda n: draws.permutations(KEY, n, 4), [0, 1, 2, 3], 24),
    ],
)
def test_arrangements_are_uniform_and_the_first_is_the_observed_one(draw, observed, kinds):
    drawn = np.asarray(jax.jit(draw)(np.arange(20_000, dtype=np.int32)))
    np.testing.assert_array_equal(drawn[0], observed)
    seen = np.unique(drawn, axis=0, return_counts=True)[1]
    assert len(seen) == kinds
    assert reference.chisquare(seen).pvalue > ALPHA
