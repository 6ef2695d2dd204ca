import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from wamprobe_jax import rescore
from wamprobe_jax.core.errors import InputError

NEAR = "{name: near, distance: [cup, [0, 1 m]], within: 2 cm%s}"
ERROR = """
criteria:
- {name: 3cm, value: error, within: 3 cm, when: any}
- {name: 1cm, value: error, within: 1 cm, when: any}
- {name: held, value: error, within: 3 cm, when: held, steps: 2}
- {name: end, value: error, within: 3 cm}
"""


@pytest.fixture
def judged(file):
    def run(table, criteria=None, name="t.csv", **options):
        files = [file("c.yaml", criteria)] if criteria else []
        return rescore(file(name, table), files, **options)

    return run


def outcomes(rescored, criterion):
    rows = rescored.episodes().to_pylist()
    return [row["outcome"] for row in rows if row["criterion"] == criterion]


def as_lines(*cups):
    return "\n".join(json.dumps({"episode": n, "cup": cup}) for n, cup in enumerate(cups))


@pytest.mark.parametrize(
    ("table", "fields"),
    [
        ("cup_y,cup_x\n1.01,0.01\n1.02,0.01", ""),
        ("Results\n\nCup.X (mm);Cup.Y [cm]\n10;101,0\n10;102,0", ""),
        ("cup_x_cm\tcup_y_cm\n1\t101\n1\t102", ""),
        ("cup[0],cup[1]\n10,1010\n10,1020", ", fields: {cup: {unit: mm}}"),
        ("a,b\n101,1\n102,1", ", fields: {cup: {columns: [b, a], unit: cm}}"),
        (as_lines([0.01, 1.01], [0.01, 1.02]), ""),
        (as_lines({"x": 0.01, "y": 1.01}, {"y": 1.02, "x": 0.01}), ""),
        (',cup\n0,"[0.01, 1.01]"\n1,"[0.01, 1.02]"', ""),
        ('"cup_x" "cup_y"\n"1" 0.01 1.01\n"2" 0.01 1.02', ""),
    ],
)
def test_fields_and_units_as_tables_give_them(judged, table, fields):
    assert outcomes(judged(table, NEAR % fields), "near") == ["success", "failure"]


def test_parquet_with_lists_and_quaternions_in_either_order(file, tmp_path):
    pq.write_table(pa.table({"q": [[0, 0, 0, 1.0], [1.0, 0, 0, 0], None]}), tmp_path / "t.parquet")
    text = "{name: up, tilt: q, within: 5 deg, fields: {q: {order: xyzw}}}"
    found = outcomes(rescore(tmp_path / "t.parquet", file("c.yaml", text)), "up")
    assert found == ["success", "failure", "lacks a field"]


def test_an_assumed_unit_is_said(judged):
    assert "no unit for cup" in judged("cup_x,cup_y\n0.5,1", NEAR % "").document["notes"][0]


def test_a_condition_on_a_converted_column_says_its_unit(judged):
    rescored = judged("error_cm\n2\n9", "{name: c, condition: error < 0.03}")
    assert outcomes(rescored, "c") == ["success", "failure"]
    assert "error is converted to m" in rescored.document["notes"][0]
    plain = judged("error_m\n2\n9", "{name: c, condition: error < 3}")
    assert "converted" not in str(plain.document["notes"])


def test_flags_are_true_or_false_and_other_numbers_take_a_threshold(judged):
    table = "gripper_closed,cup_contact\n-1,yes\n1,no"
    found = judged(table, "{name: c, value: gripper_closed, above: 0}")
    assert outcomes(found, "c") == ["failure", "success"]
    assert outcomes(judged(table, "{name: c, contact: cup}"), "c") == ["success", "failure"]
    with pytest.raises(InputError, match="line 2, column 'gripper_closed' must be true/false"):
        judged(table, "{name: c, gripper: closed}")


def test_a_models_conditions_may_come_in_a_table_each(file):
    def table(name, wording, errors):
        rows = "".join(f"pi,{wording},{error}\n" for error in errors)
        return file(name, "policy,wording,error_cm\n" + rows)

    tables = [table("a.csv", "plain", [2, 9]), table("b.csv", "long", [2, 2])]
    criteria, factors = file("c.yaml", "{name: c, value: error, within: 3 cm}"), ["wording"]
    document = rescore(tables, criteria, scale=[9], factor=[*factors, "criterion"]).document
    (analysis,) = document["results"]["tables"]["factorial"]
    assert [own["difference"] for own in analysis["effects"][:2]] == [0.5, 0]
    with pytest.raises(InputError, match="Use --factor model"):
        rescore(tables, criteria, factor=[*factors, "policy"])


def test_steps_in_any_order_and_of_any_number(judged):
    rows = ["a,2,9", "b,0,2", "a,0,2", "a,1,2", "c,1,0.5", "c,0,9", "c,2,9", "c,3,2"]
    rescored = judged("\n".join(["seed,frame,error_cm", *rows]), ERROR, column={"episode": "seed"})
    found = {
        name: [o == "success" for o in outcomes(rescored, name)] for name in ("1cm", "held", "end")
    }
    assert found == {"1cm": [0, 0, 1], "held": [1, 0, 0], "end": [0, 1, 1]}


