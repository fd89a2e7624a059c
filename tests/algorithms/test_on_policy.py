"""The A2C and PPO updates, against their equations."""

import copy
import dataclasses

import pytest
import pytorch_lightning as pl
import torch
from torch.distributions import Normal

from lightning_rl import InputError
from lightning_rl.algorithms import A2C, PPO
from lightning_rl.data.rollout import Rollout
from tests.support.cases import state_value
from tests.support.envs import Drift, OneState, Probe, UnevenRanks
from tests.support.runs import differing, train, train_on

PLAIN_SGD = {"optimizer": "sgd", "lr": 1.0, "max_grad_norm": None}
ONE_STEP = {"a2c": {}, "ppo": {"epochs": 1, "batch_size": None}}


def config(name, env=Drift, actions="box", steps=64, **settings):
    return {
        "total_steps": steps,
        "algorithm": {"name": name, "rollout_steps": 8, "normalize_rewards": False, **settings},
        "network": {"hidden": [8], "normalize_observations": False},
        "env": {"id": env, "num_envs": 4, "kwargs": {"actions": actions}},
    }


def change(run):
    return {name: run.weights[name] - run.initial[name] for name in run.weights}


@pytest.mark.parametrize("value_clip", [None, 1])
def test_no_rollout_is_stale_so_the_first_ratio_is_one(value_clip, monkeypatch):
    """Scores each rollout under a copy of the policy that was taken as it was collected."""
    collect, loss, ratios = PPO.collect, PPO.loss, []
    actors = []

    def copying_collect(self):
        actors.append(copy.deepcopy(self.policy))
        return collect(self)

    def comparing_loss(self, batch, clip):
        total, log_ratio = loss(self, batch, clip)
        if actors:
            steps = batch.observation, batch.action, None, batch.state, batch.starts
            when_acting = actors.pop(0).score(*steps).log_prob
            ratios.extend([log_ratio, batch.log_prob - when_acting])
        return total, log_ratio

    monkeypatch.setattr(PPO, "collect", copying_collect)
    monkeypatch.setattr(PPO, "loss", comparing_loss)
    experiment = config("ppo", steps=160, lr=0.05, batch_size=8, value_clip=value_clip)
    train(experiment, network={"normalize_observations": True})
    assert len(ratios) == 2 * 5
    assert torch.cat(ratios).abs().max() < 1e-5


@pytest.mark.parametrize("weighting", ["steps", "episodes"])
def test_the_a2c_step_is_the_gradient_of_its_loss(weighting):
    weights = {"entropy_weight": 0.3, "value_weight": 0.25, "gamma": 0.9, "warmup_steps": 2}
    run = train(
        config("a2c", steps=1, whole_episodes=True, weighting=weighting, **weights, **PLAIN_SGD)
    )
    (rollout,), policy = run.rollouts, run.algorithm.policy
    run.algorithm.load_state_dict(run.initial)
    losses = []
    for env, length in enumerate(rollout.valid.sum(0)):
        observation, reward = rollout.observation[:length, env], rollout.reward[:length, env]
        state = policy.initial_state(length)
        returns = torch.stack(
            [(reward[t:] * 0.9 ** torch.arange(length - t)).sum() for t in range(length)]
        )
        value = policy.value(observation, state)
        normal = Normal(policy.actor_outputs(observation, state)[0], policy.head.log_sigma.exp())
        log_prob = normal.log_prob(rollout.action[:length, env]).sum(-1)
        loss = -log_prob * (returns - value.detach()) - 0.3 * normal.entropy().sum(-1)
        losses.append((loss + 0.25 * (returns - value) ** 2)[2:])
    assert len({len(loss) for loss in losses}) > 1
    per_episode = torch.stack([loss.mean() for loss in losses])
    policy.zero_grad()
    (torch.cat(losses) if weighting == "steps" else per_episode).mean().backward()
    for name, parameter in policy.named_parameters("policy"):
        torch.testing.assert_close(change(run)[name], -parameter.grad, atol=1e-4, rtol=1e-4)


def joined(first, second):
    """Two ranks' rollouts side by side, the shorter padded with steps that are not valid."""
    length = max(len(first.reward), len(second.reward))

    def join(name):
        parts = [getattr(rollout, name) for rollout in (first, second)]
        if not isinstance(parts[0], torch.Tensor):
            return parts[0]
        return torch.cat(
            [torch.cat([x, x.new_zeros(length - len(x), *x.shape[1:])]) for x in parts], 1
        )

    return Rollout(**{field.name: join(field.name) for field in dataclasses.fields(Rollout)})


@pytest.mark.parametrize("name", ["a2c", "ppo"])
@pytest.mark.parametrize("weighting", [None, "steps", "episodes"])
def test_two_ranks_average_to_the_gradient_on_their_joined_data(name, weighting, monkeypatch):
    settings = {"normalize_advantages": True, "normalize_rewards": True, "entropy_weight": 0.1}
    if weighting:
        settings |= {"whole_episodes": True, "weighting": weighting}
    experiment = config(name, UnevenRanks, steps=1, **settings, **PLAIN_SGD, **ONE_STEP[name])
    first, second = train_on(2, experiment)
    if weighting:
        assert (len(first.rollouts[0].reward), len(second.rollouts[0].reward)) == (3, 7)
    both = joined(first.rollouts[0], second.rollouts[0])
    monkeypatch.setattr("lightning_rl.core.on_policy.base.OnPolicy.collect", lambda _: both)
    torch.testing.assert_close(change(first), change(train(experiment)), atol=1e-5, rtol=1e-4)


