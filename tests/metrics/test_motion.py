import numpy as np
import pytest

from wamprobe_jax.metrics.motion import delays, motion_sums
from wamprobe_jax.metrics.outlines import frame_shift, outline_features

S, K, F, D = 3, 4, 6, 2


@pytest.fixture(scope="module")
def case():
    rng = np.random.default_rng(0)
    errors, moves = rng.normal(size=(S, K, F, D)), rng.normal(size=(K, F, D))
    valid = np.arange(F)[None] < np.array([6, 6, 4, 0])[:, None]
    untouched = np.zeros((K, F, D), bool)
    untouched[:2, :, 1] = True
    given = np.where(valid[..., None], errors, np.nan)
    return errors, moves, valid, motion_sums(given, moves, untouched, np.eye(D), where=valid)


def centred(values, valid):
    """[K, F, D] less the mean over the valid branches, and NaN elsewhere."""
    masked = np.where(valid[..., None], values, np.nan)
    return masked - np.nanmean(masked, 0)


def total(values):
    return pytest.approx(np.nansum(values, (0, 1)), rel=1e-4, abs=1e-4)


def test_sums_of_the_effect_leave_masked_steps_out(case):
    errors, moves, valid, found = case
    true = centred(moves.cumsum(1), valid)
    assert found.frames.tolist() == [16, 16]
    assert np.asarray(found.true_effect) == total(true**2)
    assert np.asarray(found.effect_product) == total(true * (true + centred(errors.mean(0), valid)))


def test_a_systematic_square_multiplies_different_samples(case):
    errors, _, valid, found = case
    pairs = [(a, b) for a in range(S) for b in range(S) if a != b]
    alone = [centred(sample[:2], valid[:2]) for sample in errors]
    assert found.untouched[1] == pytest.approx(
        np.mean([(alone[a] * alone[b])[..., 1].sum() for a, b in pairs]), rel=1e-4
    )
    first = errors[:, :3, 0].mean(1)
    expected = 16 * np.mean([first[a] * first[b] for a, b in pairs], 0)
    assert np.asarray(found.offset) == pytest.approx(expected, rel=1e-4)


def test_a_delay_compares_each_speed_with_an_earlier_true_one(case):
    errors, moves, valid, found = case
    true = np.nan_to_num(centred(moves, valid))
    said = centred(moves + np.diff(errors.mean(0), axis=1, prepend=0), valid)
    place = delays(F).tolist().index(2)
    assert np.asarray(found.delayed_product[:, place]) == total(said[:, 2:] * true[:, :-2])


def test_a_shift_of_the_whole_frame_is_found_and_undone():
    frames = np.zeros((2, 40, 40, 3), np.float32)
    frames[0, 12:18, 15:25], frames[1, 20:26, 14:20, 0] = 1, 0.5
    moved = np.roll(frames, (-3, 4), (1, 2))
    shift = frame_shift(moved, frames)
    assert shift.tolist() == [-3, 4]
    plain = outline_features(frames, [0, 0])
    np.testing.assert_allclose(outline_features(moved, shift), plain, atol=1e-5)
    assert np.linalg.norm(plain[0] - plain[1]) > 1
