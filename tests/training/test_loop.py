from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from wamprobe_jax.core.errors import InputError
from wamprobe_jax.training import loop

VALUES = np.arange(20, dtype=np.float32)


def noisy(centre, batch, key):
    return jnp.square(batch + jax.random.normal(key) - centre).mean()


def test_steps_and_the_target_follow_the_arithmetic():
    """Descending (p - 2)^2 at a rate of 1/4 halves the distance, and the target sums the path."""
    reports = []
    fitted = loop.fit(
        lambda p, batch, key, target: jnp.square(p - batch).mean(),
        jnp.zeros(()),
        np.full(3, 2, np.float32),
        steps=3,
        optimizer=optax.sgd(0.25),
        extra=0.0,
        update_extra=lambda target, p: target + p,
        keep=(0, 2),
        progress=lambda *report: reports.append(report),
    )
    assert (fitted.params, fitted.extra, fitted.kept) == (1.75, 1 + 1.5 + 1.75, {0: 0, 2: 1.5})
    assert reports == [(2, 3, (4 + 1) / 2), (3, 3, 0.25)]
    assert fitted.untrained_loss == 4


def test_rows_stay_paired_and_the_loss_is_traced_once():
    traces = []

    def loss(p, batch, key):
        traces.append(None)
        return jnp.abs(batch["y"] - 2 * batch["x"]).max() + 0 * p

    fitted = loop.fit(loss, 0.0, {"x": VALUES, "y": 2 * VALUES}, steps=70, keep=[7])
    assert fitted.losses == {7: 0, 50: 0, 70: 0}
    assert len(traces) == 1


def test_a_resumed_run_equals_an_unbroken_one(tmp_path):
    def interrupt(done, total, loss):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        loop.fit(noisy, 0.0, VALUES, steps=120, folder=tmp_path, progress=interrupt)
    resumed = loop.fit(noisy, 0.0, VALUES, steps=120, folder=str(tmp_path))
    assert list(resumed.losses) == [100, 120]
    unbroken = loop.fit(noisy, 0.0, VALUES, steps=120)
    assert (resumed.params, resumed.untrained_loss) == (unbroken.params, unbroken.untrained_loss)
    assert [path.name for path in tmp_path.iterdir()] == ["120"]
    with pytest.raises(InputError, match="another network"):
        loop.fit(noisy, np.zeros(2), VALUES, steps=120, folder=tmp_path)


def test_a_crash_keeps_the_last_periodic_save(tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "SAVE_SECONDS", 0)
    with pytest.raises(ZeroDivisionError):
        loop.fit(noisy, 0.0, VALUES, steps=120, folder=tmp_path, progress=lambda *_: 1 / 0)
    assert [path.name for path in tmp_path.iterdir()] == ["50"]


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (VALUES * np.nan, {}, "not finite by step 50"),
        (VALUES[:0], {}, "no examples"),
        (VALUES, {"keep": [121]}, "from 0 to 120"),
        (VALUES, {"batch_size": 0}, "batch_size"),
    ],
)
def test_bad_input_is_named(data, options, message):
    with pytest.raises(InputError, match=message):
        loop.fit(noisy, 0.0, data, steps=120, **options)


def test_a_time_limit_stops_the_steps_and_cools_the_updates(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(loop, "time", SimpleNamespace(monotonic=lambda: now[0]))

    def tick(done, steps, loss):
        now[0] = done / 10

    def fitted(**limits):
        now[0], optimizer = 0.0, optax.sgd(1.0)
        return loop.fit(
            lambda x, *_: -x, 0.0, np.ones(1), optimizer=optimizer, progress=tick, **limits
        )

    # At 10 steps a second, each adds 1 for 70 seconds, and then half of that on average.
    stopped = fitted(steps=10**6, max_seconds=100)
    assert max(stopped.losses) in (999, 1000)
    assert stopped.params == pytest.approx(700 + 300 / 2, rel=0.03)
    assert fitted(steps=600, max_seconds=100).params == 600
    assert fitted(steps=600, max_seconds=0).params == 1
