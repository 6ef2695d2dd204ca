"""Models with one known fault get the verdict that names it, and right ones get `follows`."""

import runpy
import tracemalloc
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pytest

import wamprobe_jax as wp
from wamprobe_jax.evaluation.summary import verdicts
from wamprobe_jax.reporting import files
from wamprobe_jax.reporting.display import print_result
from wamprobe_jax.toysim.blockpush import BlockPush, State
from wamprobe_jax.toysim.plane import Vector
from wamprobe_jax.toysim.pointmass import PointMass

wrong = SimpleNamespace(**runpy.run_path(str(Path(__file__).with_name("wrong_models.py"))))
DIRECTIONS = "cda,cda_robot,cda_objects,cda_states"
FAULTS = {
    "1%": (wrong.scaled(0.01), "too_little"),
    "300%": (wrong.scaled(3), "too_much"),
    "object at 1%": (wrong.objects_scaled(0.01), "too_little"),
    "no contact": (wrong.object_copies_arm, "untouched"),
    "42 cm off": (wrong.objects_offset(0.42), "offset"),
    "frozen": (wrong.frozen_after(3), "stalls"),
    "late": (wrong.late(3), "late"),
    "early": (wrong.late(-2), "early"),
    "backwards": (wrong.backwards, "jumps"),
    "drifting": (wrong.drifting(0.015), "drift"),
    "expert alone": (wrong.right_for_the_expert_alone, "weak"),
}
SMALL_ERRORS = {"90%": wrong.scaled(0.9), "3 mm off": wrong.all_offset(0.003)}


def judged(models, benchmark="blockpush", contexts=32, metrics=DIRECTIONS, **settings):
    result = wp.evaluate(
        models, benchmark, contexts=contexts, metrics=metrics, bootstrap=200, **settings
    )
    return next(iter(result.summary["results"].values()))


def codes(results):
    return {name: model["verdict"]["code"] for name, model in results.items()}


def outcome(model, name):
    return next(test for test in model["verdict"]["tests"] if test["name"] == name)


def faulty_and_sound():
    edits = {name: edit for name, (edit, _) in FAULTS.items()} | SMALL_ERRORS
    return [*(wrong.Edited(*item) for item in edits.items()), "oracle"]


def pushing(friction=1.0, noise=0.0):
    """The true step of blockpush, with its friction scaled."""

    def step(state, action, key=None):
        points = (Vector(*state[start : start + 2]) for start in (0, 2, 4))
        scene = State(*points, state[6], friction * state[7], Vector(0.0, 0.0))
        draws = jax.random.normal(key, (2,)) if noise else None
        after = BlockPush(noise).step(scene, action, draws)
        return BlockPush().observe(after._replace(friction=state[7]))

    return step


@pytest.fixture(scope="module")
def on_blockpush():
    slippery = wp.from_jax(pushing(friction=0.8), name="slippery")
    return judged([*faulty_and_sound(), slippery, "noisy-linear", "copy-last"])


def test_each_fault_is_named_and_small_errors_pass(on_blockpush):
    sound = dict.fromkeys([*SMALL_ERRORS, "oracle", "slippery", "noisy-linear"], "follows")
    named = {name: code for name, (_, code) in FAULTS.items()}
    assert codes(on_blockpush) == named | sound | {"copy-last": "ignores"}


@pytest.mark.parametrize(
    ("name", "sentence"),
    [
        ("1%", "moves too little (1% of the true motion)"),
        ("300%", "moves too much (300% of the true motion)"),
        ("object at 1%", "moves the object too little (1% of the true motion)"),
        ("42 cm off", "predicts the object with an offset of 0.42 m"),
        ("late", "moves 3 steps late"),
        ("expert alone", "follows the action only weakly"),
        # The root mean square of 0.015 times 0, 1, ... 11.
        ("drifting", "predicts the arm with a drift of 0.097 m"),
    ],
)
def test_the_sentence_has_the_faults_own_number(on_blockpush, name, sentence):
    assert on_blockpush[name]["verdict"]["sentence"] == sentence


def test_every_failed_test_is_listed(on_blockpush):
    tripled = on_blockpush["300%"]
    for name, value in (("size", 3), ("size_objects", 3), ("accuracy", 2)):
        assert outcome(tripled, name)["status"] == "failed"
        assert outcome(tripled, name)["value"] == pytest.approx(value, rel=1e-4)
    assert outcome(tripled, "timing")["status"] == "passed"
    assert outcome(on_blockpush["copy-last"], "accuracy")["status"] == "failed"


