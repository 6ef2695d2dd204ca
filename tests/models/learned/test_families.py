"""What makes each family that family, against arithmetic."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import integrate, signal, stats

from wamprobe_jax.models.learned import d3pm, maskgit, rssm, tokens, transformer, video


def test_the_reverse_step_is_bayes_rule_on_the_transition_matrices():
    bins, level, earlier, seen = 5, 40, 12, 3
    clean = np.random.default_rng(0).dirichlet(np.ones(bins))

    def transitions(first, last):
        product = np.eye(bins)
        for step in range(first, last):
            redrawn = 1 / (d3pm.LEVELS - step)
            product = product @ ((1 - redrawn) * np.eye(bins) + redrawn / bins)
        return product

    joint = transitions(0, earlier) * transitions(earlier, level)[None, :, seen]
    expected = clean @ (joint / joint.sum(1, keepdims=True))
    found = jax.jit(d3pm.reverse_step)(clean[None], np.array([seen]), level, earlier)
    np.testing.assert_allclose(found[0], expected, rtol=1e-5)


def agreement(architecture, likelihood, steps):
    """How often two tokens agree, where the truth is (0, 0) or (2, 2), given an exact denoiser."""

    def denoise(damaged, level):
        weights = [likelihood(damaged, value, level).prod() for value in (0, 2)]
        return jnp.tile(jnp.log(jnp.array([weights[0], 0, weights[1]]) + 1e-20), (2, 1))

    draws = np.random.default_rng(0).random((4000, steps, 2, 2), np.float32)
    drawn = np.asarray(jax.jit(jax.vmap(lambda own: architecture.sample(denoise, own)))(draws))
    assert set(np.unique(drawn)) == {0, 2}
    # Four standard errors.
    assert (drawn == 0).mean() == pytest.approx(0.5, abs=0.032)
    return (drawn[:, 0] == drawn[:, 1]).mean()


@pytest.mark.parametrize(
    ("kind", "likelihood"),
    [
        (d3pm.D3pm, lambda seen, value, level: (1 - level) * (seen == value) + level / 3),
        (maskgit.MaskGit, lambda seen, value, level: 1.0 * ((seen == value) | (seen == 3))),
    ],
)
def test_more_sampling_steps_recover_a_joint_distribution(kind, likelihood):
    architecture = kind(side_bins=1)
    assert agreement(architecture, likelihood, 1) == pytest.approx(0.5, abs=0.032)
    assert agreement(architecture, likelihood, 64) > 0.97


def test_each_bin_is_the_token_of_its_value():
    values = tokens.bin_values(33)
    assert values[16] == 0
    assert jax.jit(tokens.tokenize, static_argnums=1)(values, 33).tolist() == list(range(33))


def test_the_divergence_equals_its_integral():
    first, second = stats.norm(0.3, 0.5), stats.norm(-1, 2)
    expected = integrate.quad(lambda x: first.pdf(x) * (first.logpdf(x) - second.logpdf(x)), -9, 9)
    found = jax.jit(rssm.divergence)(*((own.mean(), own.std()) for own in (first, second)))
    assert found == pytest.approx(expected[0], rel=1e-5)


def test_the_transformers_cache_gives_what_teacher_forcing_does():
    """One step at a time cannot see ahead, so this also shows that training is causal."""
    network, random = transformer._Network(16, 2, 3, 2), np.random.default_rng(0)
    inputs = random.normal(size=(7, 4)).astype(np.float32)
    shapes = jax.eval_shape(network.init, jax.random.key(0), inputs, None)
    params = jax.tree.map(lambda leaf: 0.3 * random.normal(size=leaf.shape), shapes)
    apply, cache, steps = jax.jit(network.apply), np.zeros((2, 2, 32), np.float32), []
    for row in inputs:
        change, cache = apply(params, row[None], cache)
        steps.append(change[0])
    np.testing.assert_allclose(steps, apply(params, inputs, None)[0], atol=1e-5)


def test_a_dense_layer_on_neighbourhoods_is_a_convolution():
    random = np.random.default_rng(0)
    image, kernel = random.normal(size=(5, 5, 1)), random.normal(size=(3, 3))
    found = np.asarray(jax.jit(video._neighbourhoods)(image)) @ kernel.ravel()
    np.testing.assert_allclose(found, signal.correlate2d(image[..., 0], kernel, "same"), atol=1e-5)
