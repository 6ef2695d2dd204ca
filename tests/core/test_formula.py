import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.formulas.formula import evaluate, field_names, parse
from wamprobe_jax.core.hashing import context_seeds
from wamprobe_jax.core.layout import ActionSpec, Field, Layout
from wamprobe_jax.core.task import Criterion, Task

FIELDS = {"a": (3.0, 4.0), "b": (0.0, 0.0), "open": (1.0,)}
ACTION = ActionSpec("plane", ("x",), (-1.0,), (1.0,))


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("-distance(a, b) / 2", -2.5),
        ("norm(a * 2 - [6, 0])", 8),
        ("max(a.x, a[1]) + abs(-1e-1)", 4.1),
        ("where(open > 0.5 and not a.y < 1, 7, 8)", 7),
        ("angle(3.1, -3.1)", 2 * np.pi - 6.2),
    ],
)
def test_formulas_give_their_arithmetic(text, value):
    assert evaluate(text, FIELDS, np) == pytest.approx(value)


def test_the_angle_between_quaternions_ignores_their_sign():
    p, q = Rotation.random(rng=0), Rotation.random(rng=1)
    fields = {"p": tuple(p.as_quat(scalar_first=True)), "q": tuple(q.as_quat(scalar_first=True))}
    for text in ("angle(p, q)", "angle(-p, q)"):
        assert evaluate(text, fields, np) == pytest.approx((p * q.inv()).magnitude())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("__import__('os').system('true')", "not allowed"),
        ("a.__class__", "not allowed"),
        ("9 ** 9 ** 9", "not allowed"),
        ("distnce(a, b)", "Did you mean 'distance'"),
        ("norm(opne)", "Did you mean 'open'"),
        ("a", "gives 2 numbers"),
        ("a.z", "component 2"),
        ("norm(a + [1, 2, 3])", "cannot be combined"),
        ("norm(a, b)", "takes 1 argument"),
        ("-" * 100 + "1", "nests deeper"),
        ("1+" * 10_000 + "1", "20,000 characters"),
        ("a +", "Cannot read"),
    ],
)
def test_anything_else_is_refused_by_name(text, message):
    with pytest.raises(InputError, match=message):
        evaluate(text, FIELDS, np)


def test_mixed_units_are_never_summed_silently():
    with pytest.raises(InputError, match="'yaw' is in 'rad'"):
        Layout((Field("tip", 2), Field("yaw", kind="angle", unit="rad")), ACTION)


def test_a_task_checks_its_formulas_and_a_criterion_hashes_its_meaning():
    with pytest.raises(InputError, match="Unknown field 'goal'"):
        Task("t", Layout((Field("tip", 2),), ACTION), reward="-distance(tip, goal)")
    assert Criterion("a", "x<0.10").hash == Criterion("b", "x < 0.1").hash
    assert Criterion("a", "x < 0.1").hash != Criterion("a", "x < 0.1", "any").hash


def test_seeds_follow_from_the_id_alone():
    def seeds(ids, seed=0, purpose="model"):
        return context_seeds(np.array(ids), seed, 2, purpose=purpose)

    np.testing.assert_array_equal(seeds(["a", "a much longer id"])[0], seeds(["b", "a"])[1])
    others = [seeds(["ab"]), seeds(["ba"]), seeds(["ab"], seed=1), seeds(["ab"], purpose="world")]
    assert len(np.unique(others)) == 8


def test_a_long_chain_is_refused_before_it_is_walked():
    assert field_names(" or ".join(["a"] * 200)) == ["a"]
    with pytest.raises(InputError, match="200 of `and` and `or`"):
        parse(" or ".join(["a"] * 2000))