def test_faults_of_random_size_never_follow_and_small_errors_always_do():
    rng, models, expected = np.random.default_rng(0), [], {}
    draws = [
        ("too_little", lambda: wrong.scaled(rng.uniform(0.005, 0.7))),
        ("too_much", lambda: wrong.scaled(rng.uniform(1.4, 10))),
        ("too_little", lambda: wrong.objects_scaled(rng.uniform(0.02, 0.7))),
        ("offset", lambda: wrong.objects_offset(rng.choice([-1, 1]) * rng.uniform(0.06, 1))),
        ("drift", lambda: wrong.drifting(rng.uniform(0.012, 0.1))),
        ("late", lambda: wrong.late(int(rng.integers(1, 6)))),
        ("stalls", lambda: wrong.frozen_after(int(rng.integers(2, 9)))),
        ("untouched", lambda: wrong.pulled(rng.uniform(0.1, 1))),
        ("follows", lambda: wrong.scaled(rng.uniform(0.85, 1.15))),
        ("follows", lambda: wrong.all_offset(rng.uniform(-0.008, 0.008))),
    ]
    for number, (code, draw) in enumerate(3 * draws):
        models.append(wrong.Edited(f"{code}-{number}", draw()))
        expected[f"{code}-{number}"] = code
    assert codes(judged(models)) == expected


def test_a_rare_misjudged_touch_is_not_moving_things_untouched():
    def in_one_context(truth):
        is_first = np.arange(len(truth.futures))[:, None, None, None] == 0
        return np.where(is_first, wrong.object_copies_arm(truth), truth.futures)

    assert (
        outcome(judged([wrong.Edited("m", in_one_context)], contexts=64)["m"], "untouched")[
            "status"
        ]
        == "passed"
    )


def test_a_test_that_lacks_its_inputs_does_not_block():
    oracle = judged(["oracle"], "pointmass", contexts=8, metrics="cda", horizon=2)["oracle"]
    assert oracle["verdict"]["code"] == "follows"
    assert (
        outcome(oracle, "untouched")["status"] == outcome(oracle, "timing")["status"] == "not_run"
    )


def test_an_interval_that_failures_widen_says_so():
    cda = {"mean": 1.0, "ci": [1.0, 1.0], "failed": 3, "worst_case_mean": -0.5}
    said = verdicts.verdict({"cda": cda}, None).test
    assert "cda with failed contexts at their worst, [-0.50, 1.00]," in said


def test_one_context_is_too_little_evidence():
    assert codes(judged(["oracle"], contexts=1, metrics="cda")) == {"oracle": "unclear"}


@pytest.fixture(scope="module")
def latent_run():
    return wp.evaluate(
        [
            wrong.Latents("whole", np.tanh),
            wrong.Latents("arm alone", lambda states: states[..., :2].repeat(4, -1)),
            wrong.Latents("constant", lambda states: np.ones(states.shape)),
            *(
                wrong.Latents(f"late {scale}", lambda x, s=scale: s * np.tanh(x), wrong.late(2))
                for scale in (1, 1e-9, 3e7)
            ),
        ],
        "blockpush",
        contexts=32,
        metrics=f"{DIRECTIONS},spearman,ade,readout_error",
        bootstrap=200,
    )


@pytest.fixture
def in_latents(latent_run):
    return latent_run.summary["results"]["blockpush"]


def test_a_picture_through_a_blind_probe_says_so_and_gives_no_error(latent_run):
    page, pictured = files.render(latent_run, "html"), latent_run.examples["examples"]["blockpush"]
    blind, whole = (pictured[name]["worst"]["context_id"] for name in ("arm alone", "whole"))
    assert f"{blind}. Do not trust the predicted paths, since a linear probe cannot" in page
    assert f"{whole}, ade " in page


def test_a_probe_that_cannot_see_is_named_and_its_numbers_are_withheld(in_latents):
    assert in_latents["whole"]["verdict"]["code"] == "follows"
    blind = in_latents["arm alone"]
    assert blind["verdict"]["code"] == "unreadable"
    assert "probe cannot see the object" in blind["verdict"]["sentence"]
    withheld = {name for name, entry in blind["metrics"].items() if entry["mean"] is None}
    assert withheld == {"cda_states", "cda_objects", "ade"}


def test_a_collapsed_encoder_is_named(in_latents):
    assert in_latents["constant"]["verdict"]["code"] == "collapsed"
    assert in_latents["constant"]["metrics"]["spearman"]["withheld"] == "its encoder has collapsed"


@pytest.mark.parametrize("scale", [1e-9, 3e7])
def test_the_scale_of_latents_changes_nothing(in_latents, scale):
    plain, scaled = in_latents["late 1"], in_latents[f"late {scale}"]
    assert scaled["verdict"]["sentence"] == plain["verdict"]["sentence"] == "moves 2 steps late"
    for name, entry in plain["metrics"].items():
        assert scaled["metrics"][name]["mean"] == pytest.approx(entry["mean"], abs=2e-3)


