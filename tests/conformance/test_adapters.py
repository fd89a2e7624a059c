"""Every algorithm gets the same right answers through every adapter and reset mode.

Single envs in the training process are what the other files here use. An algorithm's own code sees
an adapter only in the steps that merely reset, so every algorithm is run on one that has those.
In the tests that learn, the families share out the adapters.
"""

import numpy as np
import pytest
import torch

import lightning_rl
from tests.support.cases import across, every_algorithm, every_case, every_family
from tests.support.envs import DelayedCue, Drift, OneState, Probe
from tests.support.runs import differing, train, train_on
from tests.support.vector_envs import KINDS, on

ADAPTERS = [*KINDS, "subprocess"]  # the first has steps that only reset


def some_pairs(turn):
    """Parametrise over `case` and `kind`, so that each of either is met."""
    firsts, pairs = every_family().args[1], []
    for case in every_algorithm().args[1]:
        kinds = ADAPTERS[(firsts.index(case) + turn) % 3 :: 3] if case in firsts else ADAPTERS[:1]
        pairs += [pytest.param(case, kind, id=f"{kind}-{case.id}") for kind in kinds]
    return pytest.mark.parametrize(("case", "kind"), pairs)


def learn(case, config, **sections):
    return train(config, case.learning, {"total_steps": case.learning_steps}, **sections)


@across("kind", ADAPTERS)
def test_no_transition_crosses_a_reset_and_only_real_steps_count(case, kind):
    config = on(case, kind, Probe, length=None, limit=3)
    off_policy = "buffer_size" in config["algorithm"]
    own = {"n_step": 2, "buffer_size": 90} if off_policy else {}
    run = train(config, algorithm=own, tracking={"log_every_steps": 1}, fast_path=False)
    assert {x for _, x in run.logged("train/return") + run.logged("train/length")} == {3}
    seen, led_to, truncated = (
        torch.cat([x.flatten(getattr(x, field)) for x in run.rollouts]).flatten()
        for field in ("observation", "next_observation", "truncated")
    )
    last = 2 if kind == "isaac" else 3  # which has no final observation to give
    assert seen[::4].tolist() == [t % 3 for t in range(len(seen) // 4)]
    assert torch.equal(led_to, (seen + 1).clamp(max=last))
    assert torch.equal(truncated, seen == 2)
    assert 256 <= run.result.env_steps == len(seen) < 256 + 32
    if off_policy:
        batch = run.algorithm.replay.sample(500)
        pairs = torch.cat([batch.observation, batch.next_observation], 1).tolist()
        cut_short = (0, 1)  # by the newest row
        assert set(map(tuple, pairs)) - {cut_short} == {(0, 2), (1, last), (2, last)}
        assert batch.discount.all()


@some_pairs(0)
def test_a_time_limit_does_not_end_the_return(case, kind):
    run = learn(case, on(case, kind, OneState, limit=3), algorithm={"gamma": 0.9})
    assert case.value(run.agent, [1.0]) == pytest.approx(1 / (1 - 0.9), rel=0.05)


@some_pairs(1)
def test_an_action_is_credited_with_a_later_reward(case, kind):
    run = learn(case, on(case, kind, DelayedCue))
    assert lightning_rl.evaluate(run.result.last_checkpoint, episodes=20).return_mean == 1


@every_case(
    lambda case: (
        case.is_variant
        and ("federated" not in case.id or "double" in case.id)
        and "cost" not in case.id
    )  # test_cost_limit.py has vector envs with costs
)
def test_every_variant_trains_where_steps_only_reset(case):
    run = train(on(case, "torch-next", Drift))
    assert differing(run.weights, run.initial)
    assert run.result.env_steps >= case.short_steps


@every_algorithm()
def test_updates_stay_on_the_fast_path_where_steps_only_reset(case):
    config = on(case, "torch-next", Drift)
    config["network"] = config["network"] | {"normalize_observations": True}
    run = train(config, total_steps=600)
    assert run.result.fast_path == "native"
    assert run.algorithm.policy.normalizer.count == run.result.env_steps


@every_algorithm(lambda case: case.id in ("ppo", "dqn-double"))
def test_ranks_that_skip_different_steps_agree_on_everything(case):
    first, second = train_on(2, on(case, "torch-next", Drift), eval={"episodes": 3})
    counts = [[x.num_steps for x in run.rollouts] for run in (first, second)]
    assert counts[0] != counts[1]
    assert first.result.env_steps == second.result.env_steps == np.sum(counts)
    assert differing(first.weights, second.weights) == []
    assert first.rollouts[0].observation.shape[1] == 2
    starts = torch.cat([run.rollouts[0].observation[0] for run in (first, second)])
    assert len(starts.unique(dim=0)) == 4


@every_algorithm(lambda case: case.id == "ppo")
def test_each_rank_has_one_instance_of_its_own_size(case):
    for run in train_on(2, on(case, "isaac", Probe), eval={"episodes": 3}):
        assert run.rollouts[0].observation.shape[1] == 2
        assert run.result.eval_return_mean == 3


@every_algorithm(lambda case: case.id in ("a2c", "ppo", "sac"))
def test_a_rollout_of_nothing_but_resets_is_skipped(case):
    config = on(case, "numpy-next", OneState, length=1)
    run = train(config, algorithm={"rollout_steps": 1}, total_steps=64)
    assert [x.num_steps for x in run.rollouts] == [4, 0] * 15 + [4]
    assert all(tensor.isfinite().all() for tensor in run.weights.values())
