"""A model that is scored outside the environment that it declares."""

import dataclasses
import json

import pytest

import wamprobe_jax as wp
from wamprobe_jax.bridges.remote import protocol
from wamprobe_jax.core.declarations import held_to
from wamprobe_jax.core.errors import InputError
from wamprobe_jax.evaluation.benchmarks import load_benchmark
from wamprobe_jax.evaluation.trained_on import elsewhere, is_same_environment
from wamprobe_jax.reporting.files import FILES
from wamprobe_jax.runtime.config import BenchmarkConfig

WORDS = "trained on gym:Hopper-v5, not on pointmass"
MODEL = """
import wamprobe_jax as wp
model = wp.from_jax(lambda s, a: s.at[:2].add(0.1 * a), name="drift", trained_on="gym:Hopper-v5")
"""


def said(trained_on, source, **keys):
    info = load_benchmark(BenchmarkConfig(source=source, **keys)).info
    return elsewhere(wp.Capabilities("m", trained_on=trained_on), info)


@pytest.fixture
def command(cli):
    def run(*arguments):
        code, out, error = cli(*map(str, arguments))
        assert code == 0, error
        return " ".join(out.split())

    return run


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    file = tmp_path_factory.mktemp("model") / "drift.py"
    file.write_text(MODEL)
    return f"{file}:model"


@pytest.mark.parametrize(
    ("first", "second", "is_same"),
    [
        ("gym:Hopper-v5", "Hopper-v5", True),
        ("hopper", "Hopper-v5", True),
        ("gym:my_module:swm/TwoRoom-v1", "two_room", True),
        ("dmc:ball_in_cup-catch", "ball-in-cup-catch", True),
        ("swm:cube", "swm/OGBCube-v0", True),
        ("swm:reacher", "swm:reacher-hard", True),
        ("swm:reacher", "Reacher-v5", False),
        ("Hopper-v4", "Hopper-v5", False),
        ("dmc:walker-walk", "walker-run", False),
        ("dmc:hopper-hop", "Hopper-v5", False),
        ("PushT", "blockpush", False),
    ],
)
def test_spellings(first, second, is_same):
    assert is_same_environment(first, second) == is_same_environment(second, first) == is_same


@pytest.mark.parametrize(
    ("trained_on", "source"),
    [
        ((), "blockpush"),
        ("BlockPush", "blockpush"),
        (["pointmass", "blockpush"], "blockpush"),
        ("scenarios", "scenario-catch"),
        ("scenario-catch", "scenario-catch"),
        ("arcade", "arcade-pong"),
        ("libero", "libero-cf-mini"),
    ],
)
def test_a_renamed_benchmark_is_the_same_environment(trained_on, source):
    assert said(trained_on, source, name="mine") is None


def test_only_the_unseen_tasks_are_listed():
    assert said(["scenario-catch", "release", "near-miss"], "scenarios") == (
        "trained on scenario-catch, release, near-miss, not on first-contact, reappear"
    )
    words = said("libero_goal", "libero-cf-mini")
    assert "stove" not in words
    assert "basket" in words


def test_stored_data_counts_as_its_environment(command, tmp_path):
    command(
        "benchmark",
        "build",
        "--benchmark",
        "pointmass",
        "--contexts",
        4,
        "--output",
        tmp_path / "data",
    )
    assert said("pointmass", str(tmp_path / "data")) is None
    assert said("gym:Hopper-v5", str(tmp_path / "data")) == WORDS


@pytest.mark.parametrize("given", [3, "", [["a"]], "a\nb", {"a": 1}], ids=repr)
def test_only_names_are_taken(given):
    with pytest.raises(InputError, match="trained_on must be an environment's name"):
        wp.Capabilities("m", trained_on=given)


def test_it_survives_the_wire_and_a_builders_declaration():
    def build():
        return wp.from_jax(lambda state, action: state, name="m")

    build.capabilities = dataclasses.replace(build().capabilities, trained_on="pointmass")
    built = held_to(build, build(), "build").capabilities
    assert protocol.loads(protocol.dumps(built, "it"), "it").trained_on == ("pointmass",)


def test_a_checkpoint_of_an_earlier_release_declares_its_tasks(request):
    from wamprobe_jax.models.learned.checkpoint import describe

    folder = request.config.rootpath / "tests/formats/v1/checkpoint"
    assert describe(folder).capabilities.trained_on == ("blockpush",)


def test_doctor_says_so(command, model):
    assert WORDS in command("doctor", "--model", model, "--benchmark", "pointmass")


@pytest.mark.parametrize(
    "arguments",
    [
        pytest.param("run --benchmark pointmass --contexts 4 --metrics cda", id="run"),
        pytest.param(
            "mpc --env pointmass --episodes 2 --steps 2 --references random",
            id="mpc",
            marks=pytest.mark.integration,
        ),
    ],
)
def test_every_output_says_so(arguments, command, model, tmp_path):
    folder = tmp_path / "run"
    assert WORDS in command(*arguments.split(), "--model", model, "--output", folder)
    results = json.loads((folder / "summary.json").read_text())["results"]["pointmass"]
    warned = {name: own["verdict"].get("elsewhere") for name, own in results.items()}
    assert {name: words for name, words in warned.items() if words} == {"drift": WORDS}
    result = wp.Result.load(folder)
    assert WORDS in repr(result)
    assert WORDS in result._repr_html_()
    assert WORDS in command("compare", folder, folder, "--output", tmp_path / "compared")
    if arguments.startswith("mpc"):
        command("rescore", folder, "--output", tmp_path / "rescored")
        assert WORDS in (tmp_path / "rescored/rescore.html").read_text()
    for name in FILES:
        if name != "card" or arguments.startswith("run"):
            command("report", folder, "--format", name, "--output", tmp_path)
            assert WORDS in (tmp_path / FILES[name]).read_text(), name


@pytest.mark.integration
def test_a_study_says_so(command, model, tmp_path):
    config = tmp_path / "study.yaml"
    config.write_text("hypothesis: None.\nbenchmark: pointmass\nepisodes: 2\nsteps: 2\n")
    arguments = ["--config", config, "--model", model, "--output", tmp_path / "study"]
    assert f"drift was {WORDS}" in command("study", "policy-evaluation", *arguments)
    assert WORDS in (tmp_path / "study/report.html").read_text()


@pytest.mark.integration
def test_a_renamed_environment_keeps_its_id():
    pytest.importorskip("gymnasium")
    with wp.from_gymnasium("Pendulum-v1", name="mine", processes=1) as env:
        info = wp.suite(env, contexts=2, horizon=2).origin.info
    assert elsewhere(wp.Capabilities("m", trained_on="gym:Pendulum-v1"), info) is None
    assert elsewhere(wp.Capabilities("m", trained_on="Pendulum-v0"), info).endswith("not on mine")
