"""Encoders of the user's own, and what the built-in one makes of stacked frames."""

import pytest
import torch

from lightning_rl import InputError
from lightning_rl.algorithms import PPO
from tests.support.cases import every_algorithm
from tests.support.envs import Probe, Sampled
from tests.support.runs import differing, train


class ByName(torch.nn.Module):
    takes_dict = True
    capturable = True

    def __init__(self, space):
        super().__init__()
        self.body = torch.nn.Linear(space["body"].shape[0], 2)

    def forward(self, parts):
        return torch.cat([self.body(parts["body"]), parts["sight"]["image"][:, 0, 7, :2]], 1)


class Forgetful(ByName):
    takes_dict = False


@every_algorithm(lambda case: case.id in ("ppo", "sac", "dqn"))
def test_an_encoder_gets_the_parts_by_name_and_trains_on_the_fast_path(case):
    run = train(case.on(Sampled), network={"encoder": ByName})
    assert run.result.fast_path == "native"
    assert any("body" in name for name in differing(run.weights, run.initial))

    policy, seen = run.algorithm.policy, []
    encoder = next(module for module in policy.modules() if isinstance(module, ByName))
    encoder.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    raw = policy.observations.space.sample()
    policy(torch.from_numpy(policy.observations.encode(raw))[None], policy.initial_state(1))
    assert seen[0]["body"][0].numpy() == pytest.approx(raw["body"])
    assert seen[0]["sight"]["image"][0].numpy() == pytest.approx(raw["sight"]["image"] / 255)


def test_an_encoder_that_does_not_fit_the_space_is_refused_with_advice():
    with pytest.raises(InputError, match="by name, set takes_dict = True"):
        PPO(Sampled, network={"encoder": Forgetful})
    flat = type("Flat", (torch.nn.Identity,), {"takes_dict": True})
    with pytest.raises(InputError, match="has no parts"):
        PPO(Probe, network={"encoder": flat})
