import bz2
import csv
import gzip
import io
import json
import os
from pathlib import Path

import numpy as np
import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from wamprobe_jax.core.errors import InputError
from wamprobe_jax.storage.user_tables import UserTable, read_table
from wamprobe_jax.storage.user_tables.labels import read_labels
from wamprobe_jax.storage.user_tables.lists import read_components
from wamprobe_jax.storage.user_tables.values import read_values

CLEAN = "model,top_score\nbäse,0.5\nnew,-1250.25\n"
EUROPEAN = "model;top_score\nbäse;0,5\nnew;-1.250,25\n"
RECORDS = [{"model": "bäse", "top_score": 0.5}, {"Model": "new", "top_score": "-1250.25"}]
NAMES = ["model", "top_score"]


@pytest.fixture
def read(tmp_path):
    def read(content, name="results.csv", names=NAMES, **options):
        path = tmp_path / name
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return read_table(path, names, **options)

    return read


def assert_clean(table):
    assert read_labels(table, "model").tolist() == ["bäse", "new"]
    assert read_values(table, "top_score").tolist() == [0.5, -1250.25]


def values_of(cells, delimiter=",", **options):
    return read_values(column(cells, delimiter), "x", **options)


def column(cells, delimiter=","):
    """Text is held as a CSV's is."""
    held = pa.chunked_array([cells]) if set(map(type, cells)) == {str} else cells
    return UserTable("t.csv", {"x": held}, range(2, len(cells) + 2), delimiter=delimiter)


def workbook(**sheets):
    book, stream = openpyxl.Workbook(), io.BytesIO()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(stream)
    return stream.getvalue()


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        EUROPEAN,
        "sep=;\n" + EUROPEAN,
        CLEAN.encode("utf-8-sig"),
        CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
        CLEAN.replace("\n", "\r"),
        "Results, by model; second try\n,,\n\n" + CLEAN.replace("new", ",\n\nnew"),
        ' MODEL , "Top Score" ,\n ba\u0308se , 0.5 ,\n"new" ,"\u22121,250.25",\n',
        CLEAN.replace("new", ",\n\nnew") + "\n\n",
        CLEAN.replace("5\n", "5,\n"),
        '"","model","top_score"\n"1","bäse",0.5\n"2","new",-1250.25\n',
        "model top_score\nbäse 0.5\nnew -1250.25\n",
        CLEAN.replace("new", "model,top_score\nnew"),
        'model,top_score,note\nbäse,0.5,"one, two\nthree"\nnew,-1250.25,\n',
    ],
)
def test_a_table_as_people_save_it_reads_like_a_clean_one(read, content):
    table = read(content)
    assert_clean(table)
    assert table.notes == []


def test_json_and_parquet_read_like_csv(read, tmp_path):
    assert_clean(read("\ufeff" + "\r\n\r\n".join(map(json.dumps, RECORDS)), "results.jsonl"))
    assert_clean(read(json.dumps(RECORDS, indent=1), "results.json"))
    columns = {"Model": pa.array(["bäse", "new"]).dictionary_encode(), "top_score": [0.5, -1250.25]}
    pq.write_table(pa.table(columns), tmp_path / "results")
    assert_clean(read_table(tmp_path / "results", NAMES))


def test_footers_are_left_out_and_reported(read):
    table = read(CLEAN + "Total,-1249.75\nExported on Monday\n")
    assert_clean(table)
    assert ["line 5" in table.notes[0], "line 4" in table.notes[1]] == [True, True]
    assert len(read(CLEAN + "mean,1\nmean,2\n").positions) == 4


def test_one_column_with_decimal_commas(read):
    assert read_values(read("x\n0,5\n1,25\n", names=["x"]), "x").tolist() == [0.5, 1.25]


def test_other_encodings_are_read_only_when_named(read):
    with pytest.raises(InputError, match="--encoding cp1252"):
        read(CLEAN.encode("cp1252"))
    assert_clean(read(CLEAN.encode("cp1252"), encoding="cp1252"))


