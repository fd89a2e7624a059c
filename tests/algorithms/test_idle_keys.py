"""A key that the other settings leave unread draws one warning, and one that is read draws none."""

import pytest

import lightning_rl
from tests.support.runs import QUIET, differing, snapshot

PPO = "algorithm.name=ppo algorithm.rollout_steps=4 algorithm.batch_size=8"
DQN = "algorithm.name=dqn algorithm.learning_starts=8 algorithm.batch_size=8"
SWINGING = f"{PPO} env.id=Pendulum-v1"
FEDERATED = f"{DQN} algorithm.federation.clients=2 algorithm.federation.every_steps=8"
SPIKING = "network.kind=spiking"

# The run, the key that it leaves unread, and what makes that key count.
CASES = [
    (PPO, "network.spiking={beta: 0.9}", SPIKING),
    (f"{PPO} {SPIKING}", "network.spiking.target_rate=0.9", "network.spiking.rate_weight=1"),
    (PPO, "network.readout.beta=0.5", "network.readout.kind=leaky"),
    (PPO, "env.workers=1", "env.vectorization=subprocess"),
    (f"{PPO} algorithm.optimizer=sgd", "algorithm.betas=[0.5,0.5]", "algorithm.optimizer=adam"),
    (PPO, "algorithm.tanh_mean=true", "env.id=Pendulum-v1"),
    (f"{SWINGING} algorithm.sigma=0.5", "algorithm.initial_sigma=2", "algorithm.sigma=learned"),
    (f"{DQN} env.id=lightning_rl/BitFlipping-v0", "algorithm.her_ratio=0.1", "algorithm.her=true"),
    (DQN, "algorithm.priority_exponent=1", "algorithm.prioritized=true"),
    (DQN, "algorithm.noisy_sigma=1", "algorithm.variant=noisy"),
    (DQN, "algorithm.members=2", "algorithm.variant=phe"),
    (f"{DQN} algorithm.variant=phe", "algorithm.prior_scale=1", "algorithm.variant=bootstrapped"),
    (DQN, "algorithm.sgld_s=1", "algorithm.variant=langevin"),
    (
        f"{DQN} algorithm.variant=noisy",
        "algorithm.epsilon_steps=1",
        "algorithm.epsilon_greedy=true",
    ),
    (FEDERATED, "algorithm.members=2", "algorithm.variant=bootstrapped"),
    (FEDERATED, "algorithm.federation.base=4", "algorithm.federation.sync=exponential"),
    (FEDERATED, "algorithm.federation.threshold=0", "algorithm.federation.sync=determinant"),
]


def weights(run, *overrides):
    small = ["env.id=CartPole-v1", "env.num_envs=2", "total_steps=48", "network.hidden=[8]"]
    result = lightning_rl.fit(QUIET, [*small, "fast_path=false", *run.split(), *overrides])
    return snapshot(lightning_rl.load(result.last_checkpoint).policy)


@pytest.mark.parametrize(("run", "setting", "remedy"), CASES, ids=[case[1] for case in CASES])
def test_only_an_unread_key_is_warned_of(run, setting, remedy, caplog):
    plain = weights(run)
    weights(run, setting, remedy)
    assert "has no effect" not in caplog.text
    assert not differing(weights(run, setting), plain)
    assert caplog.text.count(f"{setting.partition('=')[0]} has no effect") == 1
