import json

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from wamprobe_jax.core.errors import InputError
from wamprobe_jax.storage import user_tables
from wamprobe_jax.storage.user_tables import UserTable, read_table
from wamprobe_jax.storage.user_tables_cells import read_labels, read_values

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
    table = UserTable("t.csv", {"x": cells}, range(2, len(cells) + 2), delimiter=delimiter)
    return read_values(table, "x", **options)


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
        (b"PK\x03\x04", "t.xlsx", "as CSV"),
    ],
)
def test_unreadable_files_name_the_cause(read, content, name, message):
    with pytest.raises(InputError, match=message):
        read(content, name)


@pytest.mark.parametrize(
    ("limit", "message"), [("MAX_ROWS", "rows"), ("MAX_TEXT_BYTES", "Parquet")]
)
def test_files_past_the_limits_are_refused(read, monkeypatch, limit, message):
    monkeypatch.setattr(user_tables, limit, 1)
    with pytest.raises(InputError, match=f"over .*{message}"):
        read(CLEAN)


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["TRUE", " false ", True, "N/A", "", None], [1, 0, 1, np.nan, np.nan, np.nan]),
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
