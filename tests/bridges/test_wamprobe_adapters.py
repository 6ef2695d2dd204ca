"""Agreement with WAMProbe 0.1.0, and each difference that docs/how-to/from-wamprobe.md lists."""

import dataclasses
import functools

import numpy as np
import pytest

import wamprobe_jax as wp
from wamprobe_jax.bridges.wamprobe.adapters import from_wamprobe, is_wamprobe_adapter
from wamprobe_jax.datasets import open_dataset

pytest.importorskip("wamprobe")
from wamprobe import api, benchmarks, cli, datasets, evaluation, manipulation_evaluation
from wamprobe.adapters import baselines, manipulation

pytestmark = pytest.mark.integration

SEED = 7
WORLDS = {
    "pointmass": benchmarks.PointMass2D(),
    "blockpush": benchmarks.BlockPush2D(),
    "gripper-catch": benchmarks.GripperCatch(),
}
METRICS = (
    "ade,fde,top1_regret,separation,noop_error,cda,ndcg,spearman,kendall_tau,pairwise_accuracy"
)
# float32 has 7 digits, and these states are of order 1.
ROUNDING = 2e-6


def adapters(world):
    if isinstance(world, benchmarks.PointMass2D):
        return {
            "oracle": baselines.OraclePointMassAdapter(world),
            "noisy": baselines.NoisyLinearAdapter(),
            "still": baselines.CopyLastFrameAdapter(),
            "wrong": baselines.WrongDirectionAdapter(world),
            "agnostic": baselines.ActionAgnosticAdapter(),
        }
    return {
        "oracle": manipulation.OracleManipulationAdapter(world),
        "noisy": manipulation.NoisyManipulationAdapter(world),
        "still": manipulation.CopyLastManipulationAdapter(),
        "wrong": manipulation.WrongDirectionManipulationAdapter(world),
        "agnostic": manipulation.ActionAgnosticManipulationAdapter(world),
    }


def their_results(adapter, world, suite):
    is_point = isinstance(world, benchmarks.PointMass2D)
    evaluate = evaluation.evaluate if is_point else manipulation_evaluation.evaluate_manipulation
    return evaluate(adapter, world, suite, seed=SEED).context_results


@pytest.fixture(scope="module")
def exports(tmp_path_factory):
    paths = {name: tmp_path_factory.mktemp(name) / "suite.jsonl" for name in WORLDS}
    for name, path in paths.items():
        assert cli.main(["dataset-export", "--benchmark", name, "--output", str(path)]) == 0
    return paths


@pytest.fixture(scope="module")
def both(exports):
    """Our values and theirs for each context, by model and then by metric."""

    @functools.cache
    def evaluate(name):
        world, suite = WORLDS[name], datasets.load_intervention_dataset(exports[name])
        models = [from_wamprobe(a, name=key, seed=SEED) for key, a in adapters(world).items()]
        rows = wp.evaluate(models, exports[name], metrics=METRICS).per_context.to_pylist()
        ours, theirs = {}, {}
        for key, adapter in adapters(world).items():
            own = [row for row in rows if row["model"] == key]
            results = their_results(adapter, world, suite)
            assert [row["context_id"] for row in own] == [r.context_id for r in results]
            ours[key] = {m: np.array([row[m] for row in own], float) for m in METRICS.split(",")}
            theirs[key] = {m: np.array([r.metrics[m] for r in results]) for m in results[0].metrics}
        return ours, theirs

    return evaluate


def close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=0, atol=ROUNDING)


@pytest.mark.parametrize(
    "world",
    [*WORLDS.values(), benchmarks.BlockPush2D(horizon=9, action_scale=0.02)],
    ids=[*WORLDS, "small-pushes"],
)
def test_futures_and_returns_are_theirs_to_the_last_bit_of_a_float32(world, tmp_path):
    theirs = world.make_suite(contexts=200, seed=1)
    datasets.write_intervention_dataset(theirs, tmp_path / "suite.jsonl")
    ours = wp.suite(tmp_path / "suite.jsonl", horizon=world.horizon)
    for row, group in enumerate(theirs.groups):
        for branch, action in enumerate(group.actions):
            path = world.rollout(group.context, action)
            states = [s.vector() if hasattr(s, "vector") else s.to_list() for s in path.states]
            assert ours.futures[row, branch, :, :-3].tolist() == np.float32(states).tolist()
            close(ours.returns[row, branch], world.score(group.context, path))


@pytest.mark.parametrize("name", WORLDS)
def test_ade_and_fde_agree_in_every_context(both, name):
    ours, theirs = both(name)
    for model in ours:
        close(ours[model]["ade"], theirs[model]["state_ade"])
        close(ours[model]["fde"], theirs[model]["state_fde"])
    assert ours["noisy"]["ade"].min() > 1000 * ROUNDING


@pytest.mark.parametrize(
    ("name", "model"),
    [
        *((name, model) for name in WORLDS for model in ("oracle", "noisy")),
        ("pointmass", "wrong"),
    ],
)
def test_regret_agrees_where_one_branch_scores_best(both, name, model):
    ours, theirs = both(name)
    close(ours[model]["top1_regret"], theirs[model]["top1_regret"])


def test_regret_agrees_for_a_model_that_often_chooses_badly(exports):
    suite = datasets.load_intervention_dataset(exports["pointmass"])
    adapter = baselines.NoisyLinearAdapter(noise_std=0.5)
    result = wp.evaluate(from_wamprobe(adapter, seed=SEED), exports["pointmass"], metrics=METRICS)
    theirs = [r.top1_regret for r in their_results(adapter, WORLDS["pointmass"], suite)]
    close(result.per_context["top1_regret"].to_numpy(), theirs)
    assert len(set(np.round(theirs, 3))) > 2


