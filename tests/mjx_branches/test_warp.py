"""MuJoCo Warp beside C MuJoCo. With no GPU it runs on Warp's CPU device."""

import importlib.util
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import yaml

import wamprobe_jax as wp
from wamprobe_jax.core.errors import InputError, MissingExtraError
from wamprobe_jax.mjx_branches.benchmarks import built_in, mjcf

pytestmark = pytest.mark.integration
needs_warp = pytest.mark.skipif(not importlib.util.find_spec("warp"), reason="needs warp-lang")
figures = SimpleNamespace(**runpy.run_path(str(Path(__file__).with_name("figures.py"))))
ENGINE = "wamprobe_jax.mjx_branches.warp_engine"
WALL = '<geom name="wall" size="0.1" pos="0.3 0 0"/>'


def pushed(simulator, draws):
    """Half a second of a full push, from the start that each of `draws` gives."""
    drawn = np.repeat(np.array(draws)[:, None], simulator.scene.draw_count, axis=1)
    state = simulator.restore(simulator.snapshot(simulator.scene.reset(drawn, "test", np)))
    return simulator.rollout(state, np.ones((len(draws), 1, 5, 1), np.float32))


@needs_warp
def test_pushes_of_varied_blocks_match_c(scene):
    suite = scene("push")[1].take(np.s_[:16])
    free, contact = figures.position_errors(suite, figures.replay(built_in("push", "warp"), suite))
    assert len(free) >= 5
    # The bounds that MJX is held to, for the same float32.
    assert free.max() < 1e-4
    assert np.median(contact) < 1e-4


@needs_warp
def test_each_variant_has_its_own_fixed_geoms(cart):
    variants = {"values": {"x": [0.3, 5]}, "geoms": {"wall": {"pos": "x"}}}
    places = pushed(cart("warp", bodies=WALL, variants=variants), [0, 0.9]).states[:, 0, -1, 0]
    # Two radii of 0.1 stop the cart at 0.1. The free one goes a h^2 n (n + 1) / 2.
    np.testing.assert_allclose(places, [0.1, 2 * 1e-4 * 50 * 51 / 2], atol=5e-3)


@needs_warp
def test_a_branch_whose_constraints_do_not_fit_is_unstable(cart_options, tmp_path):
    start = {"uniform": {"x": [-9, 0]}, "joints": {"rail": "x"}}
    options, path = cart_options(bodies=WALL, start=start), tmp_path / "cart.xml"
    # A contact with friction takes four rows.
    path.write_text(path.read_text().replace("<worldbody>", '<size njmax="2"/><worldbody>'))
    assert pushed(mjcf("warp", **options), [0, 1]).unstable.tolist() == [[False], [True]]


@needs_warp
def test_a_run_says_that_it_does_not_repeat_and_reuses_nothing(cart_options, tmp_path):
    path, predicted = tmp_path / "cart.yaml", []
    path.write_text(yaml.safe_dump({"source": "mjcf", "options": cart_options()}))

    def run(backend, folder):
        settings = {"contexts": 4, "metrics": "ade", "cache": tmp_path / "cache"}
        model = wp.from_jax(lambda state, action: state + 0.1 * action, name="mine")
        result = wp.evaluate(model, path, backend=backend, output=tmp_path / folder, **settings)
        predicted.append(result.metadata["models"]["cart"]["mine"]["predicted"])
        return result

    on_c, on_warp = [[run(name, f"{name}-{n}") for n in range(2)] for name in ("c", "warp")]
    assert predicted == [4, 0, 4, 4]
    for results, is_said in ((on_c, False), (on_warp, True)):
        notes = results[0].summary["benchmarks"]["cart"]["notes"]
        assert any("does not repeat" in note for note in notes) == is_said
        notes = wp.compare(*results).document["notes"]
        assert any("does not repeat" in note for note in notes) == is_said
    errors = [own[0].per_context["ade"].to_numpy() for own in (on_c, on_warp)]
    np.testing.assert_allclose(*errors, rtol=1e-4)
    with pytest.raises(InputError, match="the simulator does not repeat"):
        run("warp", "warp-0")


@needs_warp
def test_a_device_that_warp_cannot_use_points_to_mjx(cart, monkeypatch):
    chip = SimpleNamespace(platform="tpu", device_kind="TPU v5")
    monkeypatch.setattr(f"{ENGINE}.devices", lambda: [chip])
    with pytest.raises(InputError, match=r"cannot use this TPU v5\. Use --backend mjx"):
        cart("warp")


def test_without_the_package_the_error_names_the_extra(cart, monkeypatch):
    importlib.import_module("wamprobe_jax.mjx_branches.world")
    monkeypatch.setitem(sys.modules, "warp", None)
    monkeypatch.delitem(sys.modules, ENGINE, raising=False)
    with pytest.raises(MissingExtraError, match=r'pip install "\.\[warp\]"'):
        cart("warp")
