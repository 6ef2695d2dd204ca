"""Which checkpoint each row of a table of outcomes belongs to."""

import numpy as np
import pytest

import wamprobe_jax as wp
from wamprobe_jax.storage.documents import checked, read_yaml, shipped_configs
from wamprobe_jax.studies.checkpoints.matching import match
from wamprobe_jax.studies.checkpoints.study import Settings

STEPS = (5, 10, 20, 100)
FILES = [f"net_{step}.pt" for step in STEPS]
SHIPPED = read_yaml(shipped_configs("studies")["checkpoints"])


@pytest.fixture
def matched(tmp_path):
    def run(files, rows, header="checkpoint,return", within="", **keys):
        for name in files:
            (tmp_path / name).parent.mkdir(exist_ok=True)
            (tmp_path / name).touch()
        (tmp_path / "outcomes.csv").write_text("\n".join([header, *rows]))
        paths = {"checkpoints": tmp_path / within, "outcomes": tmp_path / "outcomes.csv"}
        return match(checked(Settings, SHIPPED | paths | keys, "test"))

    return run


def rows_of(label):
    """Out of order, and each checkpoint's outcome is its step."""
    return [f"{label.format(step)},{step}" for step in reversed(STEPS)]


@pytest.mark.parametrize(
    ("file", "label", "keys"),
    [
        ("net_{}.pt", "{}", {}),
        ("net_{}.pt", "{}.0", {}),
        ("net_{:04}.pt", "{:06}", {}),
        ("net_{}.pt", "net_{}", {}),
        ("net_{}.pt", "/scratch/run/net_{}.pt", {}),
        ("net_{}.pt", "C:\\run\\net_{}.pt", {}),
        ("wm_2026033{0}_epoch_{0}.pt", "{}", {}),
        ("checkpoint-{}/weights.bin", "checkpoint-{}/", {}),
        ("checkpoint-{}/weights.bin", "checkpoint-{}", {"within": "*/weights.bin"}),
        ("{}/weights", "{}", {}),
        ("net.step_{}", "{}", {}),
        ("epoch={0}-step={0}00.ckpt", "{}", {"header": "Epoch,return", "by": "epoch"}),
    ],
)
def test_a_row_names_its_checkpoint_by_name_path_or_step(matched, file, label, keys):
    found = matched([*map(file.format, STEPS), "config.yaml", ".lock"], rows_of(label), **keys)
    assert [own.step for own in found.checkpoints] == found.outcomes.ravel().tolist() == [*STEPS]
    assert found.notes == []


@pytest.mark.parametrize(
    ("files", "rows", "message"),
    [
        ([], ["7,0"], "matches 4 of 4 checkpoints.*--unmatched skip.*No checkpoint for: '7'"),
        (["last.pt"], [], "matches 4 of 5 checkpoints.*No outcome for: last.pt"),
        (["other_5.pt"], [], "'5' could be any of net_5.pt, other_5.pt"),
        ([], ["net_5.pt,1"], "both '5' and 'net_5.pt' name net_5.pt"),
        ([f"net_{step}.json" for step in STEPS], [], r"several kinds .*: \*.json, \*.pt"),
    ],
)
def test_unmatched_and_ambiguous_names_are_refused(matched, files, rows, message):
    with pytest.raises(wp.InputError, match=message):
        matched([*FILES, *files], [*rows_of("{}"), *rows])


def test_what_is_skipped_is_named(matched):
    found = matched([*FILES, "last.pt"], [*rows_of("{}"), "7,0"], unmatched="skip")
    assert [own.name for own in found.checkpoints] == FILES
    assert "No checkpoint for: '7'. No outcome for: last.pt." in found.notes[0]


def test_without_steps_the_order_is_the_tables(matched):
    found = matched(["a.pt", "b.pt", "c.pt", "d.pt"], ["c,1", "a,2", "d,3", "b,4"])
    assert [own.name for own in found.checkpoints] == ["c.pt", "a.pt", "d.pt", "b.pt"]
    assert found.outcomes.ravel().tolist() == [1, 2, 3, 4]
    assert "the table's order" in found.notes[0]


def test_shared_episodes_line_up_whatever_the_rows_order(matched):
    rows = ["5,b,2", "5,a,1", "10,a,3", "10,b,", "20,b,6", "20,a,5", "100,a,7", "100,b,8"]
    keys = {"header": "checkpoint,seed,return", "pair": "seed"}
    found = matched(FILES, rows, **keys)
    np.testing.assert_array_equal(found.outcomes, [[1, 2], [3, np.nan], [5, 6], [7, 8]])
    with pytest.raises(wp.InputError, match="ids repeat within the group '5'"):
        matched(FILES, [*rows, "5,a,0"], **keys)


def test_episodes_without_ids_do_not_line_up_by_their_size(matched):
    rows = [f"{step},{value}" for step in STEPS for value in range(200)]
    outcomes = matched(FILES, rows).outcomes
    assert outcomes.mean(1).tolist() == [99.5] * 4
    assert abs(np.corrcoef(outcomes)[0, 1]) < 0.25
