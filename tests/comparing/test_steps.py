import pytest

from wamprobe_jax.comparing.steps import read_steps


@pytest.mark.parametrize(
    ("names", "steps"),
    [
        ("00001000 00000200", [1000, 200]),
        ("run-00001000 run-00002000", [1000, 2000]),
        ("mlp-1.5k mlp-2M mlp-10_000", [1500, 2_000_000, 10_000]),
        ("resnet50_7.pt resnet50_9.pt", [7, 9]),
        ("epoch=1-step=300 epoch=2-step=600", [300, 600]),
        ("run1/ckpt_5 run2/ckpt_6", [5, 6]),
        ("seed0/100 seed1/100 seed0/200", [100, 100, 200]),
        ("step-4/run-1 step-4/run-2", [1, 2]),
        ("a1-10 a2-20", None),
        ("seed-1 seed-2", None),
        ("v1 v2", None),
        ("noise-0.1 noise-0.2", None),
        ("best step-100", None),
        ("push-abcdef12 push-fedcba34", None),
        ("mlp-64 mlp-64", None),
    ],
)
def test_a_step_is_read_only_where_the_names_leave_no_doubt(names, steps):
    reading = read_steps(names.split())
    assert (reading and reading.steps) == steps