@pytest.mark.parametrize(
    ("content", "name", "message"),
    [
        ("", "t.csv", "is empty"),
        ("model,top_score\n", "t.csv", "no rows"),
        ("Title\nmodel,top_scor\na,1\n", "t.csv", "Did you mean 'top_scor'"),
        ("model,Top_Score,TOP_SCORE\na,1,2\n", "t.csv", "2 columns named"),
        ("model,top_score\na,0,5\n", "t.csv", "line 2: the cells do not fit"),
        ('model,top_score\na,1\n"b,2\nc,3\n', "t.csv", "line 3: .* close every quote"),
        ('{"model": "a", "top_score": 1}\n{"model"\n', "t.jsonl", "line 2: not valid JSON"),
        ('{"model": "a"}\n', "t.jsonl", "Unknown column 'top_score'"),
        ("[1]", "t.json", "record 1: expected an object"),
        pytest.param("[" * 100_000, "t.json", "too deeply nested", id="nested"),
        (b"PAR1 cut short", "t.parquet", "damaged"),
        (b"PK\x03\x04", "t.xlsx", "not a workbook"),
        (gzip.compress(CLEAN.encode(), mtime=0)[:-12], "t.csv.gz", "cut, damaged"),
        (gzip.compress(CLEAN.encode(), mtime=0), "t.csv", "compressed file.* ends in .gz"),
        (b"ARROW1\0\0 cut short", "t.feather", "damaged"),
        ("model,top_score\n1,0,5\n2,0,7\n", "t.csv", "line 2: the cells do not fit"),
        ("model\ttop_score\na\t1\tgood\nb\t2\tbad\n", "t.tsv", "line 2: .* Name every column"),
        (json.dumps({"a": RECORDS, "b": RECORDS}), "t.json", "several tables.*'a'.*'b'"),
        ('{"a":' * 101 + "{}" + "}" * 101, "t.json", "deeper than 100 levels"),
        ('{"a":' * 101 + "{}" + "}" * 101, "t.jsonl", "deeper than 100 levels"),
        ('[{"model": 1, "a": {"top_score": 1}, "b": {"top_score": 2}}]', "t.json", "could be"),
    ],
)
def test_unreadable_files_name_the_cause(read, content, name, message):
    with pytest.raises(InputError, match=message):
        read(content, name)


@pytest.mark.parametrize(
    ("limit", "value", "name", "message"),
    [
        ("table.MAX_ROWS", 1, "t.csv", "rows"),
        ("text.MAX_TEXT_BYTES", 1, "t.csv", "Parquet"),
        ("text.MAX_TEXT_BYTES", 1000, "t.csv.gz", "unpacked"),
        ("workbooks.MAX_CELLS", 3, "t.xlsx", "cells"),
        ("workbooks.MAX_UNPACKED_BYTES", 1000, "t.xlsx", "as CSV"),
    ],
)
def test_files_past_the_limits_are_refused(read, monkeypatch, limit, value, name, message):
    monkeypatch.setattr(f"wamprobe_jax.storage.user_tables.{limit}", value)
    contents = {"t.csv": CLEAN, "t.csv.gz": gzip.compress(b"1\n" * 999), "t.xlsx": workbook(a=ROWS)}
    with pytest.raises(InputError, match=f"over .*{message}"):
        read(contents[name], name)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["TRUE", " false ", True, "N/A", "", None], [1, 0, 1, np.nan, np.nan, np.nan]),
        (["NaN", " 2 ", "True", "", "1e-3"], [np.nan, 2, 1, np.nan, 0.001]),
        (["1,234", "0,5"], [1.234, 0.5]),
        (["1,234", "0.5"], [1234, 0.5]),
        (["1\u00a0234,5", "1,5E-03"], [1234.5, 0.0015]),
        (["85%", "7.5 %", ""], [0.85, 0.075, np.nan]),
    ],
)
def test_cells_become_numbers(cells, expected):
    np.testing.assert_array_equal(values_of(cells), expected)


