import dataclasses
import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from wamprobe_jax.checks.validation import validate_benchmark
from wamprobe_jax.core.errors import InputError
from wamprobe_jax.datasets import open_dataset, write_dataset
from wamprobe_jax.datasets.manifest import MANIFEST, read_sealed, write_sealed

DATA = "data/chunk-000/file-000.parquet"
VIDEO = "videos/observation.images.wrist/chunk-000/file-002.mp4"
FILES = [
    *(MANIFEST, "interventions.parquet", "contexts.parquet", "snapshots.parquet", DATA, VIDEO),
    *("meta/info.json", "meta/stats.json", "meta/tasks.parquet"),
    "meta/episodes/chunk-000/file-000.parquet",
]


def cut(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


def flip(path):
    content = bytearray(path.read_bytes())
    digits = [at for at, byte in enumerate(content) if byte in b"2345"]
    content[digits[len(digits) // 2]] ^= 1
    path.write_bytes(content)


def remove(path):
    path.unlink()


def edit_cell(path, column, row, change):
    table = pq.read_table(path)
    cells, field = table[column].to_pylist(), table.schema.field(column)
    cells[row] = change(cells[row])
    position = table.column_names.index(column)
    pq.write_table(table.set_column(position, field, pa.array(cells, field.type)), path)


def reseal(folder, **changes):
    write_sealed(folder / MANIFEST, read_sealed(folder / MANIFEST)[0] | changes)


@pytest.mark.parametrize("damage", [cut, flip, remove])
@pytest.mark.parametrize("name", FILES)
def test_any_damaged_file_is_an_error_that_names_it(copy, name, damage):
    damage(copy / name)
    with pytest.raises(InputError, match=name):
        open_dataset(copy)
    assert name in validate_benchmark(copy).faults[0]


def test_a_stray_data_file_is_an_error(copy):
    (copy / DATA).with_name("file-000 copy.parquet").write_bytes((copy / DATA).read_bytes())
    with pytest.raises(InputError, match="not in the manifest"):
        open_dataset(copy)


def test_a_manifest_saved_on_windows_reads_the_same(copy):
    before = open_dataset(copy).info.identity
    text = json.dumps(json.loads((copy / MANIFEST).read_text()), indent=4, sort_keys=True)
    (copy / MANIFEST).write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert open_dataset(copy).info.identity == before


def test_a_newer_manifest_is_named(copy):
    reseal(copy, schema_version=2)
    with pytest.raises(InputError, match="schema_version 2"):
        open_dataset(copy)


def test_a_manifest_cannot_name_code_or_outside_files(copy):
    reseal(copy, tracker="my_package.trackers:make")
    assert open_dataset(copy).info.tracker is None
    reseal(copy, files={"../notes.txt": {"bytes": 0, "sha256": ""}})
    with pytest.raises(InputError, match="outside it"):
        open_dataset(copy)


def test_contexts_that_share_an_id_are_never_scored(ragged, tmp_path):
    def rename(suite):
        contexts = dataclasses.replace(suite.contexts, ids=np.array(["a", "b", "c"]))
        return dataclasses.replace(suite, contexts=contexts)

    write_dataset(ragged(rename), tmp_path)
    with pytest.raises(InputError, match="the same id"):
        open_dataset(tmp_path)
    assert "A context id is used twice: 'a', 'b', 'c'." in validate_benchmark(tmp_path).faults


def test_an_empty_folder_is_not_a_dataset(tmp_path):
    with pytest.raises(InputError, match="not a dataset"):
        open_dataset(tmp_path)


def test_validation_reports_every_fault_in_one_go(copy):
    cut(copy / VIDEO)
    remove(copy / "meta/stats.json")
    edit_cell(copy / DATA, "action", 1, lambda action: [1.5, 0.0])
    edit_cell(copy / DATA, "observation.state", 6, lambda state: [state[0] + 1e-3, *state[1:]])
    edit_cell(copy / DATA, "observation.state", 8, lambda state: [np.nan, *state[1:]])
    edit_cell(copy / "contexts.parquet", "context_id", 3, lambda _: "slide-train-1")
    edit_cell(copy / "snapshots.parquet", "snapshot", 5, lambda snapshot: snapshot[::-1])
    edit_cell(copy / "interventions.parquet", "state_snapshot_hash", 9, lambda _: "0" * 64)
    found = [fault.replace(f"{copy}/", "") for fault in validate_benchmark(copy).faults]
    expected = [
        f"{VIDEO} is cut",
        "meta/stats.json is missing",
        DATA,
        *(f"{name}.parquet " for name in ("contexts", "snapshots", "interventions")),
        "interventions.parquet does not follow contexts.parquet at: 'slide-train-1'.",
        "Actions are out of bounds: 'slide-train-0'.",
        "A value of futures is not finite: 'slide-train-0'.",
        "Branches have different starts, by their first states: 'slide-train-0'.",
        "Branches have different starts, by their snapshot hashes: 'slide-train-2'.",
        "A context is in two splits (test and train): 'slide-train-1'.",
        "A snapshot has a wrong hash: 'slide-test-2'.",
    ]
    assert [text for text in expected if not any(f.startswith(text) for f in found)] == []
    assert len(found) == len(expected)


def test_validation_finds_leaks_in_a_dataset_whose_hashes_are_right(ragged, tmp_path):
    def leak(suite):
        if suite.contexts.splits[0] == "ood_object":
            return suite
        episodes = np.array([f"{suite.task.name}-{row}" for row in range(3)])
        snapshots = suite.snapshots.copy()
        snapshots[0] = 7
        contexts = dataclasses.replace(suite.contexts, episodes=episodes)
        return dataclasses.replace(suite, contexts=contexts, snapshots=snapshots)

    write_dataset(ragged(leak), tmp_path)
    findings = validate_benchmark(tmp_path)
    assert "files and their hashes" in findings.passed
    assert [fault.partition(":")[0] for fault in findings.faults] == [
        "An episode is in two splits (a test split and train)",
        "The same snapshot is in two splits (test and train)",
    ]


def without(*names):
    return lambda suite: dataclasses.replace(suite, **dict.fromkeys(names))


def unbounded(suite):
    size, layout = suite.task.layout.action.size, suite.task.layout
    action = dataclasses.replace(layout.action, low=(-np.inf,) * size, high=(np.inf,) * size)
    task = dataclasses.replace(suite.task, layout=dataclasses.replace(layout, action=action))
    return dataclasses.replace(suite, task=task)


def relabelled(name, text):
    def edit(suite):
        contexts = dataclasses.replace(suite.contexts, **{name: np.full(len(suite), text)})
        return dataclasses.replace(suite, contexts=contexts)

    return edit


def masked(suite):
    return dataclasses.replace(suite, valid=np.zeros_like(suite.valid))


@pytest.mark.parametrize(
    ("edit", "unchecked", "fault"),
    [
        (unbounded, ["action bounds"], None),
        (relabelled("splits", "test"), ["splits"], None),
        (relabelled("episodes", ""), ["splits"], None),
        (without("snapshots"), ["snapshots", "one start snapshot for each context"], None),
        (without("initial"), ["one start state for each context"], None),
        (without("actions", "past_actions"), ["action bounds"], "It has no actions"),
    ],
)
def test_a_check_with_nothing_to_look_at_does_not_pass(ragged, tmp_path, edit, unchecked, fault):
    write_dataset(ragged(edit), tmp_path)
    # This fault spares the check of separation, which would compile a run.
    remove(tmp_path / "meta/stats.json")
    findings = validate_benchmark(tmp_path)
    skipped = {said.partition(", as ")[0] for said in findings.unchecked}
    assert {"frames", *unchecked} <= skipped
    assert skipped.isdisjoint(findings.passed)
    assert [fault in said for said in findings.faults[1:]] == [True] * bool(fault)


def test_a_manifest_that_omits_a_hash_does_not_vouch_for_the_file(copy):
    files = read_sealed(copy / MANIFEST)[0]["files"]
    reseal(copy, files={name: own for name, own in files.items() if name != VIDEO})
    assert validate_benchmark(copy).faults == [f"{copy / VIDEO} is not in the manifest."]


def test_a_benchmark_object_with_nothing_to_score_is_a_fault(ragged):
    findings = validate_benchmark(ragged(masked, cameras={}))
    assert findings.faults == ["No branch has a valid step."]
    assert findings.passed == ["distinct context ids", "splits"]
    (fault,) = validate_benchmark(ragged(without("futures"), cameras={})).faults
    assert "nothing to predict" in fault


def test_a_benchmark_object_must_give_what_it_declares(ragged):
    findings = validate_benchmark(ragged(without("frames", "frame_rows"), contexts=20))
    assert findings.faults == [
        "It declares 20 contexts, and gives 18.",
        "It declares cameras, but no context has frames.",
    ]
