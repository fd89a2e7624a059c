"""`init_from` starts a new run from another's weights."""

from pathlib import Path

import numpy as np
import pytest
import pytorch_lightning as pl
import torch

from lightning_rl import Agent, InputError
from tests.support.cases import every_algorithm
from tests.support.envs import Drift
from tests.support.raw_units import rescaled
from tests.support.runs import differing, snapshot, train, train_on

RAW = {"id": Drift, "num_envs": 4, "kwargs": {"offset": 1000}}
SHORT = {"rollout_steps": 8}
OFF_POLICY = {"learning_starts": 16, "batch_size": 8, "updates_per_rollout": 2}


def config(name, actions="box", **settings):
    own = SHORT if name in ("ppo", "a2c") else OFF_POLICY
    return {
        "algorithm": {"name": name, **own, **settings},
        "env": RAW | {"kwargs": RAW["kwargs"] | {"actions": actions}},
        "network": {"hidden": [8]},
        "total_steps": 64,
    }


def test_every_rank_starts_from_the_weights_at_step_zero_and_resumes_without_them():
    first = train(config("ppo"))
    source = Path(first.result.last_checkpoint)
    for run in train_on(2, config("ppo"), init_from=source, seed=1, total_steps=32):
        assert differing(run.initial, first.weights) == []
        assert run.result.env_steps == 32
    path = train(config("ppo"), init_from=source, total_steps=32).result.last_checkpoint
    steps = {int(x["step"]) for x in torch.load(path)["optimizer_states"][0]["state"].values()}
    assert steps == {10}  # one rollout's ten epochs
    source.unlink()
    assert train(resume=path, total_steps=64).result.env_steps == 64
    with pytest.raises(InputError, match="init_from starts a new run"):
        train(resume=path, init_from=path)


@every_algorithm(offline=True)
def test_the_policy_is_the_sources_and_goes_on_learning(case):
    first = train(case.on(Drift, offset=1000))
    second = train(case.on(Drift, offset=0), init_from=first.result.last_checkpoint, seed=1)
    assert not [x for x in differing(second.initial, first.weights) if x.startswith("policy.")]
    if second.algorithm.normalization is not None:
        assert second.initial["normalization.spread"] == first.weights["normalization.spread"]
    assert differing(second.weights, second.initial)


@pytest.mark.parametrize(("old", "new"), [("ppo", "a2c"), ("sac", "td3"), ("td3", "sac")])
def test_another_algorithm_starts_out_acting_the_same(old, new):
    first, rows, seen = train(config(old)), 1000 + np.eye(2, dtype=np.float32), {}

    class Start(pl.Callback):
        def on_train_start(self, trainer, algorithm):
            seen.update(snapshot(algorithm), actions=Agent(algorithm.policy).act_batch(rows))

        def on_train_batch_start(self, trainer, algorithm, *rest):
            assert algorithm.collector.policy is algorithm.policy

    train(config(new), init_from=first.result.last_checkpoint, seed=1, callbacks=[Start()])
    np.testing.assert_allclose(seen["actions"], first.agent.act_batch(rows), atol=1e-6)
    for name in [name for name in seen if name.startswith("target_")]:
        assert torch.equal(seen[name], seen[name.replace("target_", "policy.")])


@pytest.mark.parametrize(("old", "new"), [("sac", "td3"), ("td3", "sac")])
def test_spiking_actors_share_the_populations_of_their_means(old, new):
    spiking = {"population_out": 3, "leak": "per_neuron"}
    short = {"network": {"kind": "spiking", "spiking": spiking}, "total_steps": 4}
    first = train(config(old, learning_starts=99), short)
    start = {"init_from": first.result.last_checkpoint, "seed": 1}
    second = train(config(new, learning_starts=99), short, start)
    x = torch.randn(9, 2, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(*(run.agent.policy.actor(x)[:, :2] for run in (first, second)))


def test_a_mismatch_is_refused_naming_what_the_checkpoint_has():
    path = train(config("ppo")).result.last_checkpoint
    for changes, message in [
        (
            {"network": {"hidden": [4], "activation": "relu"}},
            r"hidden=\[8\] network.activation=tanh",
        ),
        ({"network.normalize_observations": False}, "normalize_observations=auto"),
        ({"algorithm.tanh_mean": True}, "algorithm.tanh_mean=false"),
        ({"algorithm.sigma": "state"}, "algorithm.sigma=learned; set the same"),
        ({"env.kwargs.actions": "discrete"}, r"maps Box.* but this env has .*Discrete"),
        ({"init_from": "nowhere.ckpt"}, "there is no checkpoint at"),
    ]:
        with pytest.raises(InputError, match=f"init_from=.*{message}"):
            train(config("ppo"), {"init_from": path}, changes)
    with pytest.raises(InputError, match="trained by ppo, and has the networks actor, critic"):
        train(config("sac"), init_from=path)


@pytest.mark.parametrize(
    ("name", "weight", "settings"),
    [
        ("sac", "log_temperature", {"initial_temperature": 0.1}),
        ("ppo", "policy.head.log_sigma", {"initial_sigma": 0.1}),
        ("ppo", "policy.head.log_sigma", {"sigma": 0.1}),
    ],
)
def test_a_first_value_that_the_user_changed_wins_over_the_sources(name, weight, settings):
    first = train(config(name))
    start = {"init_from": first.result.last_checkpoint}
    assert train(config(name, **settings), start).initial[weight].exp() == pytest.approx(0.1, 1e-5)
    assert torch.equal(train(config(name), start).initial[weight], first.weights[weight])


def test_rewards_that_the_user_scales_are_not_also_scaled_as_in_the_source():
    large = {"env": {"wrappers": rescaled(reward_scale=1000)}}
    first = train(config("dqn", "discrete"), large)
    start = {"init_from": first.result.last_checkpoint}
    scaled = train(config("dqn", "discrete", reward_scale=1e-3), large, start).algorithm
    assert first.algorithm.normalization.spread > 100
    assert scaled.normalization is None


def test_another_variant_of_dqn_is_taken_or_refused_with_the_settings_to_use():
    start = {"init_from": train(config("dqn", "discrete", variant="plain")).result.last_checkpoint}
    assert train(config("dqn", "discrete", variant="double"), start).result.env_steps
    for settings, needed in [
        ({"variant": "bootstrapped"}, "algorithm.variant=plain; set"),
        ({"variant": "noisy"}, "algorithm.variant=plain; set"),
        ({"dueling": True}, "algorithm.dueling=false; set"),
    ]:
        with pytest.raises(InputError, match=needed):
            train(config("dqn", "discrete", **settings), start)
