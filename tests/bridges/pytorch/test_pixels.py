"""Frames in a module's own order and range, and what its author is told of the usual mistakes."""

import doctest
import functools
import itertools

import numpy as np
import pytest

import wamprobe_jax as wp
from wamprobe_jax.core.layout import ActionSpec, Field, Layout
from wamprobe_jax.core.task import Task

torch = pytest.importorskip("torch")

TASK = Task("plane", Layout((Field("effector", 2),), ActionSpec("p", ("x", "y"), (-1, -1), (1, 1))))
FRAMES = np.random.default_rng(0).integers(256, size=(2, 2, 6, 8, 3), dtype=np.uint8)
VIDEO = {"future": "pixels", "sequence": True, "history": 2}


def predict(module, horizon=4, **form):
    """[N, F, ...] from one branch."""
    actions, seeds = np.zeros((2, 1, horizon, 2), np.float32), np.zeros((2, 1), np.uint32)
    seen = wp.Observation(frames={"front": FRAMES})
    asked = wp.Request(TASK, np.array(["a", "b"]), np.arange(1), seen, actions, horizon, seeds)
    model = wp.from_torch(module, **form)
    try:
        return np.asarray(model.predict_future(asked).future)[:, 0, 0]
    finally:
        model.close()


def fingerprint(module, **form):
    model = wp.from_torch(module, **form)
    try:
        return model.fingerprint(TASK)
    finally:
        model.close()


def repeat_last(video, actions):
    return video[:, -1:].expand(-1, actions.shape[1], -1, -1, -1)


def test_the_docstrings_examples():
    from wamprobe_jax.bridges.pytorch import pixels

    assert doctest.testmod(pixels) == (0, 2)


@pytest.mark.parametrize("levels", [(-1, 1), (0, 255)])
def test_every_order_of_axes_goes_in_and_comes_back(levels):
    black, white = levels
    for axes in ("B" + "".join(rest) for rest in itertools.permutations("TCHW")):

        def negative(video, actions, axes=axes):
            expected = np.einsum(f"BTHWC->{axes}", black + (white - black) * (FRAMES / 255))
            np.testing.assert_allclose(video, expected, atol=1e-6)  # float32's rounding near 1
            assert video.is_contiguous()
            return black + white - video

        found = predict(negative, 2, **VIDEO, pixel_axes=axes, pixel_range=levels)
        np.testing.assert_allclose(found, 1 - FRAMES / 255, atol=1e-6)


def test_a_step_module_is_fed_its_own_frames_in_its_own_format():
    def dim(window, action):
        assert window.shape == (2, 6, 8, 3, 2)
        return window[..., 0] / 2

    found = predict(dim, future="pixels", history=2, pixel_axes="BHWCT", pixel_range=(-1, 1))
    signed = FRAMES / 127.5 - 1
    expected = np.concatenate([signed / 2, signed / 4], 1)
    np.testing.assert_allclose(found, (expected + 1) / 2, atol=1e-6)


def test_an_encoder_gets_the_format_and_its_latents_are_left_alone():
    form = {"inputs": ("pixels",), "history": 2, "pixel_axes": "BHWC", "pixel_range": (0, 255)}
    found = predict(lambda window, action: window[:, -1], 1, encoder=lambda x: x, **form)
    np.testing.assert_array_equal(found[:, 0], FRAMES[:, -1].reshape(2, -1))


def test_the_format_is_recorded_and_in_the_fingerprint():
    model = wp.from_torch(repeat_last, **VIDEO, pixel_range=(-1, 1))
    recorded = model.capabilities.provenance.preprocessing
    assert recorded == {"pixel_axes": "BTCHW", "pixel_range": [-1, 1]}
    prints = {fingerprint(repeat_last, **VIDEO, pixel_range=r) for r in (None, (0, 1), (0, 2))}
    assert len(prints - {None}) == 2