def test_a_missing_value_is_named_and_is_no_failure(judged):
    rescored = judged("episode,step,error_cm\na,0,\na,1,9\nb,0,9\nb,1,2", ERROR)
    assert outcomes(rescored, "3cm") == ["lacks a field", "success"]
    assert outcomes(rescored, "end") == ["failure", "success"]
    entry = rescored.document["results"]["t"]["models"]["t"]["criteria"]["3cm"]
    assert (entry["mean"], entry["n"], entry["lacks_field"]) == (1, 1, 1)
    assert "lack error, which 3cm needs, and are left out of its rate: a of t" in str(
        rescored.document
    )


def test_episodes_that_stop_at_their_first_success_are_warned_of(judged):
    header, whole = "episode,step,error_cm,success\n", "b,0,9,no\nb,1,9,no\nb,2,9,no\nc,0,9,no\n"
    document = judged(header + whole + "a,0,9,no\na,1,2,yes", ERROR).document
    assert "1 of 3 episodes stop early, at their first success" in document["warnings"][0]
    found = document["results"]["t"]["models"]["t"]["criteria"]
    assert [found[name]["cut_short"] for name in ("recorded", "3cm", "1cm", "held")] == [0, 0, 1, 1]
    assert not judged(header + whole + "a,0,9,no\na,1,2,yes\na,2,2,yes", ERROR).document["warnings"]


@pytest.mark.parametrize(
    ("table", "criteria", "message"),
    [
        ("cop_x,cop_y\n0,1", NEAR % "", "Unknown field 'cup'. Did you mean 'cop'"),
        ("cup_x,cup_y\n0,far", NEAR % "", "line 2, column 'cup_y'"),
        ("cup_x (ft),cup_y (ft)\n0,1", NEAR % "", "in 'ft'"),
        ("cup_x (cm),cup_y\n0,1", NEAR % "", "one kind of unit"),
        ("cup_x_cm,cup_y_cm\n0,1", NEAR % ", fields: {cup: {unit: mm}}", "`fields` says mm"),
        ("error_cm,error_mm\n0,1", ERROR, "could be the column"),
        (as_lines([0, 1], [0]), NEAR % "", "line 2, column 'cup': every cell"),
        ("episode,error\na,0\na,1", ERROR, "line 2 and line 3 have the same episode"),
        ("episode,error\na,0\n,1", ERROR, "line 3, column 'episode' is empty"),
        ("step,error\n0,0", ERROR, "no column of episodes"),
        ("episode,error\na,0", ERROR, "needs a row for every step"),
        ("episode,step,error\na,0,0\na,5,0", ERROR, "needs a row for every step"),
        ("episode,success\na,0.5", None, "true/false"),
        ("episode,error\na,0.5", None, "Give --criteria"),
    ],
)
def test_a_fault_in_a_table_is_named(judged, table, criteria, message):
    with pytest.raises(InputError, match=message):
        judged(table, criteria)


def test_an_episode_split_by_a_mistyped_label_is_warned_of(judged):
    rows = ["Pi,1,0,9", "pi,1.,1,2", "pi,2,0,9", "pi,2,1,9", "pi,1,0,9", "pi,1,1,9"]
    table = "\n".join(["model,episode,step,error_cm", *rows])
    said = " ".join(judged(table, "{name: c, value: error, within: 3 cm}").document["warnings"])
    assert "'Pi' and 'pi' are kept apart" in said
    assert "'1' and '1.' are kept apart" in said
    assert "1 episode(s) start after step 0, the first on line 3" in said


def test_an_episode_is_one_whether_its_id_is_written_1_or_1_point_0(judged):
    rescored = judged("episode,step,error_cm\n1.0,0,9\n1,1,2\n01,0,2\n01,1,9", ERROR)
    assert outcomes(rescored, "end") == ["success", "failure"]


def test_a_partitioned_folder_is_a_table_and_not_a_run(file, tmp_path):
    rows = {"model": ["a", "a", "b"], "task": ["t"] * 3, "error_cm": [2, 9, 2]}
    folder = tmp_path / "episodes.v1"
    pq.write_to_dataset(
        pa.table(rows), folder, ["model", "task"], basename_template="part-{i}.parquet"
    )
    rescored = rescore(folder, file("c.yaml", "{name: c, value: error, within: 3 cm}"))
    models = rescored.document["results"]["episodes.v1"]["models"]
    assert {name: own["criteria"]["c"]["mean"] for name, own in models.items()} == {
        "a": 0.5,
        "b": 1,
    }


def test_steps_that_never_restart_are_no_early_stop(judged):
    table = "episode,step,error_cm\na,0,9\na,1,2\nb,2,9\nb,3,2"
    assert not judged(table, ERROR).document["warnings"]


def test_final_rows_show_an_early_stop_by_their_step(judged):
    table = "episode,step,error_cm\na,400,9\nb,87,2\nc,400,9"
    (said,) = judged(table, "{name: c, value: error, within: 1 cm}").document["warnings"]
    assert "1 of 3 episodes end early" in said
