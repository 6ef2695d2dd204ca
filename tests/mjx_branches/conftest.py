import functools

import pytest

from wamprobe_jax.core.suite import concatenate
from wamprobe_jax.mjx_branches.benchmarks import built_in, mjcf
from wamprobe_jax.simulation.generated import GeneratedBenchmark

# A 2 kg cart on a frictionless rail, solvable by hand. Nothing can collide.
CART = """
<mujoco>
  <option timestep="0.01" gravity="0 0 0" {option}/>
  <worldbody>
    <camera name="top" pos="0 0 2"/>
    <body name="cart">
      <joint name="rail" type="slide" axis="1 0 0" {joint}/>
      <geom name="cart" size="0.1" mass="2" rgba="1 0 0 1"/>
    </body>
    {bodies}
  </worldbody>
  <actuator><motor name="motor" joint="rail"/></actuator>
</mujoco>
"""


@pytest.fixture
def cart_options(tmp_path):
    def options(option="", joint="", bodies="", **changes):
        path = tmp_path / "cart.xml"
        path.write_text(CART.format(option=option, joint=joint, bodies=bodies))
        return {
            "scene_path": str(path),
            "fields": {
                "cart": {"body": "cart", "axes": "x", "role": "effector"},
                "speed": {"velocities": "rail"},
            },
            "action": {"axes": {"push": {}}, "actuators": {"motor": "4 * push"}},
            "reward": "-abs(cart - 0.5)",
            "history": 1,
            **changes,
        }

    return options


@pytest.fixture
def cart(cart_options):
    return lambda backend="c", **changes: mjcf(backend, **cart_options(**changes))


@pytest.fixture
def unchecked(monkeypatch):
    """Spares a test that draws no starts the program that compares MJX with C MuJoCo."""
    monkeypatch.setattr("wamprobe_jax.mjx_branches.world.MjxEngine.check", lambda self: ())


@pytest.fixture(scope="session")
def generate():
    def suite(simulator, contexts=4, **options):
        benchmark = GeneratedBenchmark("scene", (simulator,), contexts, **options)
        return concatenate(list(benchmark.chunks(snapshots=True)))

    return suite


@pytest.fixture(scope="session")
def scene(generate):
    """A built-in scene's simulator on C MuJoCo, and 32 of its contexts."""

    @functools.cache
    def made(name):
        simulator = built_in(name, "c")
        return simulator, generate(simulator, 32)

    return made
