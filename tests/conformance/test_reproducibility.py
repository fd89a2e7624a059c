"""Seeds, checkpoints and ranks: every algorithm gives the same run when it should."""

import tempfile
from dataclasses import replace

import numpy as np
import pytest
import torch

import lightning_rl
from lightning_rl.experiment.agent import Agent
from tests.support.cases import every_case, every_family
from tests.support.envs import Drift, Sampled
from tests.support.processes import Child, on_two_ranks
from tests.support.runs import differing, train
from tests.support.stock_runs import EVALUATED, NORMALIZED, stock_run

REAL_ENVS = {"CartPole-v1": "discrete", "LunarLanderContinuous-v3": "box", "Hopper-v5": "box"}
SMALL_GRAPHS = {"env.max_items": 40, "env.max_edges": 99, "network.graph_rounds": 1}


def actions_on(agent, observations):
    agent.reset()
    return np.array([agent.act(observation, greedy=True) for observation in observations])


def assert_resumes_exactly(devices, case, config, caplog, *sections, unbroken=None):
    folder = tempfile.mkdtemp(dir=".")
    configs = config, *sections, {"trainer": {"devices": devices}}

    def one_rank():
        whole = unbroken or train(*configs)
        stopped = train(*configs, checkpoint={"dir": folder}, stop_at=case.short_steps // 2)
        assert stopped.result.env_steps < whole.result.env_steps
        assert differing(train(resume=folder).weights, whole.weights) == []
        return replace(whole, algorithm=None)

    ranks = on_two_ranks(one_rank) if devices == 2 else [one_rank()]
    assert "fresh episodes" not in caplog.text
    return ranks


@every_case(offline=True)
def test_every_weight_moves_and_a_seed_repeats_whether_or_not_it_is_evaluated(case):
    plain = stock_run(case)
    trainable = {id(p) for p in plain.algorithm.policy.parameters() if p.requires_grad}
    names = {name for name, p in plain.algorithm.named_parameters() if id(p) in trainable}
    assert names
    assert names <= set(differing(plain.weights, plain.initial))

    evaluated = stock_run(case, EVALUATED)
    assert len(evaluated.logged("eval/return_mean")) > 1
    assert differing(plain.weights, evaluated.weights) == []
    assert case.is_variant or differing(plain.weights, train(case.on(Drift), seed=1).weights)


@every_case(offline=True)
def test_an_agent_loaded_in_a_new_process_acts_the_same(case):
    run = stock_run(case, NORMALIZED, offset=1000.0)
    observations = np.random.default_rng(0).normal(1000, 3, (50, 2)).astype(np.float32)
    path = run.result.last_checkpoint
    loaded = Child(lambda: actions_on(lightning_rl.load(path), observations)).result()
    assert np.array_equal(loaded, actions_on(Agent(run.algorithm.policy), observations))
    assert run.agent.policy.normalizer.mean == pytest.approx(1000, abs=5)


@pytest.mark.quick
@every_case(with_minor=True, offline=True)
def test_a_stopped_run_resumes_exactly(case, caplog):
    config, whole = case.on(Drift, offset=1000.0), stock_run(case, NORMALIZED, offset=1000.0)
    assert_resumes_exactly(1, case, config, caplog, NORMALIZED, unbroken=whole)


@every_case(offline=True)
def test_two_ranks_see_different_data_end_equal_and_resume_exactly(case, caplog):
    first, second = assert_resumes_exactly(2, case, case.on(Drift), caplog, NORMALIZED)
    assert first.result.env_steps == second.result.env_steps >= case.short_steps
    starts = [getattr(run.rollouts[0], "rollouts", run.rollouts)[0] for run in (first, second)]
    assert not np.isin(starts[0].observation[0], starts[1].observation[0]).any()
    assert differing(first.weights, first.initial)
    assert [x for x in differing(first.weights, second.weights) if not case.is_local(x)] == []


@every_family("build")
def test_sets_graphs_and_text_train_on_the_fast_path_and_load(case):
    run = train(
        case.on(Sampled, observations="padded"), SMALL_GRAPHS, total_steps=case.short_steps // 2
    )
    encoders = {name for name in run.weights if ".sets." in name and "target" not in name}
    assert encoders
    assert encoders <= set(differing(run.weights, run.initial))
    assert run.result.fast_path == "native"
    env = Sampled(case.actions[0], "padded")
    observations = [env.reset(seed=seed)[0] for seed in range(5)]
    trained = Agent(run.algorithm.policy)
    assert np.array_equal(actions_on(run.agent, observations), actions_on(trained, observations))


@every_case(lambda case: case.id == "a2c")
def test_sets_graphs_and_text_resume_exactly_on_two_ranks(case, caplog):
    first, second = assert_resumes_exactly(
        2, case, case.on(Sampled, observations="padded"), caplog, SMALL_GRAPHS
    )
    assert differing(first.weights, second.weights) == []


@every_family("takes_vector_rewards")
def test_real_envs_resume_exactly_in_mid_episode(case, caplog):
    envs = [env for env, actions in REAL_ENVS.items() if actions in case.actions]
    envs += [] if "box" in case.actions else ["LunarLander-v3"]
    for env in envs:
        devices = 2 if env == envs[-1] and not case.objectives else 1
        assert_resumes_exactly(devices, case, case.on(env), caplog)


@pytest.mark.gpu
@every_case(offline=True)
def test_cuda_trains_and_its_agent_loads_on_the_cpu(case):
    run = train(case.on(Drift), NORMALIZED, trainer={"accelerator": "cuda"})
    assert differing(run.weights, run.initial)
    assert all(torch.isfinite(tensor).all() for tensor in run.weights.values())
    assert run.agent.policy.actions.space.contains(run.agent.act(np.zeros(2, np.float32)))