def test_three_frames_are_warned_of_once_unless_the_axes_are_given(caplog):
    predict(repeat_last, 4, **VIDEO)
    predict(repeat_last, 3, **VIDEO, pixel_axes="BTCHW")
    assert not caplog.records
    predict(repeat_last, 3, **VIDEO, stochastic=True)
    assert ["pixel_axes" in message for message in caplog.messages] == [True]


def test_swapped_axes_are_found_before_a_run_whose_three_frames_would_hide_them():
    with pytest.raises(wp.InputError, match="not BTCHW, give its pixel_axes"):
        fingerprint(lambda *given: repeat_last(*given).transpose(1, 2), **VIDEO)


@pytest.mark.parametrize(
    ("answer", "message"),
    [
        (lambda frames: frames[:, 1::2], "give actions_per_frame=2"),
        (lambda frames: torch.cat([frames[:, :2], frames], 1), "Leave out any observed frames"),
        (lambda frames: frames.movedim(2, -1), "give its pixel_axes"),
        (lambda frames: {"video": frames}, "picks out the tensor"),
        (lambda frames: frames.byte(), r"floats in \[-1, 1\]"),
    ],
)
def test_a_wrong_answer_comes_with_its_remedy(answer, message):
    with pytest.raises(wp.InputError, match=message):
        predict(lambda *given: answer(repeat_last(*given)), **VIDEO, pixel_range=(-1, 1))


@pytest.mark.parametrize(
    ("form", "message"),
    [
        (VIDEO | {"pixel_axes": "TBCHW"}, "pixel_axes must be B and then"),
        (VIDEO | {"pixel_axes": "NCHW"}, "pixel_axes must be B and then"),
        (VIDEO | {"pixel_range": (1, -1)}, r"\(black, white\)"),
        (VIDEO | {"pixel_range": 255}, r"\(black, white\)"),
        (VIDEO | {"pixel_range": "signed"}, "2 finite numbers"),
        (VIDEO | {"resolution": 32}, r"\(height, width\), not 32"),
        (VIDEO | {"resolution": (32, 0)}, "side of a resolution"),
        (VIDEO | {"cameras": "front"}, r"such as \('front',\)"),
        ({"pixel_range": (-1, 1)}, "Pass future='pixels'"),
        ({"resolution": (32, 32)}, "Pass future='pixels'"),
    ],
)
def test_a_wrong_description_is_named(form, message):
    with pytest.raises(wp.InputError, match=message):
        wp.from_torch(repeat_last, **form)


def test_a_module_that_always_raises_is_said_to_fail_and_what_it_got():
    model = wp.from_torch(lambda state, action: state @ action, name="mine")
    result = wp.evaluate(model, "pointmass", contexts=2, metrics="cda")
    found = result.summary["results"]["pointmass"]["mine"]
    assert found["verdict"]["sentence"] == "failed on every context"
    assert "got state of shape [8, 5], and actions [8, 2]" in found["failures"][0]["message"]


def call(net, frame, action):
    return net(frame)


@pytest.mark.parametrize(
    "wrap",
    [lambda net: lambda frame, action: net(frame), lambda net: functools.partial(call, net)],
    ids=["closure", "partial"],
)
def test_a_module_behind_a_function_runs_in_eval_mode_and_is_in_the_fingerprint(wrap):
    net = torch.nn.Dropout()
    found = predict(wrap(net), 1, future="pixels")
    np.testing.assert_allclose(found[:, 0], FRAMES[:, -1] / 255, atol=1e-6)
    assert net.training
    before = fingerprint(wrap(net), future="pixels")
    net.p = 0.25
    assert before not in (None, fingerprint(wrap(net), future="pixels"))


def test_dropout_that_is_out_of_reach_is_refused():
    hidden = [torch.nn.Dropout()]
    with pytest.raises(wp.InputError, match=r"call eval\(\)"):
        fingerprint(lambda frame, action: hidden[0](frame), future="pixels")
