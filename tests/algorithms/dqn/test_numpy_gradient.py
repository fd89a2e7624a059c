import pytest
import torch

from lightning_rl.algorithms.dqn.learner import QLearning
from tests.conformance.cases.dqn import case
from tests.support.envs import Drift
from tests.support.runs import differing, train

CASES = [
    ("plain", [16, 8], {"dueling": False}),
    ("plain", [], {"dueling": True}),
    ("double", [16, 8], {"dueling": True, "loss": "squared", "prioritized": True, "n_step": 2}),
    ("langevin", [], {"max_grad_norm": 0.1}),
]


@pytest.mark.parametrize("env", [Drift, "Taxi-v4"])  # the taxi has action masks
@pytest.mark.parametrize(("variant", "hidden", "settings"), CASES)
def test_numpy_trains_as_autograd_does(env, variant, hidden, settings, monkeypatch):
    network = {"hidden": hidden, "normalize_observations": env is Drift}
    # Every action is random, so that both runs see the same data.
    exploring = {"epsilon_greedy": True, "epsilon_end": 1, "lr": 1e-3}
    config = case(variant).on(env), {"network": network, "algorithm": settings | exploring}
    fast = train(*config, total_steps=96, eval={"episodes": 1, "every_steps": 64})
    assert fast.algorithm._numpy_gradient
    monkeypatch.setattr(QLearning, "_make_numpy_gradient", lambda self: None)
    slow = train(*config, total_steps=96)
    assert differing(fast.weights, fast.initial)
    for name, weight in fast.weights.items():
        # Adam makes a whole step of a gradient that is only rounding error.
        assert torch.isclose(weight, slow.weights[name], atol=1e-4).float().mean() > 0.98
    for name in ("loss/q", "norm/gradient"):
        assert fast.logged(name)[-1] == pytest.approx(slow.logged(name)[-1], rel=1e-3)


class Counting(QLearning):
    descents = 0

    def descend(self, *args, **kwargs):
        self.descents += 1
        super().descend(*args, **kwargs)


def test_a_subclass_with_its_own_gradient_step_is_not_bypassed():
    config = case("plain").on(Drift)
    settings = {key: value for key, value in config["algorithm"].items() if key != "name"}
    run = train(config | {"algorithm": settings | {"class_path": f"{__name__}:Counting"}})
    assert run.algorithm.descents == run.algorithm.global_step > 0
