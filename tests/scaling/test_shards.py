"""Shares of a run, on hosts that are threads of this process."""

import concurrent.futures
import threading
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import wamprobe_jax as wp
from wamprobe_jax.evaluation.run import run
from wamprobe_jax.evaluation.stretches import merged, share_of
from wamprobe_jax.runtime import cluster, hardware
from wamprobe_jax.runtime.config import resolve, split_objects
from wamprobe_jax.runtime.hosts import Hosts, together
from wamprobe_jax.runtime.result import Result

# Two splits make two chunks, of 16 contexts each.
SMALL = {"contexts": 32, "split": ["test", "ood_action_scale"], "metrics": "ade,ads,cda"}


class Drifting(wp.Model):
    """Moves a little along its actions, with noise from its seeds, or from its batch's first."""

    def __init__(self, stops_at=None, fails_at=None, **declared):
        provenance = wp.Provenance(checkpoint_hash="1")
        declared = {"stochastic": True, "provenance": provenance, **declared}
        self.capabilities = wp.Capabilities("drifting", **declared)
        self.stops_at, self.fails_at, self.seen = stops_at, fails_at, []

    def predict_future(self, request):
        if self.stops_at in request.context_ids:
            raise KeyboardInterrupt
        if self.fails_at in request.context_ids:
            raise RuntimeError("out of order")
        self.seen += request.context_ids.tolist()
        noise = request.seeds / 2**32
        if self.capabilities.seeding == "batch":
            noise = np.random.default_rng(request.seeds[0]).random(noise.shape)
        start = request.observation.states[:, -1, None, None, None]
        future = start + 0.01 * noise[:, :, None, None, None] * np.ones((8, 12, 1))
        future[..., :2] += 0.02 * request.actions.cumsum(2)[:, None]
        return wp.Predictions(request.context_ids, request.branch_ids, future)


def on_hosts(models, folder, **options):
    """Each host's Result or None, and the reasons for which any was told to end."""
    told, turn = [], threading.Lock()

    class InTurn(Hosts):
        """One works at a time: `numpy.load` is not safe in threads before Python 3.11.8."""

        def wait(self, name, host):
            while self.read(name, host) is None:
                turn.release()
                time.sleep(0.02)
                turn.acquire()
                assert not told
            return super().wait(name, host)

    def work(host):
        hosts, result = InTurn(host, len(models), folder / ".hosts" / "now"), None
        config = resolve(
            model=split_objects(models[host])[0], benchmark="pointmass", output=folder, **options
        )
        with turn, together(hosts, 60, told.append):
            result = run(config, models={0: models[host]}, hosts=hosts)
        return result  # noqa: RET504 (a follower leaves the block early)

    with concurrent.futures.ThreadPoolExecutor(len(models)) as pool:
        return list(pool.map(work, range(len(models)))), told


@pytest.fixture(scope="module")
def alone():
    return wp.evaluate(Drifting(), "pointmass", **SMALL)


@given(st.lists(st.booleans(), min_size=1, max_size=40), st.integers(1, 9))
def test_shares_are_even_and_hold_what_is_left_once(is_done, hosts):
    done = merged([range(row, row + 1) for row in np.flatnonzero(is_done)])
    shares = [share_of(done, len(is_done), host, hosts) for host in range(hosts)]
    rows = [[row for stretch in share for row in stretch] for share in shares]
    assert [row for own in rows for row in own] == [r for r, d in enumerate(is_done) if not d]
    assert np.ptp([len(own) for own in rows]) <= 1


def test_three_hosts_split_the_calls_and_save_what_one_would(alone, same_results, tmp_path):
    models = [Drifting() for _ in range(3)]
    (result, *others), told = on_hosts(models, tmp_path, **SMALL)
    assert (others, told) == ([None, None], [])
    assert [len(model.seen) for model in models] == [11, 11, 10]
    assert result.metadata["models"]["pointmass"]["drifting"]["predicted"] == 32
    same_results(Result.load(tmp_path), alone)
    worst = (r.examples["examples"]["pointmass"]["drifting"]["worst"] for r in (result, alone))
    assert next(worst) == next(worst)
    same_results(wp.score(tmp_path / "predictions"), alone)
    assert not {"shards", ".hosts"} & {path.name for path in tmp_path.iterdir()}


def test_a_model_with_one_seed_a_batch_keeps_its_batches_and_failures_arrive(
    same_results, tmp_path
):
    def model():
        return Drifting(seeding="batch", batch_limit=5, fails_at="pointmass-ood_action_scale-15")

    result = on_hosts([model() for _ in range(3)], tmp_path, **SMALL)[0][0]
    assert result.failure_count == 1
    same_results(result, wp.evaluate(model(), "pointmass", **SMALL))
    same_results(wp.score(tmp_path / "predictions"), result)


@pytest.fixture
def stopped(tmp_path, monkeypatch):
    """Stops a run that saves no predictions in its second chunk, and gives its options."""
    monkeypatch.setenv("WAMPROBE_SHARD_SECONDS", "0")
    options = {**SMALL, "save_predictions": False}

    def stop(**more):
        model = Drifting(stops_at="pointmass-ood_action_scale-3", **more)
        with pytest.raises(KeyboardInterrupt):
            wp.evaluate(model, "pointmass", output=tmp_path, **options)
        return options

    return stop


