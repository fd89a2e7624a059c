"""A2C's and PPO's gradient in NumPy, against autograd's."""

import pytest
import torch

from lightning_rl.algorithms import A2C
from lightning_rl.core.on_policy.base import OnPolicy
from tests.algorithms.test_on_policy import config
from tests.support.runs import differing, train

# Steps large enough for PPO to clip. Unlike Adam, SGD keeps the scale of a wrong gradient.
SHARED = {"optimizer": "sgd", "lr": 0.2, "entropy_weight": 0.2, "value_weight": 0.1}
OWN = {"a2c": {}, "ppo": {"batch_size": 16, "clip": 0.01}}
METRICS = ["loss/policy", "loss/value", "policy/entropy", "norm/gradient"]
CASES = [
    ("discrete", {"hidden": [8, 6]}, {"max_grad_norm": 100, "lr": 0.05}),
    ("multi_discrete", {"activation": "relu", "normalize_observations": True}, {}),
    ("multi_binary", {"hidden": []}, {"whole_episodes": True, "weighting": "episodes"}),
    ("box", {"critic_hidden": [5, 4]}, {"initial_sigma": 0.7, "warmup_steps": 2}),
    ("box", {}, {"sigma": 0.5, "tanh_mean": True, "max_grad_norm": 0.2}),
    ("masked", {}, {"lr": 1.0}),
]


@pytest.mark.parametrize("name", OWN)
@pytest.mark.parametrize(("actions", "network", "settings"), CASES)
def test_numpy_trains_as_autograd_does(name, actions, network, settings, monkeypatch):
    experiment = config(name, actions=actions, steps=96, **SHARED | OWN[name] | settings)
    if actions == "masked":
        experiment["env"] = {"id": "Taxi-v4", "num_envs": 4}
    fast = train(experiment, network=network)
    assert fast.algorithm._numpy_gradient
    monkeypatch.setattr(OnPolicy, "_make_numpy_gradient", lambda self, stock: None)
    slow = train(experiment, network=network)
    assert differing(fast.weights, fast.initial)
    torch.testing.assert_close(fast.weights, slow.weights, atol=1e-5, rtol=1e-4)
    assert fast.algorithm.global_step == slow.algorithm.global_step
    for metric in METRICS:
        assert fast.logged(metric)[-1] == pytest.approx(slow.logged(metric)[-1], 1e-3, 1e-5)
    if name == "ppo":
        assert fast.logged("policy/clip_fraction")[-1][1] > 0


class WithoutLoss(A2C):
    def total_loss(self, policy_loss, value_loss, entropy):
        return 0 * super().total_loss(policy_loss, value_loss, entropy)


def test_a_subclass_with_its_own_loss_is_not_bypassed():
    run = train(config("a2c") | {"algorithm": {"class_path": f"{__name__}:WithoutLoss"}})
    assert run.algorithm.global_step > 0
    assert not differing(run.weights, run.initial)
