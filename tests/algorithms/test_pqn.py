"""PQN's returns, exploration and layers. The conformance suite has the rest."""

import numpy as np
import pytest
import torch

import lightning_rl
from lightning_rl.algorithms import PQN
from lightning_rl.functional.returns import lambda_returns
from lightning_rl.nn.encoders import ConvEncoder
from tests.support.envs import Drift, Sampled
from tests.support.runs import differing, train


def mixture_of_n_step_returns(reward, next_value, terminated, truncated, gamma, decay):
    """The forward view, for the first of one env's steps."""
    total, paid = 0, 0
    for n in range(len(reward)):
        paid += gamma**n * reward[n]
        n_step = paid + gamma ** (n + 1) * next_value[n] * (not terminated[n])
        if terminated[n] or truncated[n] or n == len(reward) - 1:
            return total + decay**n * n_step
        total += (1 - decay) * decay**n * n_step
    raise AssertionError


@pytest.mark.parametrize("decay", [0.0, 0.65, 1.0])
def test_a_lambda_return_is_the_mixture_of_n_step_returns_within_its_episode(decay):
    random = np.random.default_rng(0)
    steps = [*random.normal(size=(2, 9, 20)), *(random.random((2, 9, 20)) < 0.15)]
    returns = lambda_returns(*map(torch.from_numpy, steps), 0.9, decay)
    for t, env in np.ndindex(9, 20):
        expected = mixture_of_n_step_returns(*(x[t:, env] for x in steps), 0.9, decay)
        assert returns[t, env].item() == pytest.approx(expected)


def test_epsilon_falls_over_its_share_of_the_run_and_each_rollout_pays_for_its_epochs():
    settings = {"name": "pqn", "rollout_steps": 4, "batch_size": 6, "epochs": 2}
    settings |= {"epsilon_end": 0.2, "epsilon_fraction": 0.5}
    run = train(
        algorithm=settings,
        env={"id": Drift, "num_envs": 4},
        total_steps=64,
        tracking={"log_every_steps": 1},
    )
    assert [x for _, x in run.logged("schedule/epsilon")] == pytest.approx([1, 0.6, 0.2, 0.2])
    assert run.algorithm.global_step == 4 * 2 * 3


def test_an_image_encoders_layers_are_normalised_too():
    policy = PQN({"id": Sampled, "kwargs": {"observations": "image"}}).policy
    images = torch.randint(256, (3, 36, 40, 3), dtype=torch.uint8)
    with torch.no_grad():
        before = policy.q.encoder(policy.prepare(images))
        for weight in policy.q.encoder.parameters():
            weight *= 5
        torch.testing.assert_close(
            policy.q.encoder(policy.prepare(images)), before, atol=0.02, rtol=0
        )


@pytest.mark.parametrize(
    ("source", "heir", "setting", "expected"),
    [("pqn", "dqn", "auto", True), ("pqn", "dqn", False, False), ("dqn", "pqn", "auto", False)],
)
def test_the_layer_norms_of_a_cnn_go_with_its_weights(source, heir, setting, expected):
    env = {"id": Sampled, "kwargs": {"observations": "image"}, "num_envs": 1}
    network = {"layer_norm": True, "cnn_layer_norm": setting}
    config = {"env": env, "total_steps": 1, "network": network}
    algorithms = {"dqn": "dqn", "pqn": {"name": "pqn", "rollout_steps": 1, "learn_scale": False}}
    first = train(config, algorithm=algorithms[source])
    second = train(config, algorithm=algorithms[heir], init_from=first.result.last_checkpoint)
    layers = [x for run in (first, second) for x in run.algorithm.policy.modules()]
    assert [x.layer_norm for x in layers if isinstance(x, ConvEncoder)] == [expected] * 2


def test_dqn_starts_from_its_weights_unless_they_have_a_learned_scale():
    config = {"env": Drift, "total_steps": 1, "network": {"layer_norm": True}}
    plain, scaled = (
        train(config, algorithm={"name": "pqn", "rollout_steps": 1, "learn_scale": x})
        for x in (False, True)
    )
    run = train(config, algorithm="dqn", init_from=plain.result.last_checkpoint)
    assert all(torch.equal(run.initial[name], x) for name, x in plain.weights.items())
    with pytest.raises(lightning_rl.InputError, match="learn_scale, which DQN does not have"):
        train(config, algorithm="dqn", init_from=scaled.result.last_checkpoint)


def test_minatar_is_found_by_its_id_and_resumes_exactly_despite_sticky_actions(caplog):
    config = {
        "algorithm": {"name": "pqn", "rollout_steps": 16, "epochs": 1, "epsilon_end": 1.0},
        "env": {"id": "MinAtar/Breakout-v1", "kwargs": {"sticky_action_prob": 0.8}},
        "network": {"hidden": [8]},
        "total_steps": 512,
    }
    resumed = train(resume=train(config, stop_at=0).result.last_checkpoint)
    assert "fresh episodes" not in caplog.text
    assert differing(resumed.weights, train(config).weights) == []
    with pytest.raises(lightning_rl.InputError, match="did you mean 'MinAtar/Breakout-v1'"):
        PQN("MinAtar/Brekout-v1")
