"""An algorithm in one file, on the names that the first release documents."""

from dataclasses import dataclass

import torch

import lightning_rl
from lightning_rl.algorithms import Algorithm
from lightning_rl.functional.returns import generalized_advantages
from lightning_rl.nn.actor_critic import ActorCriticPolicy


class Tally:
    def __init__(self):
        self.hundreds = 0

    def state_dict(self):
        return {"hundreds": self.hundreds}

    def load_state_dict(self, saved):
        self.hundreds = saved["hundreds"]


class Reinforce(Algorithm):
    has_partial_losses = True

    @dataclass(frozen=True, kw_only=True)
    class Settings:
        lr: float = 0.01
        rollout_steps: int = 8
        compile: bool = False

    def build(self):
        spaces = self.interface.observation_space, self.interface.action_space
        self.policy = ActorCriticPolicy(*spaces, self.network)

    def start(self):
        super().start()
        self.tally = self.local.keep("tally", Tally())
        self.noise = self.local.generator("baseline")

    def configure_optimizers(self):
        return torch.optim.Adam(self.policy.parameters(), self.settings.lr)

    def loss(self, rollout, returns):
        steps = rollout.observation, rollout.action, rollout.action_mask
        log_prob = self.policy.score(*steps, rollout.state[0], rollout.starts).log_prob
        return -(log_prob * returns).mean()

    def training_step(self, rollout):
        zero = torch.zeros_like(rollout.reward)
        ends = rollout.terminated, rollout.truncated
        returns = generalized_advantages(rollout.reward, zero, zero, *ends, 0.99, 1)
        baseline = (1 - self.progress) * torch.rand((), generator=self.noise)
        loss = self.compiled(self.loss)(rollout, returns - baseline)
        self.metrics.add("loss/policy", loss)
        self.gradient_step(loss)
        self.update_normalizer(rollout)
        self.tally.hundreds += self.crossed(100)
        self.metrics.add("hundreds", self.tally.hundreds)


if __name__ == "__main__":
    config = {
        "algorithm": {"class_path": f"{__file__}:Reinforce"},
        "env": {"id": "CartPole-v1"},
        "tracking": {"enabled": False},
        "eval": {"episodes": 1},
    }
    result = lightning_rl.fit(config, ["total_steps=256"])
    again = lightning_rl.fit(None, ["total_steps=512"], resume=result.last_checkpoint)
    assert torch.load(again.last_checkpoint)["lightning_rl"]["metrics"]["hundreds"] == 5