@given(st.lists(st.floats(-1e100, 1e100), min_size=1), st.sampled_from(".,"))
def test_any_float_survives_either_decimal_mark(numbers, mark):
    cells = [repr(number).replace(".", mark) for number in [0.5, *numbers]]
    assert values_of(cells, ";")[1:].tolist() == numbers


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["7", "1,234"], "line 3.*--decimal"),
        (["0.5", "0,5"], "line 3.*decimal mark"),
        (["1", "about 2"], "line 3.*'about 2' is not a finite number"),
        (["inf"], "not a finite number"),
        ([10**400], "infinite"),
        (["50%", "0.5"], "percentage"),
        ([[1, 2]], "not one number"),
    ],
)
def test_doubtful_cells_are_refused_with_their_line(cells, message):
    with pytest.raises(InputError, match=message):
        values_of(cells)


def test_the_decimal_option_settles_a_doubt():
    with pytest.raises(InputError, match="--decimal"):
        values_of(["1.234"], ";")
    assert [values_of(["1.234"], ";", decimal=mark)[0] for mark in ".,"] == [1.234, 1234]


def test_labels_keep_words_that_would_be_missing_values():
    table = UserTable("t", {"x": ["none", "007", 7, 7.0, None, float("nan")]}, range(6))
    assert read_labels(table, "x").tolist() == ["none", "007", "7", "7", "", ""]


@pytest.mark.parametrize(
    ("cells", "delimiter", "expected"),
    [
        (["1.0", "1", "-2.00", "1e+05", "3.000000000000000000e+00"], ",", "1 1 -2 100000 3"),
        (["01", "1.10", "1.1", "1e5", "v1.0", "01.0", "1.5e+00", "1,0"], ",", None),
        (["9007199254740993.0", "9007199254740992.0"], ",", "9007199254740993 9007199254740992"),
        (["1,0", "1.000", "1,000"], ";", "1 1.000 1,000"),
    ],
)
def test_ids_are_one_only_if_they_are_the_same_whole_number(cells, delimiter, expected):
    ids = read_labels(column(cells, delimiter), "x", is_id=True)
    assert ids.tolist() == (expected.split() if expected else cells)
    assert ids.dictionary.tolist() == list(dict.fromkeys(ids.tolist()))


def test_a_group_keeps_its_first_spelling():
    assert read_labels(column(["1.0", "0.5", "1"]), "x").tolist() == ["1.0", "0.5", "1.0"]


def test_json_lines_keep_long_ids_and_dates_as_written(read):
    lines = [{"id": 2**53 + 1, "day": "2024-01-31"}, {"id": 0.5, "day": "2024-02-01"}]
    for name, expected in (("id", ["9007199254740993", "0.5"]), ("day", [x["day"] for x in lines])):
        table = read("\n".join(map(json.dumps, lines)), "t.jsonl", [name])
        assert read_labels(table, name).tolist() == expected


@pytest.mark.parametrize("late", ['{"X": 2}', '{"x": "2"}', '{"x": 2.0}', '\n{"x": 2}'])
def test_a_late_json_line_may_differ_from_the_first(read, monkeypatch, late):
    monkeypatch.setattr("wamprobe_jax.storage.user_tables.json_files._HEADER_RECORDS", 1)
    table = read('{"x": 1}\n{"x": null}\n' + late, "t.jsonl", ["x"])
    np.testing.assert_array_equal(read_values(table, "x"), [1, np.nan, 2])
    assert table.place(2) == f"line {3 + late.count(chr(10))}"


@given(
    st.lists(st.tuples(st.text('ab ,;"\n', max_size=4), st.integers(0, 9)), min_size=1, max_size=6),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["\n", "\r\n"]),
)
def test_whatever_csv_writes_is_read_with_its_lines(tmp_path_factory, rows, quoting, ending):
    path = tmp_path_factory.getbasetemp() / "written.csv"
    with path.open("w", newline="") as file:
        csv.writer(file, quoting=quoting, lineterminator=ending).writerows([NAMES, *rows])
    table = read_table(path, NAMES)
    assert read_labels(table, "model").tolist() == [name.strip() for name, _ in rows]
    assert read_values(table, "top_score").tolist() == [score for _, score in rows]
    heights = [1 + name.count("\n") for name, _ in rows]
    assert list(table.positions) == [2 + sum(heights[:at]) for at in range(len(rows))]


