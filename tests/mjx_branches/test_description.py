"""A wrong description is refused when it is opened, with the key or name at fault."""

import subprocess
import sys

import numpy as np
import pytest

from wamprobe_jax.core.errors import InputError
from wamprobe_jax.evaluation.benchmarks import load_benchmark
from wamprobe_jax.mjx_branches.benchmarks import SCENES, mjcf
from wamprobe_jax.runtime.config import resolve


def acting(formula="push", actuator="motor", **axes):
    return {"action": {"axes": axes or {"push": {}}, "actuators": {actuator: formula}}}


DOUBLING = {"t0": "cart", **{f"t{n + 1}": f"t{n} + t{n}" for n in range(30)}}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rewrd": "1"}, "Unknown key 'rewrd'. Did you mean 'reward'"),
        ({"start": {"step": [0, 1]}}, "start.step: Unknown key 'step'. Did you mean 'steps'"),
        ({"start": {"uniform": {"x": [1, 0]}}}, r"start.uniform.x: a range is \[low, high\]"),
        ({"start": {"ood_layout": {"x": [0, 1]}}}, "Unknown draw in ood_layout 'x'"),
        ({"start": {"joints": {"rails": 0}}}, "Unknown MJCF joint 'rails'. Did you mean 'rail'"),
        ({"start": {"joints": {"rail": [0, 1]}}}, "start.joints.rail takes at most 1"),
        ({"start": {"joints": {"rail": "nowhere"}}}, "Unknown field 'nowhere'"),
        ({"start": {"mocap": {"cart": 0}}}, 'mocap="true"'),
        ({"start": {"keyframe": "home"}}, "The scene has no keyframe"),
        ({"fields": {"cart": {"body": "kart"}}}, "Unknown MJCF body 'kart'. Did you mean 'cart'"),
        ({"fields": {"cart": {}}}, "options: fields.cart: give exactly one of body"),
        ({"fields": {"cart": {"orientation": "cart"}}}, "Give it a scale"),
        ({"fields": {"cart": {"activations": "motor"}}}, "no activation"),
        ({"fields": {"cart": {"values": "mass"}}}, "Unknown drawn value 'mass'"),
        (acting(actuator="moter"), "Unknown MJCF actuator 'moter'"),
        (acting([1, 2]), "action.actuators.motor takes at most 1"),
        (acting("4 * pushh"), "Did you mean 'push'"),
        (acting("open('file')"), "Unknown function 'open'"),
        (acting(push={"expert": 1}, turn={}), "turn lacks one"),
        (acting("cart", cart={}), "'cart' names two"),
        ({"terms": {"a": "b", "b": "a"}}, "The term 'a' uses 'b': define that above it"),
        ({"terms": DOUBLING, "reward": "t30"}, "Use each long term fewer times"),
        ({"terms": {"a": "cort"}, **acting("a")}, "in the term 'a': Unknown field 'cort'"),
        ({"phases": {"near": "cort < 1", "far": 1}}, "Unknown field 'cort'"),
        ({"variants": {"values": {"a": [1] * 20, "b": [1] * 20}}}, "256 combinations, not 400"),
        ({"variants": {"geoms": {"kart": {"mass": 1}}}}, "Unknown MJCF geom 'kart'"),
        ({"variants": {"geoms": {"cart": {"size": -1}}}}, "MuJoCo cannot load .*size"),
        ({"control_rate": 30}, "whole number of them, .* as 33.3333 Hz is"),
        ({"cameras": {"side": [8, 8]}}, "Unknown MJCF camera 'side'"),
        ({"scene_path": "absent.xml"}, "no MJCF file at absent.xml"),
        ({"bodies": "<body"}, "MuJoCo cannot load .*cart.xml"),
        ({"backend": "bullet"}, "Unknown back end 'bullet'.*c, mjx, warp"),
    ],
)
def test_a_mistake_is_named(cart, change, message):
    with pytest.raises(InputError, match=message):
        cart(**change)


def test_the_bare_name_points_to_an_example():
    with pytest.raises(InputError, match=r"reach\.yaml"):
        mjcf()


def test_an_unnamed_scene_takes_its_tasks_name(cart_options):
    benchmark = {"source": "mjcf", "backend": "c", "options": cart_options()}
    assert load_benchmark(resolve(benchmark=benchmark).benchmark[0]).info.name == "cart"


def test_a_copied_example_runs_from_any_folder(tmp_path):
    for name in ("reach.yaml", "reach.xml"):
        (tmp_path / name).write_bytes((SCENES / name).read_bytes())
    config = resolve(benchmark=tmp_path / "reach.yaml", contexts=8, backend="c").benchmark[0]
    suite = next(load_benchmark(config).chunks())
    shoulder, both = suite.futures[..., 2], suite.futures[..., 2:4].sum(-1)
    # The site is where two 0.2 m links put it after the step, not one timestep earlier.
    tip_x = 0.2 * (np.cos(shoulder) + np.cos(both))
    np.testing.assert_allclose(suite.futures[..., 0], tip_x, atol=1e-6)


def test_a_missing_extra_gives_the_install_command():
    code = "import sys; sys.modules['mujoco'] = None; import wamprobe_jax.mjx_branches"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert 'pip install ".[mjx]"' in done.stderr


def test_success_may_be_any_written_criterion(cart):
    success = {"name": "parked", "value": "cart - 0.5", "within": "30 mm", "when": "any"}
    task = cart(success=success).task
    states = np.array([[0.52, 0.0], [0.54, 0.0]])
    assert task.layout.evaluate(task.success.condition, states, np).tolist() == [True, False]
    assert (task.success.name, task.success.when) == ("parked", "any")
