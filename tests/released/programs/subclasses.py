"""Overrides that the first release documents, under a user's own Trainer."""

from collections import Counter

import pytorch_lightning as pl

from lightning_rl.algorithms import A2C, DQN, PPO, SAC, TD3, BranchingDQN, LexicographicDQN
from lightning_rl.nn.sgld import AdamSGLD

calls = Counter()


def counted(base, *names):
    def method(name):
        def override(self, *args, **kwargs):
            calls[base.__name__, name] += 1
            return getattr(super(subclass, self), name)(*args, **kwargs)

        return override

    subclass = type("Counted", (base,), {name: method(name) for name in names})
    return subclass


class Langevin(DQN):
    def configure_optimizers(self):
        return AdamSGLD(self.policy.parameters(), lr=1e-3, a=0.1, s=0.01)


def fit(algorithm, env, **settings):
    model = algorithm(env, 128, seed=1, network={"hidden": [8]}, eval={"episodes": 0}, **settings)
    pl.Trainer(logger=False, enable_checkpointing=False, enable_progress_bar=False).fit(model)
    assert model.env_steps == 128
    assert model.train_seconds > 0
    assert model.network.hidden == [8]
    return model


REPLAY = {"learning_starts": 32, "batch_size": 8, "updates_per_rollout": 1}
ON_POLICY, Q = ("loss", "score", "total_loss"), ("update", "errors", "predictions", "targets")

fit(counted(PPO, *ON_POLICY, "step"), "CartPole-v1", rollout_steps=8, epochs=3)
assert calls["PPO", "loss"] == calls["PPO", "total_loss"] == calls["PPO", "step"] == 6
fit(counted(A2C, *ON_POLICY, "gradient_step"), "CartPole-v1", rollout_steps=8)
assert [calls["A2C", name] for name in (*ON_POLICY, "gradient_step")] == [2] * 4
fit(counted(DQN, *Q), "CartPole-v1", **REPLAY)
assert [calls["DQN", name] for name in Q] == [4] * 4

assert fit(Langevin, "CartPole-v1", **REPLAY).settings.federation is None
for algorithm in (SAC, TD3, BranchingDQN):
    assert fit(algorithm, "Pendulum-v1", **REPLAY).global_step == 4
assert fit(LexicographicDQN, "deep-sea-treasure-v0", **REPLAY).global_step == 4
