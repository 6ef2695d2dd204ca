import hashlib
import json

import numpy as np
import pytest

from wamprobe_jax.checks.validation import validate_benchmark
from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.suite import NO_OP, OTHER
from wamprobe_jax.datasets import open_dataset, write_dataset
from wamprobe_jax.runtime.config import Selection
from wamprobe_jax.simulation.outcomes import outcomes


def sealed(record):
    text = json.dumps(record, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
    return {**record, "record_sha256": hashlib.sha256(text.encode()).hexdigest()}


def point(name, moves=((0.0, 0.0), (0.25, 0.0)), **changes):
    record = {
        "schema_version": "0.1",
        "benchmark_id": "pointmass-2d-v0.1",
        "state_kind": "pointmass-2d",
        "context": {"context_id": name, "position": [0.0, 0.5], "goal": [1.0, 0.5]},
        "actions": [{"name": f"move-{i}", "delta": move} for i, move in enumerate(moves)],
    }
    return sealed(record | changes)


def hand(benchmark, effector, thing, actions):
    flags = dict.fromkeys(("gripper_closed", "object_attached", "in_contact"), False)
    start = {"effector_position": effector, "object_position": thing, **flags}
    keys = ("name", "effector_delta", "close_gripper")
    return point(
        "a",
        benchmark_id=benchmark,
        state_kind="manipulation-2d",
        context={"context_id": "a", "initial_state": start, "goal": [0.0, 0.0]},
        actions=[dict(zip(keys, action, strict=True)) for action in actions],
    )


def lines(records):
    return "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records)


@pytest.fixture
def save(tmp_path):
    def write(content, encoding="utf-8"):
        text = content if isinstance(content, str) else lines(content)
        (tmp_path / "suite.jsonl").write_bytes(text.encode(encoding))
        return tmp_path / "suite.jsonl"

    return write


def test_a_point_moves_by_its_action_and_is_scored_at_the_end(save):
    (suite,) = open_dataset(save([point("a")])).chunks()
    assert suite.futures[0, :, :, 0].tolist() == [[0, 0, 0, 0], [0.25, 0.5, 0.75, 1]]
    assert suite.returns.tolist() == [[-1, 0]]
    assert suite.families.tolist() == [[NO_OP, OTHER]]
    judged = outcomes(suite.task, suite.futures, suite.initial, suite.valid, (1, 2, 3, 4))
    assert judged.returns.tolist() == [[-1, 0]]


def test_a_model_that_does_not_count_steps_is_scored_on_every_step(save):
    (suite,) = open_dataset(save([point("a")])).chunks()
    suite.futures[..., -1] = 0
    judged = outcomes(suite.task, suite.futures, suite.initial, suite.valid, (1, 2, 3, 4))
    assert judged.returns.tolist() == [[-4, -(0.75 + 0.5 + 0.25)]]


def test_a_block_moves_once_a_pusher_that_heads_for_it_is_in_reach(save):
    actions = [("push-right", [0.1, 0.0], False), ("push-left", [-0.1, 0.0], False)]
    path = save([hand("blockpush-2d-v0.1", [-0.3, 0.0], [0.0, 0.0], actions)])
    (suite,) = open_dataset(path, Selection(horizon=3)).chunks()
    assert suite.futures[0, :, :, 2].tolist() == np.float32([[0, 0.1, 0.2], [0, 0, 0]]).tolist()
    assert suite.futures[0, :, :, 6].tolist() == [[0, 1, 1], [0, 0, 0]]


def test_only_a_closed_gripper_catches(save):
    actions = [("noop", [0.0, 0.0], False), ("catch-stay", [0.0, 0.0], True)]
    path = save([hand("gripper-catch-v0.1", [0.0, 0.0], [0.0, 0.15], actions)])
    (suite,) = open_dataset(path, Selection(horizon=3)).chunks()
    np.testing.assert_allclose(suite.futures[0, :, :, 3], [[0.09, 0.03, 0], [0.09, 0, 0]], 1e-6)
    assert suite.returns.tolist() == [[0, 1]]


def test_contexts_may_have_different_numbers_of_actions(save, tmp_path, assert_same):
    path = save([point("a"), point("b", [(0.0, 0.0), (0.1, 0.0), (0.0, 0.1)]), point("c")])
    benchmark = open_dataset(path, Selection(max_contexts=2))
    assert next(benchmark.chunks()).valid.sum(2).tolist() == [[4, 4, 0], [4, 4, 4]]
    write_dataset(benchmark, tmp_path / "out")
    assert_same(open_dataset(tmp_path / "out").chunks(), benchmark.chunks())


@pytest.mark.parametrize(
    ("change", "encoding"),
    [
        (lambda text: text.replace("\n", "\r\n\r\n"), "utf-8-sig"),
        (lambda text: text.rstrip(), "utf-16"),
        (lambda text: text.replace(".0,", ",").replace(".0]", "]"), "utf-8"),
        (lambda text: json.dumps(list(map(json.loads, text.splitlines())), indent=2), "ascii"),
    ],
)
def test_a_file_saved_another_way_reads_the_same(save, change, encoding):
    text = lines([point("größe"), point("b")])
    clean = open_dataset(save(text)).info.identity
    assert open_dataset(save(change(text), encoding)).info.identity == clean


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (lines([point("a"), point("b")])[:-30], "line 2: not valid JSON"),
        (lines([point("a")]).replace("0.5", "0.6"), "line 1 does not match its record_sha256"),
        ([point("a"), point("a")], "line 2 repeats the context 'a'"),
        ([point("a", schema_version="0.2")], "schema_version"),
        ([point("a", benchmark_id="mine")], "Unknown WAMProbe benchmark 'mine'"),
        ([point("a"), point("b", benchmark_id="blockpush-2d-v0.1")], "one benchmark in a file"),
        ([point("a", [(0.0, 0.0), (1.0,)])], "actions.1.delta"),
        ([point("a", [(0.0, 0.0), (np.nan, 0.0)])], "actions.1.delta"),
        ([{"model": "a", "score": 1}], "wamprobe dataset-export"),
        ("", "no rows"),
    ],
)
def test_a_bad_file_is_named_with_its_line(save, content, message):
    with pytest.raises(InputError, match=message):
        open_dataset(save(content))


def test_validation_lists_every_bad_record(save):
    records = [point("a") | {"record_sha256": "0"}, point("b"), point("b")]
    faults = validate_benchmark(save(records)).faults
    assert [fault.partition(", ")[2][:6] for fault in faults] == ["line 1", "line 3"]
