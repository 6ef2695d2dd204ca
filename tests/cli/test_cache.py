"""The caches' size limit, and `wamprobe-jax cache`."""

import os

import pytest

from wamprobe_jax.core import caches

PART = f"part-{'0' * 24}.npz"
# From the least recently used on, with their sizes.
OURS = {
    f"predictions/{'a' * 64}/{PART}": 4000,
    f"compiled/jit_score-{'b' * 64}-cache": 3000,
    f"predictions/{'c' * 64}/{PART}": 2000,
    f"traces/{'d' * 64}": 1000,
}
THEIRS = (
    "notes.txt",
    "libero/scene.xml",
    "traces/notes.txt",
    "compiled/my-cache",
    f"predictions/{'a' * 64}/part-mine.npz",
    f"predictions/mine/{PART}",
)


@pytest.fixture
def home(monkeypatch):
    monkeypatch.delenv("WAMPROBE_TRACES", raising=False)
    home = caches.cache_home()
    for day, (name, size) in enumerate({**dict.fromkeys(THEIRS, 9000), **OURS}.items()):
        (home / name).parent.mkdir(parents=True, exist_ok=True)
        (home / name).write_bytes(bytes(size))
        os.utime(home / name, (86400 * day, 86400 * day))
    return home


def sizes_left(home):
    assert all((home / name).exists() for name in THEIRS)
    return [size for name, size in OURS.items() if (home / name).exists()]


def test_it_shows_each_cache_and_removes_nothing(home, cli):
    code, out, _ = cli("cache")
    rows = {line.split()[0]: line.split()[1:4] for line in out.splitlines()}
    assert code == 0
    assert rows["predictions"] == ["2", "6.0", "kB"]
    assert (rows["compiled"], rows["traces"]) == (["1", "3.0", "kB"], ["1", "1.0", "kB"])
    assert "10.0 kB in all. The limit is 10.0 GB" in out
    assert len(sizes_left(home)) == 4


def test_pruning_removes_only_what_we_wrote_and_follows_no_link(home, cli):
    (home / "predictions" / ("e" * 64)).symlink_to(home / "predictions" / "mine")
    assert "Removed 7.0 kB" in cli("cache", "--prune", "--keep", "3e3")[1]
    assert sizes_left(home) == [2000, 1000]
    assert "Removed 3.0 kB" in cli("cache", "--prune")[1]
    assert sizes_left(home) == []
    assert not (home / "predictions" / ("c" * 64)).exists()


def test_a_named_prediction_cache_is_pruned_alone(home, cli):
    assert cli("cache", "--prune", "--cache", home / "predictions")[0] == 0
    assert sizes_left(home) == [3000, 1000]


@pytest.mark.parametrize(
    ("limit", "left"), [(7000, [4000, 2000, 1000]), (3500, [2000, 1000]), (0, [])]
)
def test_a_command_leaves_what_was_used_last_and_fits(home, cli, monkeypatch, limit, left):
    caches.mark_used(home / next(iter(OURS)))
    monkeypatch.setenv("WAMPROBE_CACHE_BYTES", str(limit))
    assert cli("list", "studies")[0] == 0
    assert sizes_left(home) == left


@pytest.mark.parametrize("text", ["10 GB", "-1", "nan"])
def test_a_bad_size_is_refused_and_removes_nothing(home, cli, monkeypatch, text):
    assert "--keep must be bytes" in cli("cache", "--prune", f"--keep={text}")[2]
    monkeypatch.setenv("WAMPROBE_CACHE_BYTES", text)
    code, _, err = cli("cache", "--prune")
    assert (code, "WAMPROBE_CACHE_BYTES must be bytes" in err) == (2, True)
    assert len(sizes_left(home)) == 4