def test_a_tie_shares_the_choice_instead_of_taking_the_first(both):
    """The five actions end 1, 0, 2, √2 and √2 from the goal, and the no-op is listed first."""
    ours, theirs = both("pointmass")
    close(ours["still"]["top1_regret"], (3 + 2 * 2**0.5) / 5)
    close(theirs["still"]["top1_regret"], 1)


def test_separation_is_their_action_dependence_without_its_cap(both):
    ours, theirs = both("pointmass")
    assert ours["noisy"]["separation"].max() > 1 == theirs["noisy"]["action_dependence"].max()


def test_direction_compares_branches_with_each_other_and_not_with_the_start(both):
    ours, theirs = both("gripper-catch")
    close(ours["agnostic"]["cda"], 0)
    assert theirs["agnostic"]["counterfactual_direction_accuracy"].mean() > 0.3


def test_the_no_op_is_judged_by_its_error_and_not_by_a_threshold(both):
    """The object falls 0.06 a step, so a frozen one is wrong by 0.18 on average."""
    ours, theirs = both("gripper-catch")
    close(ours["still"]["noop_error"], 0.18)
    close(theirs["still"]["noop_stability"], 0)


def test_ndcg_has_a_linear_gain(both):
    ours, theirs = both("pointmass")
    gains = 2 - np.array([2, 2**0.5, 2**0.5, 1, 0])
    discounts = 1 / np.log2(np.arange(2, 7))

    def ndcg(gain):
        # The reversed model ranks the worst action first, then the no-op, then the sideways ones.
        return gain[[0, 3, 1, 2, 4]] @ discounts / (gain[::-1] @ discounts)

    close(ours["wrong"]["ndcg"], ndcg(gains))
    close(theirs["wrong"]["candidate_ranking_ndcg"], ndcg(2**gains - 1))


def test_ranking_is_undefined_when_all_returns_tie(tmp_path):
    world, still = WORLDS["pointmass"], api.Vec2(0.0, 0.0)
    actions = world.actions()[1:]
    groups = [api.InterventionGroup(api.Context2D(name, still, still), actions) for name in "ab"]
    suite = api.InterventionSuite(world.benchmark_id, tuple(groups))
    datasets.write_intervention_dataset(suite, tmp_path / "suite.jsonl")
    adapter = baselines.CopyLastFrameAdapter()
    result = wp.evaluate(from_wamprobe(adapter), tmp_path / "suite.jsonl", metrics="ndcg")
    assert result.per_context["ndcg"].to_pylist() == [None, None]
    assert their_results(adapter, world, suite)[0].metrics["candidate_ranking_ndcg"] == 1


def test_there_is_one_p_value_for_a_model_and_not_a_mean_of_many(exports, both):
    model = from_wamprobe(adapters(WORLDS["pointmass"])["oracle"])
    (results,) = wp.evaluate(model, exports["pointmass"]).summary["results"].values()
    assert results["oracle-pointmass"]["action_null"]["p_value"] < 0.001
    assert both("pointmass")[1]["oracle"]["action_dependence_permutation_p_value"].min() > 0.008


class Spy(baselines.CopyLastFrameAdapter):
    def __init__(self, **changes):
        self.changes, self.calls, self.closed = changes, [], 0

    def predict_future(self, context, action, *, horizon, seed):
        self.calls.append((context.context_id, action, seed))
        answer = super().predict_future(context, action, horizon=horizon, seed=seed)
        return dataclasses.replace(answer, **self.changes)

    def close(self):
        self.closed += 1


def test_an_adapter_gets_their_actions_and_a_seed_for_each_context(exports):
    spy = Spy()
    wp.evaluate(from_wamprobe(spy), exports["pointmass"], metrics="ade")
    assert {action for _, action, _ in spy.calls} == set(WORLDS["pointmass"].actions())
    assert len({(name, seed) for name, _, seed in spy.calls}) == 12
    assert len({seed for _, _, seed in spy.calls}) == 12
    assert spy.closed == 1


@pytest.mark.parametrize("change", [{"action_name": "up"}, {"states": (api.Vec2(0, 0),)}])
def test_an_answer_to_another_question_is_never_scored(exports, change):
    with pytest.raises(wp.InputError, match="answered for"):
        wp.evaluate(from_wamprobe(Spy(**change)), exports["pointmass"], metrics="ade")


def test_an_adapter_cannot_run_on_actions_that_vary(exports):
    assert is_wamprobe_adapter(Spy())
    assert not is_wamprobe_adapter(Spy)
    with pytest.raises(wp.UnsupportedCapabilityError, match="wamprobe-2d"):
        wp.evaluate(from_wamprobe(Spy()), "pointmass", contexts=4)


def test_an_adapter_that_predicts_only_actions_is_refused():
    class Policy:
        capabilities = api.ModelCapabilities("policy", api.FutureRepresentation.NONE, True)

    with pytest.raises(wp.UnsupportedCapabilityError, match="does not predict states"):
        from_wamprobe(Policy())


@pytest.mark.parametrize("name", WORLDS)
def test_the_default_horizon_is_the_one_that_the_goals_were_made_for(exports, name):
    assert open_dataset(exports[name]).info.horizon == WORLDS[name].horizon
