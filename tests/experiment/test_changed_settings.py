"""A setting that lives in the weights is followed, warned of or refused when it changes."""

import math

import pytest

from lightning_rl import InputError
from tests.support.envs import Drift
from tests.support.runs import train

PPO = {"name": "ppo", "rollout_steps": 8}
REPLAY = {"learning_starts": 16, "batch_size": 8, "updates_per_rollout": 1}


def config(algorithm, actions="box", **network):
    return {
        "algorithm": algorithm,
        "env": {"id": Drift, "num_envs": 2, "kwargs": {"actions": actions}},
        "network": {"hidden": [8], **network},
        "total_steps": 32,
        "fast_path": False,
    }


def test_a_resumed_run_takes_a_new_fixed_sigma():
    path = train(config(PPO | {"sigma": 0.5})).result.last_checkpoint
    run = train({"algorithm.sigma": 0.1}, resume=path, total_steps=64)
    assert run.agent.policy.head.log_sigma.tolist() == pytest.approx([math.log(0.1)] * 2)


@pytest.mark.parametrize(
    ("first", "key", "value", "warning"),
    [
        (config(PPO), "algorithm.initial_sigma", 0.1, "has no effect"),
        (config(PPO, kind="spiking"), "network.spiking.beta", 0.9, "has no effect"),
        (config(REPLAY | {"name": "sac"}), "algorithm.initial_temperature", 0.01, "has no effect"),
    ],
)
def test_a_change_that_the_weights_cannot_follow_is_warned_of(first, key, value, warning, caplog):
    path = train(first).result.last_checkpoint
    train(resume=path, total_steps=48)
    assert key not in caplog.text
    train({key: value}, resume=path, total_steps=64)
    assert [warning in x for x in caplog.messages if key in x] == [True]


@pytest.mark.parametrize(
    ("first", "key", "value"),
    [
        (config(PPO), "algorithm.tanh_mean", True),
        (config(REPLAY | {"name": "branching_dqn"}), "algorithm.bin_span", 0.5),
        (
            config(REPLAY | {"name": "dqn", "variant": "bootstrapped"}, "discrete"),
            "algorithm.prior_scale",
            1,
        ),
    ],
)
def test_a_change_under_which_the_weights_give_other_actions_is_refused(first, key, value):
    path = train(first).result.last_checkpoint
    with pytest.raises(InputError, match=f"{key} cannot change on resume"):
        train({key: value}, resume=path, total_steps=64)
    with pytest.raises(InputError, match=f"learned with {key}="):
        train(first, {key: value}, init_from=path)


def test_init_from_warns_of_a_first_value_only_if_it_is_given(caplog):
    noisy = config(REPLAY | {"name": "dqn", "variant": "noisy"}, "discrete")
    path = train(noisy, {"algorithm.noisy_sigma": 0.2}).result.last_checkpoint
    train(noisy, init_from=path)
    assert "noisy_sigma" not in caplog.text
    train(noisy, {"algorithm.noisy_sigma": 0.9}, init_from=path)
    assert "algorithm.noisy_sigma has no effect" in caplog.text


def test_a_key_that_the_weights_never_read_does_not_block_init_from():
    first = train(config(PPO | {"tanh_mean": True}, "discrete", spiking={"passes": 3}))
    second = train(config(PPO, "discrete"), init_from=first.result.last_checkpoint)
    name = next(name for name in second.initial if name.startswith("policy.actor"))
    assert second.initial[name].equal(first.algorithm.state_dict()[name])