def test_ranks_with_unequal_episodes_stop_early_together():
    settings = {"whole_episodes": True, "batch_size": 4, "epochs": 20, "lr": 0.05, "max_kl": 0.01}
    first, second = train_on(2, config("ppo", UnevenRanks, steps=100, **settings))
    assert differing(first.weights, second.weights) == []


def test_the_kl_limit_cuts_an_update_short():
    def steps_taken(**settings):
        experiment = config("ppo", steps=1, epochs=20, batch_size=None, lr=0.05, **settings)
        return train(experiment).algorithm.global_step

    assert 1 <= steps_taken(max_kl=0.01) < steps_taken() == 20


@pytest.mark.parametrize(
    "option",
    [
        {"gamma": 0.5},
        {"gae_lambda": 0.5},
        {"entropy_weight": 0.1},
        {"value_weight": 0.1},
        {"normalize_advantages": False},
        {"normalize_rewards": True},
        {"reward_scale": 0.5},
        {"reward_clip": 1},
        {"warmup_steps": 1},
        {"optimizer": "rmsprop"},
        {"critic_lr": 0.1},
        {"lr_schedule": "linear"},
        {"betas": [0.9, 0.9]},
        {"max_grad_norm": None},
        {"max_grad_value": 0.01},
        {"sigma": 0.2},
        {"initial_sigma": 0.5},
        {"tanh_mean": True},
        {"clip": 0.01},
        {"clip_schedule": "linear"},
        {"value_clip": 0.01},
        {"batch_size": 8},
    ],
    ids=lambda option: next(iter(option)),
)
def test_no_setting_is_ignored(option):
    plain = train(config("ppo", lr=0.05))
    changed = train(config("ppo", **{"lr": 0.05} | option))
    assert differing(plain.agent.policy.state_dict(), changed.agent.policy.state_dict())


def test_the_env_gets_the_clipped_action_and_the_update_the_raw_sample():
    run = train(config("ppo", Probe, initial_sigma=3))  # Probe refuses an action out of bounds
    assert run.rollouts[0].action.abs().max() > 2


def test_clipped_rewards_are_learned_from_and_raw_ones_reported():
    experiment = config("a2c", OneState, steps=3000, reward_clip=0.5, lr=0.02, lr_schedule="linear")
    run = train(experiment, env={"kwargs": {"length": 1}})
    assert state_value(run.agent, [1.0]) == pytest.approx(0.5, abs=0.03)
    assert run.logged("train/return")[-1][1] == 1


def test_the_reference_setting_clips_each_networks_gradient_by_its_own_value():
    one_step = {"algorithm": {"epochs": 1, "lr": 1.0, "critic_lr": 0.5}, "total_steps": 1}
    run = train("ppo/lunar_lander_reference", one_step, env={"num_envs": 2})
    steps = {name: tensor.abs().max().item() for name, tensor in change(run).items()}
    assert max(x for name, x in steps.items() if ".actor." in name) == pytest.approx(0.08, 1e-4)
    assert max(x for name, x in steps.items() if ".critic." in name) == pytest.approx(0.05, 1e-4)


def test_diagnostics_and_histograms_are_reported():
    ((_, metrics),) = train(config("ppo", histograms=True, sigma=0.2)).reports
    expected = {"policy/entropy", "policy/approx_kl", "policy/clip_fraction", "norm/gradient"}
    assert expected | {"norm/weights", "value/probe", "value/explained_variance"} <= set(metrics)
    assert metrics["histogram/sigma/p50"] == pytest.approx(0.2)
    assert metrics["histogram/gradients/actor.layers.0.weight/p100"] > 0


def test_a_stock_trainer_trains_evaluates_stops_and_resumes():
    def algorithm(steps):
        evaluation = {"every_steps": 100, "episodes": 2}
        return PPO(env="CartPole-v1", total_steps=steps, rollout_steps=8, eval=evaluation)

    whole, half, resumed = algorithm(256), algorithm(128), algorithm(256)
    pl.Trainer(accelerator="cpu").fit(whole)
    assert whole.env_steps == whole.steps.evaluated_at == 256
    trainer = pl.Trainer(accelerator="cpu")
    trainer.fit(half)
    saved = trainer.checkpoint_callback.best_model_path
    pl.Trainer(accelerator="cpu").fit(resumed, ckpt_path=saved)
    assert differing(resumed.state_dict(), whole.state_dict()) == []


def test_a_warm_up_as_long_as_any_episode_is_refused():
    with pytest.raises(InputError, match="warmup_steps=500 leaves nothing to learn from"):
        PPO("CartPole-v1", warmup_steps=500)


def test_the_batch_that_update_gets_averages_over_its_steps():
    means = []

    class Mine(A2C):
        def update(self, batch):
            means.append(float(batch.mean(torch.full_like(batch.weight, 3))))

    train(algorithm={"class_path": Mine}, env="CartPole-v1", total_steps=80)
    assert means == [3, 3]
