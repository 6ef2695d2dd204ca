import dataclasses

import numpy as np
import pyarrow.parquet as pq
import pytest

from wamprobe_jax.core.errors import InputError
from wamprobe_jax.core.layout import ActionSpec, Field, Layout
from wamprobe_jax.core.task import Criterion, Task
from wamprobe_jax.storage import episodes as stored
from wamprobe_jax.storage.episodes import Episodes, read_episodes, write_episodes

FIELDS = (Field("id", 2, "object"), Field("goal", 2, "setting"))
UNBOUNDED = ActionSpec("push", ("x",), (-np.inf,), (np.inf,))
TASK = Task("reach", Layout(FIELDS, UNBOUNDED), success=Criterion("near", "distance(id, goal) < 1"))


def some(count=5, **changes):
    rng = np.random.default_rng(0)
    shapes = [(count, 4, 4), (count, 3, 1), (count, 4, 2)]
    arrays = [rng.normal(size=shape).astype(np.float32) for shape in shapes]
    arrays[0][1, 2:] = np.nan
    ids = np.array([f"é{n}" for n in range(count)])
    made = Episodes(TASK, ids, *arrays, np.arange(count) % 2 == 0, np.arange(count, dtype="f4"))
    return dataclasses.replace(made, **changes)


@pytest.mark.parametrize("changes", [{}, {"poses": None, "successes": None, "returns": None}])
def test_episodes_come_back_as_written_in_pieces(tmp_path, monkeypatch, changes):
    monkeypatch.setattr(stored, "_NUMBERS_PER_GROUP", 2 * 16)
    written = some(**changes)
    write_episodes(tmp_path, benchmark="b", model="../m", part=0, episodes=written)
    benchmarks, models, pieces = zip(*read_episodes(tmp_path), strict=True)
    assert (benchmarks, models) == (("b",) * 3, ("../m",) * 3)
    assert pieces[0].task == TASK
    for name, value in list(vars(written).items())[1:]:
        found = [getattr(piece, name) for piece in pieces]
        np.testing.assert_array_equal(found[0] if value is None else np.concatenate(found), value)
    assert pieces[0].unstable.tolist() == [False, True]


def test_a_part_replaces_only_its_own_number_and_model(tmp_path):
    for model, part, count in [("a/b", 0, 2), ("a_b", 0, 3), ("a_b", 1, 4), ("a_b", 0, 5)]:
        write_episodes(tmp_path, benchmark="b", model=model, part=part, episodes=some(count))
    assert [len(own.ids) for *_, own in read_episodes(tmp_path, model="a_b")] == [5, 4]
    assert [len(own.ids) for *_, own in read_episodes(tmp_path, model="a/b")] == [2]


def test_wrong_shapes_are_refused():
    with pytest.raises(InputError, match=r"actions are \[5, 4, 1\], not \[5, 3, 1\]"):
        some(actions=np.zeros((5, 4, 1)))


@pytest.mark.parametrize("damage", ["cut", "flipped", "newer", "edited"])
def test_damage_is_named(tmp_path, damage):
    path = write_episodes(tmp_path, benchmark="b", model="m", part=0, episodes=some())
    content, table = bytearray(path.read_bytes()), pq.read_table(path)
    footer = table.schema.metadata
    if damage == "cut":
        path.write_bytes(content[:-20])
    elif damage == "flipped":
        content[content.index(some().states[3, 1, 0].tobytes())] ^= 1
        path.write_bytes(content)
    else:
        edited = {b"header": footer[b"header"].replace(b"< 1", b"< 2")}
        change = edited if damage == "edited" else {b"schema_version": b"2"}
        pq.write_table(table.replace_schema_metadata(footer | change), path)
    cause = "newer release" if damage == "newer" else "damaged"
    with pytest.raises(InputError, match=rf"part-00000\.parquet.*{cause}"):
        list(read_episodes(tmp_path))


def test_rewards_and_ends_come_back_in_version_2_and_nothing_else_needs_it(tmp_path):
    buttons = ActionSpec("buttons", ("a",), (0,), (2,), no_op=None, choices=(3,))
    written = some(
        task=Task("game", Layout(FIELDS, buttons)),
        actions=np.ones((5, 3, 1), np.int32),
        poses=np.full((5, 4, 2), 2**24 + 1, np.uint32),
        rewards=np.array([[1, 2, 3], [1, 2, 3], [1, np.nan, 3], [1, np.nan, 3], [1, 2, 3]], "f4"),
        lengths=np.array([3, 1, 2, 1, 2], np.int32),
        terminated=np.arange(5) > 2,
        success_flags=np.eye(5, 3, dtype=bool),
    )
    # NaN comes after the end of episodes 1 and 3.
    assert written.unstable.tolist() == [False, False, True, False, False]
    for model, episodes in (("new", written), ("old", some())):
        path = write_episodes(tmp_path, benchmark="b", model=model, part=0, episodes=episodes)
        footer = pq.read_schema(path).metadata
        assert footer[b"schema_version"] == (b"2" if model == "new" else b"1")
        assert (b"choices" in footer[b"header"]) == (model == "new")
    [(*_, found)] = read_episodes(tmp_path, model="new")
    assert found.task == written.task
    for name, value in list(vars(written).items())[1:]:
        np.testing.assert_array_equal(getattr(found, name), value, strict=True)
    with pytest.raises(InputError, match="lengths must be from 1 to their 3 steps"):
        dataclasses.replace(written, lengths=np.full(5, 4))