def test_scores_resume_on_other_hosts_without_predictions(stopped, alone, same_results, tmp_path):
    models = [Drifting(), Drifting()]
    result = on_hosts(models, tmp_path, **stopped())[0][0]
    assert [len(model.seen) for model in models] == [8, 8]
    assert result.metadata["resumed_contexts"] == 16
    assert not (tmp_path / "predictions").exists()
    same_results(result, alone)


@pytest.mark.parametrize("cause", ["damage", "failure", "overwrite"])
def test_a_shard_that_cannot_be_trusted_is_scored_again(
    cause, stopped, alone, same_results, tmp_path, caplog
):
    options = stopped(fails_at="pointmass-test-2" if cause == "failure" else None)
    (shard,) = tmp_path.glob("shards/*/*.npz")
    if cause == "damage":
        shard.write_bytes(shard.read_bytes()[:-200])
    options = {**options, "output": tmp_path, "overwrite": cause == "overwrite"}
    same_results(wp.evaluate(model := Drifting(), "pointmass", **options), alone)
    assert len(model.seen) == 32
    assert ("scored again" in caplog.text) == (cause == "damage")


def test_a_host_with_other_settings_is_refused_and_the_leader_hears_why(tmp_path):
    leader, follower, told = Hosts(0, 2, tmp_path), Hosts(1, 2, tmp_path), []
    leader.require_same("one run")
    with pytest.raises(wp.InputError, match="other settings"), together(follower, 60, print):
        follower.require_same("another")
    assert "Host 1 stopped: Host 1 has other settings" in why_it_ends(leader, told)


def why_it_ends(hosts, told, timeout=60):
    ended = threading.Event()

    def block():
        with together(hosts, timeout, lambda reason: (told.append(reason), ended.set())):
            assert ended.wait(30)
            raise InterruptedError

    with pytest.raises(InterruptedError):
        block()
    return told[0]


def test_a_host_that_does_not_share_the_folder_is_named(tmp_path):
    assert "Host 1 never wrote to" in why_it_ends(Hosts(0, 2, tmp_path), [], timeout=0.2)


SLURM = {
    "SLURM_JOB_ID": "7",
    "SLURM_STEP_NODELIST": "127.0.0.1",
    "SLURM_NTASKS": "2",
    "SLURM_PROCID": "1",
    "SLURM_LOCALID": "0",
}
BY_HAND = {"JAX_COORDINATOR_ADDRESS": "127.0.0.1:9", "WAMPROBE_HOSTS": "2", "WAMPROBE_HOST": "1"}


def test_jax_is_never_left_to_search_on_a_machine_with_no_tpu():
    for environment in (
        {},
        {"TPU_WORKER_HOSTNAMES": "a,b", "KUBERNETES_SERVICE_HOST": "c"},
        {"SLURM_JOB_ID": "7", "SLURM_NTASKS": "2"},
        {**SLURM, "SLURM_STEP_NUM_TASKS": "1"},
        {**SLURM, "WAMPROBE_HOSTS": "1"},
    ):
        assert cluster.launch(environment) is None
    assert cluster.launch(SLURM) == {"cluster_detection_method": "slurm"}
    by_hand = cluster.launch({**SLURM, **BY_HAND})
    assert by_hand["cluster_detection_method"] == "deactivate"
    assert by_hand["coordinator_bind_address"] == "127.0.0.1:9"


@pytest.mark.parametrize(
    "wrong",
    [
        {"WAMPROBE_HOST": "2"},
        {"WAMPROBE_HOSTS": "two"},
        {"JAX_COORDINATOR_ADDRESS": "127.0.0.1"},
        {"WAMPROBE_HOST_TIMEOUT": "nan"},
    ],
)
def test_bad_host_settings_are_named(wrong, cli, monkeypatch):
    monkeypatch.setattr(cluster.jax.distributed, "initialize", lambda **_: pytest.fail("it met"))
    for name, value in (BY_HAND | wrong).items():
        monkeypatch.setenv(name, value)
    code, _, error = cli("run")
    assert (code, next(iter(wrong)) in error) == (2, True)


@pytest.mark.skipif(hardware.devices()[0].platform != "cpu", reason="JAX is on an accelerator")
def test_doctor_shows_the_devices_and_warns_of_an_idle_gpu(cli, monkeypatch, tmp_path):
    monkeypatch.setattr(hardware, "ROOT", tmp_path)
    for name in ("JAX_PLATFORMS", "CUDA_VISIBLE_DEVICES"):
        monkeypatch.delenv(name, raising=False)
    command = ("doctor", "--benchmark", "pointmass", "--model", "oracle")
    _, shown, warned = cli(*command)
    assert ("device 0: cpu" in shown, warned) == (True, "")
    (tmp_path / "dev").mkdir()
    (tmp_path / "dev" / "nvidia0").touch()
    assert "NVIDIA GPU, but JAX is on the CPU. In the wamprobe-jax checkout" in cli(*command)[2]
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    assert "JAX_PLATFORMS='cpu' hides it" in cli(*command)[2]