@pytest.mark.integration
def test_appearance_does_not_pass_for_dynamics():
    looks = {"2 px": wrong.shifted(2), "4 px": wrong.shifted(4), "flicker": wrong.flickering}
    unseen = {
        "grey": wrong.grey,
        "negative": lambda frames: 1 - frames,
        "green": wrong.green_object,
    }
    frozen = wrong.Frames("frozen block", edit=wrong.objects_scaled(0))
    models = [wrong.Frames(*item) for item in (looks | unseen).items()]
    off = wrong.Frames("block off", edit=wrong.objects_offset(0.2))
    both = wrong.Frames("shifted and off", wrong.shifted(1), wrong.objects_offset(0.2))
    found = judged([*models, frozen, off, both, "pixel-dark", "pixel-bgr"], contexts=12)
    expected = dict.fromkeys([*looks, "pixel-dark"], "follows")
    expected |= dict.fromkeys([*unseen, "pixel-bgr"], "unreadable")
    for name in expected:
        assert (
            found[name]["metrics"]["cda"]["mean"]
            > 0.95
            > found["frozen block"]["metrics"]["cda"]["mean"]
        )
    offsets = dict.fromkeys(["block off", "shifted and off"], "offset")
    assert codes(found) == expected | offsets | {"frozen block": "arm_only"}
    assert "the tracker reads" in found["4 px"]["verdict"]["basis"]
    assert "outlines" in found["grey"]["verdict"]["basis"]
    assert "cannot see the object" in found["green"]["verdict"]["sentence"]


@pytest.mark.integration
def test_a_readout_that_shrinks_all_motion_leaves_the_models_own_size():
    def tracker(latents, initial):
        return initial[:, None, None] + 0.6 * (latents - initial[:, None, None])

    shares = (0.65, 1, 1.6)
    models = [wrong.Latents(str(x), np.asarray, wrong.scaled(x)) for x in shares]
    # With `cda_states` alone, direction must not decide the verdict either.
    found = judged(models, "pointmass", 8, "cda_states", tracker=tracker)
    assert [model["verdict"]["sentence"] for model in found.values()] == [
        "moves too little (65% of the true motion)",
        "follows the action",
        "moves too much (160% of the true motion)",
    ]


@pytest.mark.integration
def test_an_offset_is_found_in_noisy_tasks_of_different_widths():
    off = wrong.Edited("off", lambda t: t.futures + 0.1 * np.eye(t.layout.size)[0])
    found = judged([off, "oracle"], lambda: [BlockPush(0.3), PointMass()], 16, "cda")
    assert codes(found) == {"off": "offset", "oracle": "follows"}


@pytest.mark.integration
def test_memory_does_not_grow_with_the_square_of_the_states_width():
    width = 16_000
    truth = np.random.default_rng(0).normal(size=(4, 2, 2, width)).astype(np.float32)
    tracemalloc.start()
    result = wp.score(predicted=truth / 2, truth=truth, name="half", metrics="cda", bootstrap=200)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert codes(result.summary["results"]["arrays"]) == {"half": "too_little"}
    assert peak < width**2


def test_a_stored_verdict_from_direction_alone_is_marked(capsys):
    print_result(wp.Result.load(Path(__file__).parents[1] / "formats/v1/run"))
    assert "from direction alone" in " ".join(capsys.readouterr().out.split())


@pytest.mark.integration
def test_in_a_noisy_world_a_proper_score_leads_and_prefers_the_true_model(capsys):
    models = [
        wp.from_jax(pushing(noise=0.3), name="true", stochastic=True),
        wp.from_jax(pushing(), name="noiseless"),
        wrong.Edited("off", wrong.objects_offset(0.1)),
    ]
    world = {"source": "blockpush", "options": {"noise": 0.3}}
    result = wp.evaluate(models, world, contexts=64, bootstrap=200)
    found = result.summary["results"]["blockpush"]
    assert codes(found) == {"true": "follows", "noiseless": "follows", "off": "offset"}
    true, noiseless = (
        {k: x["mean"] for k, x in found[n]["metrics"].items()} for n in ("true", "noiseless")
    )
    assert true["calibration_energy"] < noiseless["calibration_energy"]
    assert noiseless["calibration_energy"] == pytest.approx(noiseless["ade"])
    assert noiseless["ade"] < true["ade"]
    print_result(result)
    text = capsys.readouterr().out
    assert text.index("calibration_energy") < text.index("ade")


@pytest.mark.integration
@pytest.mark.parametrize(
    "world", ["gripper-catch", "scenario-first-contact", "mjx-push", "mjx-grasp"]
)
def test_no_fault_follows_in_another_contact_world(world):
    if world.startswith("mjx"):
        pytest.importorskip("mujoco")
    found = codes(judged(faulty_and_sound(), world))
    assert [name for name, code in found.items() if code == "follows"] == [*SMALL_ERRORS, "oracle"]