def test_a_table_of_many_blocks_keeps_its_order_and_lines(read):
    rows = "".join(f"model-{n % 7},{n}.5\n" for n in range(150_000))
    table = read(f"model,top_score\n{rows},\nlast,NA\n")
    np.testing.assert_array_equal(read_values(table, "top_score")[:-1], np.arange(150_000) + 0.5)
    assert read_labels(table, "model")[-2:].tolist() == [f"model-{149_999 % 7}", "last"]
    assert table.place(150_000) == "line 150003"


@pytest.mark.parametrize(
    "content",
    [
        '"model" "top_score"\n"1" "bäse" 0.5\n"2" "new" -1250.25\n',
        '"model"\t"top_score"\n"run a"\t"bäse"\t0.5\n"run b"\t"new"\t-1250.25\n',
        "model,top_score\n3,bäse,0.5\n8,new,-1250.25\n",
        '"model";"top_score"\n"1";"bäse";0,5\n"2";"new";-1250,25\n',
    ],
)
def test_the_row_names_of_r_are_left_out_and_reported(read, content):
    table = read(content)
    assert_clean(table)
    assert "row name" in table.notes[0]


def test_compressed_text_and_a_pipe(read):
    assert_clean(read(gzip.compress(EUROPEAN.encode("utf-16")), "t.csv.gz"))
    assert_clean(read(bz2.compress(json.dumps(RECORDS).encode()), "t.json.bz2"))
    out, into = os.pipe()
    with os.fdopen(out) as pipe:
        with os.fdopen(into, "wb") as writer:
            writer.write(CLEAN.encode())
        assert_clean(read_table(Path(f"/dev/fd/{pipe.fileno()}"), NAMES))


@pytest.mark.parametrize("name", ["t.xls", "t.xlsx", "t.csv.gz"])
def test_text_is_read_under_any_name(read, name):
    assert_clean(read(CLEAN.replace(",", "\t"), name))


def test_a_workbook_is_read_from_the_sheet_that_has_the_columns(read):
    rows = [["Results"], [], ["Model", "Top Score"], ["bäse", 0.5], [], ["new", "-1250.25", "odd"]]
    table = read(workbook(notes=[["model"]], runs=[*rows, ["Total", "=SUM(B4:B6)"]]), "t.xlsx")
    assert_clean(table)
    assert table.place(1) == "row 6"
    assert ["'runs'" in table.notes[0], "row 7" in table.notes[1]] == [True, True]


@pytest.mark.parametrize("text", [pa.string(), pa.large_string(), pa.string_view()])
def test_feather(tmp_path, text):
    table = pa.table({"model": pa.array(["bäse", "new"], text), "top_score": [0.5, -1250.25]})
    options = pa.ipc.IpcWriteOptions(compression="lz4")
    with pa.ipc.new_file(tmp_path / "t.feather", table.schema, options=options) as file:
        file.write(table)
    assert_clean(read_table(tmp_path / "t.feather", NAMES))


def test_partitions_are_columns_of_text_and_parts_must_agree(tmp_path):
    rows = pa.table({"model": ["007", "7", "a/b", None], "top_score": [1, 2, 3, 4]})
    pq.write_to_dataset(rows, tmp_path, ["model"])
    pq.write_table(pa.table({"top_score": [0.5]}), tmp_path / "model=7" / "z.parquet")
    for name in ("_SUCCESS", "._z.parquet", "README.md"):
        (tmp_path / name).write_text("not a part")
    table = read_table(tmp_path, NAMES)
    found = zip(read_values(table, "top_score"), read_labels(table, "model").tolist(), strict=True)
    assert dict(found) == {1: "007", 2: "7", 0.5: "7", 3: "a/b", 4: ""}
    pq.write_table(pa.table({"loss": [0.5]}), tmp_path / "other.parquet")
    with pytest.raises(InputError, match="not parts of one table"):
        read_table(tmp_path, NAMES)


ROWS = [["bäse", 0.5], ["new", -1250.25]]
PLAIN = [dict(zip(NAMES, row, strict=True)) for row in ROWS]


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize(
    "document",
    [
        {"model": "all", "top_score": 9, "run": {"episodes": PLAIN}, "files": [{"name": "a"}]},
        [{"model": name, "info": {"top_score": score}} for name, score in ROWS],
        [{"model": name, "episodes": [{"top_score": score}]} for name, score in ROWS],
        {"model": ["bäse", "new"], "top_score": [0.5, -1250.25], "videos": ["a.mp4"]},
        # pandas' orientations: columns, index, split and table.
        {"model": {"0": "bäse", "1": "new"}, "top_score": {"0": 0.5, "1": -1250.25}},
        dict(enumerate(PLAIN)),
        {"columns": NAMES, "index": [0, 1], "data": ROWS},
        {"schema": {"fields": [{"name": name} for name in NAMES]}, "data": PLAIN},
    ],
)
def test_the_table_inside_a_json_document(read, document, indent):
    assert_clean(read(json.dumps(document, indent=indent), "t.json"))


def test_both_layouts_of_lerobots_eval_info_give_the_same_columns(read):
    won = [True, False, True]
    episodes = [
        {"episode_ix": n, "sum_reward": n, "success": won[n], "seed": None} for n in range(3)
    ]
    old = {"per_episode": episodes, "aggregated": {"pc_success": 66.7}, "video_paths": ["a.mp4"]}
    tasks = [
        {"sum_rewards": [0, 1], "successes": won[:2], "video_paths": ["a.mp4"]},
        {"sum_rewards": [2], "successes": won[2:], "video_paths": []},
    ]
    per_task = [{"task_group": "g", "task_id": n, "metrics": own} for n, own in enumerate(tasks)]
    new = {"per_task": per_task, "per_group": {"g": {"pc_success": 66.7}}, "overall": {}}
    for document, ids in ((old, "012"), (new, "010")):
        table = read(json.dumps(document, indent=2), "e.json", ["success", "sum_reward", "episode"])
        assert read_values(table, "success").tolist() == won
        assert read_values(table, "sum_reward").tolist() == [0, 1, 2]
        assert read_labels(table, "episode").tolist() == list(ids)
    tasks = read_labels(read(json.dumps(new), "e.json", ["task"]), "task")
    assert tasks.tolist() == ["g/0", "g/0", "g/1"]


@pytest.mark.parametrize(
    "cell",
    [
        "[0.5, -2.0]",
        "[ 0.5\n -2. ]",
        "(0.5, -2)",
        "[np.float32(0.5), np.float32(-2.0)]",
        "array([ 0.5, -2. ], dtype=float32)",
        "tensor([ 0.5000, -2.0000], device='cuda:0')",
        "c(0.5, -2)",
        "[0,5; -2]",
    ],
)
def test_a_list_as_programs_print_it(cell):
    found = read_components(column(["NA", cell, "[]", cell], ";"), "x", most=2)
    np.testing.assert_array_equal(found, [[np.nan, 0.5] * 2, [np.nan, -2] * 2])


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["[1, 2]", "[1]"], "line 3.*same length"),
        (["[1, 2, 3, 4]"], "at most 3"),
        (["[1, 2]", "3"], "line 3.*not a list"),
        (["[1 2 3]", "", "[1 ... 3]"], "line 4.*'...' is not a finite number"),
        (["(0.5)"], "not a finite number"),
        (["[0,5 0,4]"], "not a finite number"),
    ],
)
def test_doubtful_lists_are_refused_with_their_line(cells, message):
    with pytest.raises(InputError, match=message):
        read_components(column(cells), "x", most=3)


def test_records_are_not_lost_to_a_list_that_only_some_of_them_fill(tmp_path):
    bumps = [[{"step": 3}], [], [{"step": 5}, {"step": 6}]]
    episodes = [{"episode": n, "success": not own, "bumps": own} for n, own in enumerate(bumps)]
    (path := tmp_path / "episodes.json").write_text(json.dumps(episodes))
    hints = ["episode", "step", "task", "success"]
    table = read_table(path, hints, choose=lambda header: [own for own in hints if own in header])
    assert table.columns == {"episode": [0, 1, 2], "success": [False, True, False]}
    assert read_table(path, ["episode", "step"]).cells("step") == [3, 5, 6]
